"""The function to minimise, and what rounding lets a solver see of it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import match
from rgeo._leaves.paths import PyTree
from rgeo._leaves.space import Arrays, Space, add, flat_inner, overlap, scale
from rgeo._numerics import ranges
from rgeo._numerics.arguments import is_traced
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import when
from rgeo._numerics.precision import full_precision
from rgeo.manifolds._shapes import has_boundary
from rgeo.solvers._linear import Operator

Preconditioner = Callable[[PyTree, PyTree], PyTree]


class Point(NamedTuple):
    """A point, and all that one evaluation tells of it. Without derivatives, `egrad` is empty."""

    x: Arrays
    value: Array
    egrad: Arrays
    grad: Arrays
    grad_norm: Array
    aux: Any

    @property
    def finite(self) -> Array:
        return jnp.isfinite(self.value) & (jnp.isfinite(self.grad_norm) | (not self.egrad))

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
        preconditioner: Preconditioner | None = None,
    ) -> None:
        if not (preconditioner is None or callable(preconditioner)):
            raise ValueError(
                "preconditioner must be a function f(x, u) that returns a tree like u, but it is "
                f"a {type(preconditioner).__name__}."
            )
        self.space, self._fun, self._grad, self._has_aux = space, fun, grad, has_aux
        self._preconditioner = preconditioner
        self.differentiate = traced_once(full_precision(self._differentiate))
        self.evaluate = traced_once(self._evaluate)

    def point(self, x: Arrays, value: Array, egrad: Arrays, aux: Any = None) -> Point:
        grad = self.space.each("gradient", x, egrad)
        value = jnp.asarray(value, self.space.dtype)
        return Point(x, value, egrad, grad, self.space.norm(x, grad), aux)

    def shown(self, at: Point) -> tuple[Array, Any]:
        """The value and the auxiliary output that the user is to see."""
        return at.value, at.aux

    def hessian(self, at: Point) -> Operator:
        """The Riemannian Hessian, as a function. Making it takes one evaluation."""
        product = self.gradient_change(at)
        return lambda u: self.space.each("hessian", at.x, at.egrad, product(u), u)

    def gradient_change(self, at: Point, surely: bool = False) -> Operator:
        """The Euclidean Hessian, as a function.

        With `surely`, a difference of gradients stands in where autodiff has no finite answer, as
        for a callback or at repeated eigenvalues.
        """

        def difference(u: Arrays) -> Arrays:
            largest = self.space.largest(u)
            unit = scale(safe_reciprocal(largest), u)
            length = self.space.epsilon**0.5 * self.extent(at.x, unit, 0)
            length = jnp.where(length > 0, length, self.space.epsilon**0.5)
            change = add(self.differentiate(add(at.x, length, unit))[1], -1, at.egrad)
            return scale(largest / length, change)

        try:
            product = jax.linearize(lambda x: self.differentiate(x)[1], at.x)[1]
        except (NotImplementedError, TypeError, ValueError):
            if surely:
                return difference
            raise

        def mended(u: Arrays) -> Arrays:
            found = product(u)
            return when(jnp.isnan(self.space.largest(found)), lambda _: difference(u), found)

        return mended if surely else product

    def preconditioner(self, x: Arrays) -> Operator | None:
        """The user's guess at the inverse Hessian at `x`, if there is one."""
        space, given = self.space, self._preconditioner

        def apply(u: Arrays) -> Arrays:
            tree = space.tree(x)
            found = full_precision(given)(tree, space.mirror(u))  # type: ignore[arg-type]
            match(found, tree, space.leaves, "a result of the preconditioner")
            return space.each("project_tangent", x, space.arrays(found))

        return given and apply

    def precondition(self, x: Arrays, u: Arrays) -> Arrays:
        given = self.preconditioner(x)
        return given(u) if given else u

    def extent(self, x: Arrays, unit: Arrays, least: ArrayLike = 1) -> Array:
        """How far along `unit` the coordinates change by their own size; `least` or more."""
        ratio = overlap(x, unit) * safe_reciprocal(flat_inner(unit, unit))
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
        rounding = self.space.epsilon * (jnp.abs(at.value) + overlap(at.x, at.egrad) / 4)
        return 16 * (rounding + jnp.finfo(self.space.dtype).tiny)

    def has_run_away(self, at: Point) -> Array:
        """Whether the value, or a leaf, has gone most of the way to the end of the range."""
        flags = [at.value < -ranges.safe_to_factorize(at.value)]
        for leaf, *ends in zip(self.space.leaves.values(), self.space.start, at.x, strict=True):
            (start, end), far = map(jnp.abs, ends), ranges.longest_step(ends[1].real)
            flags.append(jnp.any((end > far) & (end * self.space.epsilon > start)))
            if has_boundary(leaf.manifold):
                size = jnp.max(end, initial=0)
                flags.append(
                    (size < 1 / far) & (size < self.space.epsilon * jnp.max(start, initial=0))
                )
        return functools.reduce(jnp.logical_or, flags)

    def _evaluate(self, x: Arrays) -> Point:
        (value, aux), egrad = self.differentiate(x)
        return self.point(x, value, egrad, aux)

    def _differentiate(self, x: Arrays) -> tuple[tuple[Array, Any], Arrays]:
        if self._grad is None:
            output, egrad = jax.value_and_grad(self.value, has_aux=True)(x)
        else:
            tree = self.space.tree(x)
            output, given = self.value(x), self._grad(tree)
            match(given, tree, self.space.leaves, "a gradient")
            egrad = self.space.arrays(given)
        return output, [jnp.conj(part) for part in egrad]

    def value(self, x: Arrays) -> tuple[Array, Any]:
        """The value and the auxiliary output, with no derivative."""
        output = self._fun(self.space.tree(x))
        if self._has_aux != (isinstance(output, tuple | list) and len(output) == 2):
            raise ValueError(
                "The function must return one number, or a pair of it and anything else with "
                f"has_aux=True. Here has_aux is {self._has_aux}, and it returns "
                f"{jax.tree.structure(output)}."
            )
        value, aux = output if self._has_aux else (output, None)
        return self.space.number(value), aux


class Altered(Objective):
    """An objective that is made from the user's. A subclass says how it is evaluated."""

    def __init__(self, plain: Objective) -> None:
        self.plain = plain
        super().__init__(
            plain.space, plain._fun, plain._grad, plain._has_aux, plain._preconditioner
        )


def with_args(f: Callable[..., Any], args: tuple[Any, ...]) -> Callable[[PyTree], Any]:
    if not isinstance(args, tuple):
        raise ValueError(f"args must be a tuple, but it is {type(args).__name__}. Write (arg,).")
    return lambda x: f(x, *args)


def traced_once(f: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that several loops call. Under `jit`, an eager step would compile it anew."""
    compiled = jax.jit(f)
    return lambda *args: compiled(*args) if is_traced(args) else f(*args)
