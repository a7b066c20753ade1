"""A manifold's methods on NumPy arrays, and samples to call them on."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rgeo.manifolds._core.manifold import Manifold, Shape, has
from rgeo.manifolds._core.shapes import axes_of, has_boundary

SAMPLES = 3

# A measured error, and the most that is allowed.
Error = tuple[float, float]
Claims = Iterator[tuple[str, Error]]


# What a probe can call besides the manifold's methods.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "take_step": lambda manifold, x, u: manifold._take_step(x, u),
    "factor_squares": lambda manifold, x, u: manifold._factor_squares(x, u),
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
def draw_tangents(manifold: Manifold, count: int, x: Array, u: Array) -> tuple[Array, Array]:
    """A random tangent vector for each sample, and the parts along `u` of `count` of them."""

    def draw(key: Array, x: Array, u: Array) -> tuple[Array, Array]:
        w = manifold.random_tangent(key, x)
        return w, manifold.inner(x, u, w)

    keys = jax.random.split(jax.random.key(0), (len(x), count))
    drawn, along = jax.vmap(jax.vmap(draw, (0, None, None)))(keys, x, u)
    return drawn[:, 0], along


class Probe:
    """Any attribute that it lacks is the manifold's method of that name, mapped over samples.

    `x` and `y` are points near each other, and `u` and `v` are unit tangent vectors at `x`.
    The free arrays `a` and `b` define a quadratic whose Euclidean gradient at `x` is `a`.
    """

    def __init__(
        self, manifold: Manifold, shape: Shape, dtype: DTypeLike | None, seed: int
    ) -> None:
        self.manifold = manifold
        keys = jax.random.split(jax.random.key(seed), SAMPLES)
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

    def has(self, *names: str, iterative: bool = True) -> bool:
        return all(has(self.manifold, name, self.x[0], iterative=iterative) for name in names)

    def origins(self) -> np.ndarray:
        return np.broadcast_to(self.manifold.origin(self.x.shape[1:], self.x.dtype), self.x.shape)

    def _nears_edge(self) -> bool:
        return any(np.any(self.residual(self.x + self.step * w) >= 1) for w in (self.u, self.v))

    def spread(self, numbers: np.ndarray) -> np.ndarray:
        """One number for each point, ready to multiply it."""
        axes = axes_of(self.manifold, self.x.shape[1:])
        return np.expand_dims(numbers, tuple(axis + (axis >= 0) for axis in axes))

    def _unit(self, u: np.ndarray) -> np.ndarray:
        return u / self.spread(np.sqrt(self.inner(self.x, u, u)))

    def slope(self, y: np.ndarray, velocity: np.ndarray) -> float:
        """The quadratic's rate of change at `y`."""
        return float(np.vdot(self.a + self.ehvp(y - self.x), velocity).real)

    def ehvp(self, u: np.ndarray) -> np.ndarray:
        return np.real(np.conj(self.b) * u) * self.b

    def difference(self, f: Callable[[float], Any]) -> Any:
        return (f(self.increment) - f(-self.increment)) / (2 * self.increment)

    def small(self, error: Any) -> Error:
        return float(np.max(np.abs(error))), 500 * self.epsilon

    def roughly_small(self, error: Any) -> Error:
        """For finite differences: 2e-3 in float32 and 4e-9 in float64."""
        return float(np.max(np.abs(error))), 100 * self.increment**2

    def same(self, a: np.ndarray, b: np.ndarray) -> Error:
        return self.small(size(a - b) / (size(b) or 1))

    def tangent(self, x: np.ndarray, u: np.ndarray) -> Error:
        return self.same(self.project_tangent(x, u), u)


def size(a: np.ndarray) -> float:
    return float(np.linalg.norm(a))


def equal(a: Any, b: Any) -> Error:
    return float(np.max(np.abs(a - b))), 0
