"""Numerical checks that a manifold's methods agree with one another."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.dtypes import working_dtype
from rgeo.manifolds._derived import has
from rgeo.manifolds._factors import factor_squares
from rgeo.manifolds._moves import take_step
from rgeo.manifolds._shapes import axes_of, has_boundary
from rgeo.manifolds.base import Manifold, Shape

__all__ = ["check_manifold"]

_SAMPLES = 3


def check_manifold(
    manifold: Manifold, shape: Shape, dtype: DTypeLike | None = None, *, seed: int = 0
) -> None:
    """Raises `AssertionError`, listing what failed, unless `manifold` is consistent.

    Identities and slopes are measured at a few random points, with every method under
    `jit` and `vmap`. Checks of operations that the manifold lacks are left out.

    Args:
        manifold: The manifold to check.
        shape: The shape of an array of points, with or without batch axes.
        dtype: float32, float64 or a complex dtype. The default is JAX's default float.
        seed: Chooses the points.

    Examples:
        >>> rgeo.testing.check_manifold(rgeo.Sphere(), (3,))
    """
    if dtype is not None and working_dtype(dtype) != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError(
            f"check_manifold cannot work in {jnp.dtype(dtype)}. Use float32, or float64 with "
            "jax_enable_x64 set."
        )
    failures = []
    # The checks need concrete numbers, even if the caller is being traced.
    with jax.core.eval_context(), np.errstate(all="ignore"):
        probe = _Probe(manifold, shape, dtype, seed)
        for group, needs in _GROUPS.items():
            for claim, (error, allowed) in group(probe) if probe.has(*needs) else ():
                if not error <= allowed:
                    failures.append(f"- {claim}: off by {error:.3g}, not {allowed:.3g} or less")
    if failures:
        raise AssertionError(f"{manifold} on shape {shape} fails these:\n" + "\n".join(failures))


# A measured error, and the most that is allowed.
_Error = tuple[float, float]
_Claims = Iterator[tuple[str, _Error]]


# What a probe can call besides the manifold's methods.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "take_step": take_step,
    "factor_squares": factor_squares,
    "levi_civita_hessian": Manifold.hessian,
}


@functools.partial(jax.jit, static_argnums=(1, 2))
def _run(manifold: Manifold, name: str, mode: str, *arrays: Array) -> Any:
    """Maps a method over samples. Derivatives are taken in its second argument."""
    method = functools.partial(_FUNCTIONS.get(name) or getattr(type(manifold), name), manifold)
    forms = {
        "value": method,
        "jvp": lambda x, u, v: jax.jvp(lambda u: method(x, u), (u,), (v,))[1],
        "grad": jax.grad(lambda x, u: method(x, u).sum(), 1),
    }
    return jax.vmap(forms[mode])(*arrays)


@functools.partial(jax.jit, static_argnums=1)
def _draw(manifold: Manifold, count: int, x: Array, u: Array) -> tuple[Array, Array]:
    """A random tangent vector for each sample, and the parts along `u` of `count` of them."""

    def draw(key: Array, x: Array, u: Array) -> tuple[Array, Array]:
        w = manifold.random_tangent(key, x)
        return w, manifold.inner(x, u, w)

    keys = jax.random.split(jax.random.key(0), (len(x), count))
    drawn, along = jax.vmap(jax.vmap(draw, (0, None, None)))(keys, x, u)
    return drawn[:, 0], along


class _Probe:
    """A manifold's methods on NumPy arrays, and samples to call them on.

    `x` and `y` are points near each other, and `u` and `v` are unit tangent vectors at `x`.
    The free arrays `a` and `b` define a quadratic whose Euclidean gradient at `x` is `a`.
    """

    def __init__(
        self, manifold: Manifold, shape: Shape, dtype: DTypeLike | None, seed: int
    ) -> None:
        self.manifold = manifold
        keys = jax.random.split(jax.random.key(seed), _SAMPLES)
        self.x = x = np.asarray(jax.vmap(lambda key: manifold.random(key, shape, dtype))(keys))
        self.epsilon = float(np.finfo(x.dtype).eps)
        # Balances a central difference's rounding and truncation errors.
        self.increment = self.epsilon ** (1 / 3)
        noise = np.random.default_rng(seed).normal(size=(2, 4, *x.shape))
        free = noise[0] + 1j * noise[1] if np.iscomplexobj(x) else noise[0]
        self.a, self.b, u, v = free.astype(x.dtype)
        self.u, self.v = (self._unit(self.project_tangent(x, w)) for w in (u, v))
        self.step = 0.5
        # Geodesics are followed for this long, so they must not reach an edge.
        while has_boundary(manifold) and self.step > 1 / 64 and self._nears_edge():
            self.step /= 2
        self.y = self.retract(x, self.step * self.u)

    def __getattr__(self, name: str) -> Callable[..., np.ndarray]:
        def call(*arrays: np.ndarray, mode: str = "value") -> np.ndarray:
            return np.asarray(_run(self.manifold, name, mode, *arrays))

        return call

    def has(self, *names: str) -> bool:
        return all(has(self.manifold, name, self.x[0]) for name in names)

    def origins(self) -> np.ndarray:
        return np.broadcast_to(self.manifold.origin(self.x.shape[1:], self.x.dtype), self.x.shape)

    def _nears_edge(self) -> bool:
        return any(np.any(self.residual(self.x + self.step * w) >= 1) for w in (self.u, self.v))

    def _unit(self, u: np.ndarray) -> np.ndarray:
        axes = tuple(axis + (axis >= 0) for axis in axes_of(self.manifold, u.shape[1:]))
        return u / np.expand_dims(np.sqrt(self.inner(self.x, u, u)), axes)

    def slope(self, y: np.ndarray, velocity: np.ndarray) -> float:
        """The quadratic's rate of change at `y`."""
        return float(np.vdot(self.a + self.ehvp(y - self.x), velocity).real)

    def ehvp(self, u: np.ndarray) -> np.ndarray:
        return np.real(np.conj(self.b) * u) * self.b

    def difference(self, f: Callable[[float], Any]) -> Any:
        return (f(self.increment) - f(-self.increment)) / (2 * self.increment)

    def small(self, error: Any) -> _Error:
        return float(np.max(np.abs(error))), 500 * self.epsilon

    def roughly_small(self, error: Any) -> _Error:
        """For finite differences: 2e-3 in float32 and 4e-9 in float64."""
        return float(np.max(np.abs(error))), 100 * self.increment**2

    def same(self, a: np.ndarray, b: np.ndarray) -> _Error:
        return self.small(_size(a - b) / (_size(b) or 1))

    def tangent(self, x: np.ndarray, u: np.ndarray) -> _Error:
        return self.same(self.project_tangent(x, u), u)


def _size(a: np.ndarray) -> float:
    return float(np.linalg.norm(a))


def _equal(a: Any, b: Any) -> _Error:
    return float(np.max(np.abs(a - b))), 0


def _points(m: _Probe) -> _Claims:
    yield "random is on the manifold", m.small(m.residual(m.x))
    yield "project lands on the manifold", m.small(m.residual(m.project(m.x + m.a / 8)))
    yield "project leaves a point in place", m.same(m.project(m.x), m.x)
    yield "residual is not 0 for NaN", _equal(np.sum(m.residual(m.x * np.nan) == 0), 0)


def _metric(m: _Probe) -> _Claims:
    x, u, v = m.x, m.u, m.v
    yield "project_tangent leaves a tangent vector in place", m.tangent(x, u)
    yield "inner is symmetric", m.small(m.inner(x, u, v) - m.inner(x, v, u))
    yield "inner is linear", m.small(m.inner(x, u, 2 * u + v) - 2 - m.inner(x, u, v))
    yield "norm is the root of inner", m.small(m.norm(x, 2 * u) - 2)
    yield "norm has gradient 0 at 0", _equal(m.norm(x, 0 * u, mode="grad"), 0)


def _gradient(m: _Probe) -> _Claims:
    gradient = m.gradient(m.x, m.a)
    slope = m.difference(lambda t: np.vdot(m.a, m.retract(m.x, t * m.u) - m.x).real)
    error = (m.inner(m.x, gradient, m.u).sum() - slope) / _size(m.norm(m.x, gradient))
    yield "gradient is tangent", m.tangent(m.x, gradient)
    yield "gradient matches finite differences", m.roughly_small(error)


def _retraction(m: _Probe) -> _Claims:
    x, u = m.x, m.u
    velocity = m.difference(lambda t: m.retract(x, t * u))
    along = m.retract(x, m.project_tangent(x, m.a / 8))
    yield "retract lands on the manifold", m.small(m.residual(m.y))
    yield "retract is right to first order", m.roughly_small(_size(velocity - u) / _size(u))
    yield "retract returns x for a zero step", _equal(m.retract(x, 0 * u), x)
    yield "retract keeps its derivative there", m.same(m.retract(x, 0 * u, u, mode="jvp"), u)
    yield (
        "an optimiser's step retracts along the tangent part",
        m.same(m.take_step(x, m.a / 8), along),
    )


def _origin(m: _Probe) -> _Claims:
    yield "origin is on the manifold", m.small(m.residual(m.origins()))


def _transport(m: _Probe) -> _Claims:
    x, y, u, v = m.x, m.y, m.u, m.v
    moved = m.transport(x, y, v)
    yield "transport is tangent", m.tangent(y, moved)
    yield "transport to the same point changes nothing", m.same(m.transport(x, x, v), v)
    both = m.transport(x, y, 2 * v + u)
    yield "transport is linear", m.same(both, 2 * moved + m.transport(x, y, u))
    yield "from_frame undoes to_frame", m.same(m.from_frame(x, m.to_frame(x, v)), v)


def _hessian(m: _Probe) -> _Claims:
    x, u, v = m.x, m.u, m.v
    on_u, on_v = (m.hessian(x, m.a, m.ehvp(w), w) for w in (u, v))
    scale = _size(m.norm(x, on_u)) + _size(m.norm(x, m.gradient(x, m.a)))
    yield "hessian is tangent", m.tangent(x, on_u)
    yield "hessian is symmetric", m.small((m.inner(x, on_u, v) - m.inner(x, on_v, u)) / scale)
    if not m.has("exp"):
        expected = m.levi_civita_hessian(x, m.a, m.ehvp(u), u)
        yield (
            "hessian is the one that the metric gives",
            m.small(m.norm(x, on_u - expected) / scale),
        )
        return
    bend = m.difference(lambda t: m.slope(m.exp(x, t * u), m.exp(x, t * u, u, mode="jvp")))
    error = (m.inner(x, on_u, u).sum() - bend) / scale
    yield "hessian matches finite differences along exp", m.roughly_small(error)


def _exp(m: _Probe) -> _Claims:
    x, u = m.x, m.u
    end, arrival = m.exp(x, m.step * u), m.exp(x, m.step * u, u, mode="jvp")
    yield "exp lands on the manifold", m.small(m.residual(end))
    yield "exp returns x for a zero step", _equal(m.exp(x, 0 * u), x)
    yield "exp sets out along u", m.same(m.exp(x, 0 * u, u, mode="jvp"), u)
    yield "exp keeps its speed", m.small(m.norm(end, arrival) - 1)
    yield "exp retraces its path", m.same(m.exp(end, -m.step * arrival), x)
    if m.has("parallel_transport"):
        moved = m.parallel_transport(x, end, u)
        yield "parallel_transport carries a geodesic's velocity", m.same(moved, arrival)


def _geodesic_flow(m: _Probe) -> _Claims:
    x, u = m.x, m.step * m.u
    end, arrival = m.geodesic_flow(x, u)
    if m.has("exp"):
        yield "geodesic_flow ends where exp does", m.same(end, m.exp(x, u))
        yield "geodesic_flow gives exp's velocity", m.same(arrival, m.exp(x, u, u, mode="jvp"))
        return
    velocity = m.difference(lambda t: m.geodesic_flow(x, (1 + t) * u)[0])
    yield "geodesic_flow lands on the manifold", m.small(m.residual(end))
    yield "geodesic_flow gives its velocity", m.roughly_small(_size(velocity - arrival) / _size(u))
    yield "geodesic_flow keeps its speed", m.small(m.norm(end, arrival) - m.step)
    yield "geodesic_flow retraces its path", m.same(m.geodesic_flow(end, -arrival)[0], x)


def _random_tangent(m: _Probe) -> _Claims:
    count = int(np.clip(2**22 // m.x.size, 64, 4096))
    drawn, along = _draw(m.manifold, count, m.x, m.u)
    variance = np.mean(np.square(along, dtype=float), 1)
    yield "random_tangent is tangent", m.tangent(m.x, np.asarray(drawn))
    # Each bound is six standard errors.
    yield "random_tangent has mean 0", (abs(float(np.mean(along))), 6 / along.size**0.5)
    yield "random_tangent has variance 1", (abs(variance.mean() - 1), 6 * (2 / along.size) ** 0.5)
    yield (
        "random_tangent is alike in all directions",
        (np.abs(variance - 1).max(), 8 * (2 / count) ** 0.5),
    )


def _decay(m: _Probe) -> _Claims:
    def decay(fraction: float) -> np.ndarray:
        return m.decay_update(m.x, np.full(_SAMPLES, fraction, m.x.real.dtype))

    yield "decay_update is tangent", m.tangent(m.x, decay(0.25))
    yield "decay_update is 0 for the fraction 0", _equal(decay(0), 0)
    if m.has("log", "origin"):
        velocity, inward = m.difference(decay), m.log(m.x, m.origins())
        still, off = (m.factor_squares(m.x, w) for w in (velocity, velocity - inward))
        error = np.sqrt(np.minimum(still, off)) / (1 + np.max(m.norm(m.x, inward)))
        yield "decay_update is 0, or heads for the origin", m.roughly_small(error)


def _log(m: _Probe) -> _Claims:
    x, y, u = m.x, m.y, m.log(m.x, m.y)
    yield "log is tangent", m.tangent(x, u)
    yield "log is 0 at equal points", m.small(m.norm(x, m.log(x, x)))
    yield "dist is the length of log", m.small(m.dist(x, y) - m.norm(x, u))
    if m.has("exp"):
        yield "exp undoes log", m.same(m.exp(x, u), y)
        yield "log undoes exp", m.same(m.log(x, m.exp(x, m.step * m.v)), m.step * m.v)


def _dist(m: _Probe) -> _Claims:
    x, y, dist, step = m.x, m.y, m.dist(m.x, m.y), m.increment
    speed = m.dist(m.retract(x, -step * m.u), m.retract(x, step * m.u)) / (2 * step)
    yield "dist is 0 at equal points", _equal(m.dist(x, x), 0)
    yield "dist has gradient 0 at equal points", _equal(m.dist(x, x, mode="grad"), 0)
    yield "dist is symmetric", m.small(dist - m.dist(y, x))
    yield "dist agrees with the metric nearby", m.roughly_small(speed - 1)
    yield "squared_dist is the square of dist", m.small(m.squared_dist(x, y) - dist**2)


def _parallel_transport(m: _Probe) -> _Claims:
    x, y = m.x, m.y
    u, v = (m.parallel_transport(x, y, w) for w in (m.u, m.v))
    stretch = [m.inner(y, v, v) - 1, m.inner(y, u, v) - m.inner(x, m.u, m.v)]
    yield "parallel_transport is tangent", m.tangent(y, v)
    yield "parallel_transport is an isometry", m.small(stretch)
    yield "parallel_transport back undoes it", m.same(m.parallel_transport(y, x, v), m.v)


# Each group of claims, and the operations that it needs.
_GROUPS: dict[Callable[[_Probe], _Claims], tuple[str, ...]] = {
    _points: (),
    _metric: (),
    _gradient: (),
    _retraction: (),
    _origin: ("origin",),
    _transport: ("transport",),
    _random_tangent: ("random_tangent",),
    _hessian: ("hessian",),
    _exp: ("exp",),
    _geodesic_flow: ("geodesic_flow",),
    _log: ("log",),
    _dist: ("dist",),
    _parallel_transport: ("parallel_transport",),
    _decay: ("decay_update",),
}
