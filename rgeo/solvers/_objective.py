"""The function to minimise, and what rounding lets a solver see of it."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._backend.sharding import typed_like
from rgeo._backend.tracers import is_traced
from rgeo._leaves.space import Arrays, add, overlap, scale
from rgeo._numerics.guards import safe_reciprocal
from rgeo.solvers import _domain
from rgeo.solvers._domain import Domain, Operator, everywhere, over, times


class Point(NamedTuple):
    """A point, and all that one evaluation tells of it.

    Attributes:
        egrad: The Euclidean gradient. It is empty for a method without derivatives.
        grad: The Riemannian gradient, without what pushes against a bound.
    """

    x: Arrays
    value: Array
    egrad: Arrays
    grad: Arrays
    aux: Any

    @property
    def finite(self) -> Array:
        return everywhere([jnp.isfinite(part) for part in (self.value, *self.grad)])

    @property
    def lacks_gradient(self) -> Array:
        """Whether the value is finite and the gradient is not, as at a power or a root of 0."""
        return jnp.isfinite(self.value) & ~self.finite


class Scale(NamedTuple):
    """What a solve has measured of its problem's scales.

    Attributes:
        units: For each entry, a length in which the curvature along it is about 1, or `None`.
        sizes: For each entry, its typical size.
        value_noise: How far rounding was seen to move the value at this very point, or 0.
        most_noise: The most that rounding is believed to move it, where large terms cancel.
    """

    units: Arrays | None
    sizes: Arrays
    value_noise: Array
    most_noise: Array


class Model(NamedTuple):
    """The gradient, the Hessian and the user's preconditioner at a point, in some units."""

    gradient: Arrays
    hessian: Operator
    precondition: Operator | None


class Objective:
    """`fun` gives a value and an auxiliary output. `grad` gives what `jax.grad` would.

    Attributes:
        scale: What is known of the scales, or `None`.
        is_costly: Whether evaluations take most of a solve's time, and so are to be spared.
    """

    scale: Scale | None = None
    is_costly = False

    def __init__(
        self,
        domain: Domain,
        fun: Callable[[Arrays], tuple[Array, Any]],
        grad: Callable[[Arrays], Arrays] | None = None,
        preconditioner: Callable[[Arrays, Arrays], Arrays] | None = None,
    ) -> None:
        self.domain, self.fun, self.grad, self.given = domain, fun, grad, preconditioner
        self.differentiate = traced_once(self._differentiate)
        self.evaluate = traced_once(self._evaluate)

    def with_scale(self, known: Scale) -> Self:
        twin = copy.copy(self)
        twin.scale = known
        return twin

    # Values and derivatives

    def point(self, x: Arrays, value: Array, egrad: Arrays, aux: Any = None) -> Point:
        at = Point(x, jnp.asarray(value, self.domain.dtype), egrad, egrad, aux)
        return at._replace(grad=self.restrict(at, self.domain.each("gradient", x, egrad)))

    def shown(self, at: Point) -> tuple[Array, Any]:
        """The value and the auxiliary output that the user is to see."""
        return at.value, at.aux

    def grad_norm(self, at: Point) -> Array:
        return self.domain.norm(at.x, at.grad)

    def scaled_gradient(self, at: Point, units: Arrays) -> Arrays:
        """Scaling comes before the metric, in which an unscaled gradient may underflow."""
        return self.restrict(at, self.domain.each("gradient", at.x, times(units, at.egrad)))

    def gradient_change(self, at: Point) -> Operator:
        """The Euclidean Hessian, as a function. Making it takes one evaluation.

        A difference of gradients stands in where JAX has no second derivative, as for a callback.
        """
        domain = self.domain

        def difference(u: Arrays) -> Arrays:
            length = domain.epsilon**0.5 * overlap(at.x, u) * safe_reciprocal(overlap(u, u))
            length = jnp.where(length > 0, length, domain.epsilon**0.5 / domain.largest(u))
            near = _domain.clipped(add(at.x, length, u), self.limits(at))
            return scale(1 / length, add(self.differentiate(near)[1], -1, at.egrad))

        try:
            product = jax.linearize(self._whole_egrad, at.x)[1]
        except (NotImplementedError, TypeError, ValueError):
            return difference
        return lambda u: product(list(map(typed_like, u, at.x)))

    def scaled_hessian(self, at: Point, change: Operator, units: Arrays, u: Arrays) -> Arrays:
        """The Riemannian Hessian on `u`, in these units. `change` is the Euclidean one."""
        u = times(units, u)
        return self.domain.each("hessian", at.x, times(units, at.egrad), times(units, change(u)), u)

    def model(self, at: Point, change: Operator, units: Arrays) -> Model:
        """Among the entries that are free to move."""
        given = self.preconditioner(at)
        return Model(
            self.restrict(at, self.scaled_gradient(at, units)),
            lambda u: self.restrict(at, self.scaled_hessian(at, change, units, u)),
            given and (lambda u: over(given(over(u, units)), units)),
        )

    # Bounds

    def limits(self, at: Point) -> _domain.Limits:
        """Where a step from this point stops."""
        return self.domain.bounds

    def held(self, at: Point) -> list[Array | None]:
        """For each entry, whether it is fixed, or on a bound that the gradient pushes against."""
        found = list(self.domain.fixed)
        for i, ends in enumerate(self.domain.bounds):
            if ends:
                stopped = _domain.is_stopped(at.x[i], -at.egrad[i], ends) | (ends[0] == ends[1])
                found[i] = stopped if (fixed := found[i]) is None else stopped | fixed
        return found

    def restrict(self, at: Point, u: Arrays) -> Arrays:
        """`u`, with 0 for the entries that are held."""
        pairs = zip(self.held(at), u, strict=True)
        return [part if held is None else jnp.where(held, 0, part) for held, part in pairs]

    def tangent(self, at: Point, u: Arrays) -> Arrays:
        """The part of any arrays along which the point can move."""
        return self.restrict(at, self.domain.each("project_tangent", at.x, u))

    def retract(self, at: Point, u: Arrays) -> Arrays:
        return _domain.clipped(self.domain.retract(at.x, u), self.limits(at))

    def room(self, at: Point, u: Arrays) -> Array:
        """The multiple of `u` that just reaches the first bound ahead."""
        found = [jnp.full_like(at.value, jnp.inf)]
        for x, part, ends in zip(at.x, u, self.limits(at), strict=True):
            if ends:
                ahead = (jnp.where(part < 0, *ends) - x) / jnp.where(part == 0, 1, part)
                least = jnp.min(ahead, where=(ahead > 0) & (part != 0), initial=jnp.inf)
                found.append(least.astype(at.value.dtype))
        return (1 + 4 * self.domain.epsilon) * functools.reduce(jnp.minimum, found)

    # Scales

    @property
    def units(self) -> Arrays:
        known = self.scale and self.scale.units
        return known or [jnp.ones_like(part.real) for part in self.domain.start]

    def preconditioner(self, at: Point) -> Operator | None:
        """The user's guess at the inverse Hessian at this point, if there is one."""
        given = self.given
        return given and (lambda u: self.tangent(at, given(at.x, u)))

    def inverse_hessian(self, at: Point) -> Operator | None:
        """The user's guess, or else the diagonal that the units give, if they are known."""
        if self.given or not (self.scale and self.scale.units):
            return self.preconditioner(at)
        return lambda u: times(self.units, times(self.units, u))

    def normalized(self, at: Point, u: Arrays) -> tuple[Arrays, Array]:
        """A step at length 1 in the units, and its length."""
        size = self.domain.norm(at.x, over(u, self.units))
        return scale(safe_reciprocal(size), u), size

    def extent(self, at: Point, unit: Arrays) -> Array:
        """How far along `unit`, which has length 1, the entries change by their own size."""
        if self.scale:
            sizes = over(self.scale.sizes, self.units)
        else:
            pairs = zip(self.domain.is_flat, at.x, strict=True)
            sizes = [jnp.maximum(jnp.abs(x) if flat else 0 * x.real, 1) for flat, x in pairs]
        moved = times(sizes, over(unit, self.units))
        return jnp.sqrt(self.domain.inner(at.x, moved, moved))

    # Rounding

    @property
    def precision(self) -> float:
        """The relative error of a result. A costly one is a long sum, which loses some digits."""
        return self.domain.epsilon**0.8 if self.is_costly else self.domain.epsilon

    def noise(self, at: Point) -> Array:
        """How far rounding the value, and the point, may move the value."""
        rounding = self.domain.epsilon * (jnp.abs(at.value) + overlap(at.x, at.egrad) / 4)
        if self.is_costly:
            rounding += self.precision / 16 * jnp.abs(at.value)
        seen = self.scale.value_noise if self.scale else 0
        return 16 * (rounding + jnp.finfo(self.domain.dtype).tiny) + seen

    def is_below_noise(self, change: Array, noise: Array, relative_length: Array) -> Array:
        """Whether rounding may hide a change in value, which must then come from slopes.

        Near a minimum the value stops changing when the point has only half its digits. A short
        step counts too, since a value that is a difference is rounded by more than it shows.
        """
        short = relative_length <= 4 * self.domain.epsilon**0.5
        most_noise = self.scale.most_noise if self.scale else jnp.inf
        return jnp.abs(change) <= noise + jnp.where(short, most_noise, 0)

    def _evaluate(self, x: Arrays) -> Point:
        (value, aux), egrad = self.differentiate(x)
        return self.point(x, value, egrad, aux)

    def _differentiate(self, x: Arrays) -> tuple[tuple[Array, Any], Arrays]:
        if self.grad is None:
            output, egrad = jax.value_and_grad(self.fun, has_aux=True)(x)
        else:
            output, egrad = self.fun(x), self.grad(x)
        return output, [jnp.conj(part) for part in egrad]

    def _whole_egrad(self, x: Arrays) -> Arrays:
        return self.differentiate(x)[1]


class Altered(Objective):
    """An objective that is made from the user's. A subclass says how it is evaluated."""

    def __init__(self, plain: Objective) -> None:
        self.plain = plain
        super().__init__(plain.domain, plain.fun, plain.grad, plain.given)


def traced_once(f: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that several loops call. Under `jit`, an eager step would compile it anew."""
    compiled = jax.jit(f)
    return lambda *args: compiled(*args) if is_traced(args) else f(*args)
