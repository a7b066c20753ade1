"""The function to minimise, and what rounding lets a solver see of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import match
from rgeo._leaves.paths import PyTree
from rgeo._leaves.space import Arrays, Space, flat_inner, scale
from rgeo._numerics.arguments import is_traced
from rgeo._numerics.guards import safe_reciprocal


class Point(NamedTuple):
    """A point, and all that one evaluation tells of it."""

    x: Arrays
    value: Array
    egrad: Arrays
    grad: Arrays
    grad_norm: Array
    aux: Any

    @property
    def finite(self) -> Array:
        return jnp.isfinite(self.value) & jnp.isfinite(self.grad_norm)

    @property
    def downhill(self) -> Arrays:
        """The direction of steepest descent, at unit length."""
        return scale(-safe_reciprocal(self.grad_norm), self.grad)


class Objective:
    """`fun` on a `Space`. `grad`, if given, returns what `jax.grad(fun)` would."""

    def __init__(
        self,
        space: Space,
        fun: Callable[[PyTree], Any],
        grad: Callable[[PyTree], PyTree] | None = None,
        has_aux: bool = False,
    ) -> None:
        self.space, self._fun, self._grad, self._has_aux = space, fun, grad, has_aux
        self._compiled = jax.jit(self._evaluate)

    def evaluate(self, x: Arrays) -> Point:
        # Several loops call it, and it is traced once. An eager step would compile it each time.
        return self._compiled(x) if is_traced(x) else self._evaluate(x)

    def point(self, x: Arrays, value: Array, egrad: Arrays, aux: Any = None) -> Point:
        grad = self.space.each("gradient", x, egrad)
        value = jnp.asarray(value, self.space.dtype)
        return Point(x, value, egrad, grad, self.space.norm(x, grad), aux)

    def hessian(self, at: Point) -> Callable[[Arrays], Arrays]:
        """The Riemannian Hessian, as a function. Making it takes one evaluation."""
        product = jax.linearize(lambda x: self._differentiate(x)[1], at.x)[1]
        return lambda u: self.space.each("hessian", at.x, at.egrad, product(u), u)

    def extent(self, x: Arrays, unit: Arrays, least: ArrayLike = 1) -> Array:
        """How far along `unit` the coordinates change by their own size; `least` or more."""
        magnitudes = [[jnp.abs(part) for part in arrays] for arrays in (x, unit)]
        ratio = flat_inner(*magnitudes) * safe_reciprocal(flat_inner(unit, unit))
        return jnp.where(jnp.isfinite(ratio), jnp.maximum(least, ratio), least).astype(
            self.space.dtype
        )

    def is_blurred(self, start: Point, end: Point, relative_length: Array) -> Array:
        """Whether rounding may hide the change in value, which must then come from slopes.

        Near a minimum the value stops changing when the point has only half its digits. A short
        step counts too, since a value that is a difference is rounded by more than it shows.
        """
        short = relative_length <= 4 * self.space.epsilon**0.5
        return (jnp.abs(end.value - start.value) <= self.noise(start)) | short

    def noise(self, at: Point) -> Array:
        """How far rounding the value, and the point, may move the value."""
        magnitudes = [[jnp.abs(part) for part in arrays] for arrays in (at.x, at.egrad)]
        return 16 * self.space.epsilon * (jnp.abs(at.value) + flat_inner(*magnitudes))

    def _evaluate(self, x: Arrays) -> Point:
        (value, aux), egrad = self._differentiate(x)
        return self.point(x, value, egrad, aux)

    def _differentiate(self, x: Arrays) -> tuple[tuple[Array, Any], Arrays]:
        if self._grad is None:
            output, egrad = jax.value_and_grad(self._value, has_aux=True)(x)
        else:
            tree = self.space.tree(x)
            output, given = self._value(x), self._grad(tree)
            match(given, tree, self.space.leaves, "a gradient")
            egrad = self.space.arrays(given)
        return output, [jnp.conj(part) for part in egrad]

    def _value(self, x: Arrays) -> tuple[Array, Any]:
        output = self._fun(self.space.tree(x))
        if self._has_aux != (isinstance(output, tuple | list) and len(output) == 2):
            raise ValueError(
                "The function must return one number, or a pair of it and anything else with "
                f"has_aux=True. Here has_aux is {self._has_aux}, and it returns "
                f"{jax.tree.structure(output)}."
            )
        value, aux = output if self._has_aux else (output, None)
        return self.space.number(value), aux
