"""The few unguarded lines that a user would write in rgeo's place, with its methods' names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


def dot(u: Array, v: Array) -> Array:
    return jnp.sum(u * v, -1, keepdims=True)


def norm(u: Array) -> Array:
    return jnp.sqrt(dot(u, u))


def minkowski(u: Array, v: Array) -> Array:
    return dot(u[..., 1:], v[..., 1:]) - u[..., :1] * v[..., :1]


class Sphere:
    def dist(self, x: Array, y: Array) -> Array:
        return jnp.arccos(dot(x, y))[..., 0]

    def squared_dist(self, x: Array, y: Array) -> Array:
        return self.dist(x, y) ** 2

    def exp(self, x: Array, u: Array) -> Array:
        t = norm(u)
        return jnp.cos(t) * x + jnp.sin(t) * u / t

    def log(self, x: Array, y: Array) -> Array:
        across = y - dot(x, y) * x
        return jnp.arccos(dot(x, y)) * across / norm(across)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        return u - dot(y, u) * y

    def pairwise_dist(self, x: Array, y: Array) -> Array:
        return jnp.arccos(x @ y.T)


class Ball(NamedTuple):
    """Ganea, Bécigneul and Hofmann (2018). With `spherical`, tan stands for tanh and c is -k."""

    c: Any = 1.0
    spherical: bool = False

    def tan(self, t: Array) -> Array:
        root = abs(self.c) ** 0.5
        return (jnp.tan if self.spherical else jnp.tanh)(root * t) / root

    def arctan(self, t: Array) -> Array:
        root = abs(self.c) ** 0.5
        return (jnp.arctan if self.spherical else jnp.arctanh)(root * t) / root

    def gap(self, x: Array) -> Array:
        return 1 - self.c * dot(x, x)

    def mobius_add(self, x: Array, y: Array) -> Array:
        c, xx, xy, yy = self.c, dot(x, x), dot(x, y), dot(y, y)
        return ((1 + 2 * c * xy + c * yy) * x + (1 - c * xx) * y) / (
            1 + 2 * c * xy + c**2 * xx * yy
        )

    def dist(self, x: Array, y: Array) -> Array:
        return self.from_half_chord(dot(x - y, x - y) / (self.gap(x) * self.gap(y)))[..., 0]

    def from_half_chord(self, half2: Array) -> Array:
        arc = jnp.arccos if self.spherical else jnp.arccosh
        return arc(1 + 2 * self.c * half2) / abs(self.c) ** 0.5

    def squared_dist(self, x: Array, y: Array) -> Array:
        return self.dist(x, y) ** 2

    def exp(self, x: Array, u: Array) -> Array:
        return self.mobius_add(x, self.tan(norm(u) / self.gap(x)) * u / norm(u))

    def log(self, x: Array, y: Array) -> Array:
        w = self.mobius_add(-x, y)
        return self.gap(x) * self.arctan(norm(w)) * w / norm(w)

    def exp_origin(self, u: Array) -> Array:
        return self.tan(norm(u)) * u / norm(u)

    def log_origin(self, x: Array) -> Array:
        return self.arctan(norm(x)) * x / norm(x)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        return u * self.gap(y) / self.gap(x)

    def gyration(self, x: Array, y: Array, z: Array) -> Array:
        c, xx, xy, yy, xz, yz = self.c, dot(x, x), dot(x, y), dot(y, y), dot(x, z), dot(y, z)
        a, b = -(c**2) * xz * yy + c * yz + 2 * c**2 * xy * yz, -(c**2) * yz * xx - c * xz
        return z + 2 * (a * x + b * y) / (1 + 2 * c * xy + c**2 * xx * yy)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        return self.transport(x, y, self.gyration(y, -x, u))

    def mobius_scale(self, x: Array, factor: Array) -> Array:
        return self.tan(factor[..., None] * self.arctan(norm(x))) * x / norm(x)

    def mobius_matvec(self, x: Array, matrix: Array) -> Array:
        image = x @ matrix.T
        return self.tan(norm(image) / norm(x) * self.arctan(norm(x))) * image / norm(image)

    def cone_angle(self, x: Array, y: Array) -> Array:
        c, xx, xy, yy = self.c, dot(x, x), dot(x, y), dot(y, y)
        below = xx * dot(x - y, x - y) * (1 + c**2 * xx * yy - 2 * c * xy)
        return jnp.arccos((xy * (1 + c * xx) - xx * (1 + c * yy)) / jnp.sqrt(below))[..., 0]

    def cone_aperture(self, x: Array) -> Array:
        return jnp.arcsin(jnp.minimum(0.1 * self.gap(x) / (self.c**0.5 * norm(x)), 1))[..., 0]

    def pairwise_dist(self, x: Array, y: Array) -> Array:
        apart = dot(x, x) + dot(y, y).T - 2 * x @ y.T
        return self.from_half_chord(apart / (self.gap(x) * self.gap(y).T))

    def hyperplane_dist(self, x: Array, points: Array, normals: Array) -> Array:
        units = normals / norm(normals)
        apart, offset = dot(x, x) + dot(points, points).T - 2 * x @ points.T, dot(points, units).T
        sinh = (
            2 * (x @ units.T - offset - self.c * apart * offset / self.gap(points).T) / self.gap(x)
        )
        return jnp.arcsinh(self.c**0.5 * sinh) / self.c**0.5

    def midpoint(self, points: Array, weights: Array) -> Array:
        factor = 2 / self.gap(points)
        klein = weights @ (factor * points) / (weights @ (factor - 1))
        return klein / (1 + jnp.sqrt(self.gap(klein)))


class Lorentz(NamedTuple):
    """Nickel and Kiela (2018); Chami and others (2019)."""

    c: Any = 1.0

    def lift(self, space: Array) -> Array:
        return jnp.concatenate([jnp.sqrt(1 / self.c + dot(space, space)), space], -1)

    def dist(self, x: Array, y: Array) -> Array:
        return jnp.arccosh(-self.c * minkowski(x, y))[..., 0] / self.c**0.5

    def squared_dist(self, x: Array, y: Array) -> Array:
        return self.dist(x, y) ** 2

    def exp(self, x: Array, u: Array) -> Array:
        t = jnp.sqrt(self.c * minkowski(u, u))
        return jnp.cosh(t) * x + jnp.sinh(t) * u / t

    def log(self, x: Array, y: Array) -> Array:
        cosh = -self.c * minkowski(x, y)
        return jnp.arccosh(cosh) / jnp.sqrt(cosh**2 - 1) * (y - cosh * x)

    def exp_origin(self, u: Array) -> Array:
        t = self.c**0.5 * norm(u[..., 1:])
        return jnp.concatenate([jnp.cosh(t) / self.c**0.5, jnp.sinh(t) * u[..., 1:] / t], -1)

    def log_origin(self, x: Array) -> Array:
        sinh = self.c**0.5 * norm(x[..., 1:])
        return jnp.concatenate([jnp.zeros_like(sinh), jnp.arcsinh(sinh) * x[..., 1:] / sinh], -1)

    def parallel_transport(self, x: Array, y: Array, u: Array) -> Array:
        return u + minkowski(y, u) / (1 / self.c - minkowski(x, y)) * (x + y)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        origin = self.lift(jnp.zeros_like(x[:1, 1:]))
        return self.parallel_transport(origin, y, self.parallel_transport(x, origin, u))

    def mobius_add(self, x: Array, y: Array) -> Array:
        radius, a, b = self.c**-0.5, x[..., 1:], y[..., 1:]
        return self.lift(b + (y[..., :1] + dot(a, b) / (x[..., :1] + radius)) / radius * a)

    def mobius_scale(self, x: Array, factor: Array) -> Array:
        return self.exp_origin(factor[..., None] * self.log_origin(x))

    def mobius_matvec(self, x: Array, matrix: Array) -> Array:
        image = self.log_origin(x)[..., 1:] @ matrix.T
        return self.exp_origin(jnp.pad(image, ((0, 0), (1, 0))))

    def cone_angle(self, x: Array, y: Array) -> Array:
        cosh = -self.c * minkowski(x, y)
        below = norm(x[..., 1:]) * jnp.sqrt(cosh**2 - 1)
        return jnp.arccos((y[..., :1] - x[..., :1] * cosh) / below)[..., 0]

    def cone_aperture(self, x: Array) -> Array:
        return jnp.arcsin(jnp.minimum(0.2 / (self.c**0.5 * norm(x[..., 1:])), 1))[..., 0]

    def pairwise_dist(self, x: Array, y: Array) -> Array:
        return jnp.arccosh(self.c * (x[:, :1] * y[:, :1].T - x[:, 1:] @ y[:, 1:].T)) / self.c**0.5

    def hyperplane_dist(self, x: Array, points: Array, normals: Array) -> Array:
        units = normals / jnp.sqrt(minkowski(normals, normals))
        sinh = x[:, 1:] @ units[:, 1:].T - x[:, :1] * units[:, :1].T
        return jnp.arcsinh(self.c**0.5 * sinh) / self.c**0.5

    def midpoint(self, points: Array, weights: Array) -> Array:
        total = weights @ points
        return total / jnp.sqrt(-self.c * minkowski(total, total))


def map_eigenvalues(f: Callable[[Array], Array], x: Array) -> Array:
    values, vectors = jnp.linalg.eigh(x)
    return vectors * f(values)[..., None, :] @ vectors.mT


def wrapped_normal_log_prob(space: Ball | Lorentz, mean: Array, scale: Array, x: Array) -> Array:
    """Nagano and others (2019), at c = 1."""
    r, size = space.dist(mean, x), x.shape[-1] - isinstance(space, Lorentz)
    flat = -((r / scale) ** 2) / 2 - size * jnp.log(2 * jnp.pi * scale**2) / 2
    return flat - (size - 1) * jnp.log(jnp.sinh(r) / r)


def von_mises_fisher_log_prob(mean: Array, kappa: Array, x: Array) -> Array:
    """JAX lacks the Bessel function, so this has two terms of Debye's expansion."""
    order = x.shape[-1] / 2 - 1
    root = jnp.hypot(order, kappa)
    bessel = root - order * jnp.log(order + root) - jnp.log(2 * jnp.pi * root) / 2
    bessel += (3 - 5 * (order / root) ** 2) / (24 * root)
    return kappa * dot(mean / norm(mean), x)[..., 0] - bessel - (order + 1) * jnp.log(2 * jnp.pi)


def von_mises_fisher(key: Array, mean: Array, kappa: Array) -> Array:
    """Wood (1994). The gradient leaves out the rejections, which biases it."""
    m, (first, second) = mean.shape[-1] - 1, jax.random.split(key)

    def cosine(kappa: Array, z: Array | float) -> Array:
        b = m / (2 * kappa + jnp.hypot(2 * kappa, m))
        return (1 - (1 + b) * z) / (1 - (1 - b) * z)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (key, one, other), k = jax.random.split(state[0], 3), jax.lax.stop_gradient(kappa)
        z = jax.random.beta(one, m / 2, m / 2, k.shape)
        w, top = cosine(k, z), cosine(k, 0.5)
        odds = k * (w - top) + m * jnp.log((1 - top * w) / (1 - top**2))
        accepted = jnp.log(jax.random.uniform(other, k.shape)) < odds
        return key, jnp.where(accepted & (state[1] < 0), z, state[1])

    z = jax.lax.while_loop(lambda s: jnp.any(s[1] < 0), propose, (first, -jnp.ones(kappa.shape)))[1]
    w, noise, mean = (
        cosine(kappa, z)[..., None],
        jax.random.normal(second, mean.shape),
        mean / norm(mean),
    )
    across = noise - dot(noise, mean) * mean
    return w * mean + jnp.sqrt(1 - w**2) * across / norm(across)
