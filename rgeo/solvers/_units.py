"""A unit for each parameter in which the curvature along it is about 1.

In these units one threshold serves parameters of every scale. An entry of a flat leaf has a unit
of its own. A point of a curved leaf has one in all, since no other scaling keeps its tangent space.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._leaves.assignment import curved_name
from rgeo._leaves.space import Arrays, Space, scale
from rgeo._numerics.guards import safe_reciprocal, safe_rsqrt
from rgeo._numerics.loops import repeat, while_loop
from rgeo._numerics.sharding import typed_like
from rgeo.manifolds._factors import factor_squares, scale_factors
from rgeo.solvers._coordinates import tangent
from rgeo.solvers._linear import Operator
from rgeo.solvers._objective import Objective, Point

PROBES = 4
# Each round halves the exponent of the imbalance.
_MOST_ROUNDS = 12
_BALANCED = 16
# A curvature of 0 may have underflowed. It is tried in larger units this often.
_RETRIES = 2


def times(factors: Arrays, u: Arrays) -> Arrays:
    return [factor.astype(part.dtype) * part for factor, part in zip(factors, u, strict=True)]


def everywhere(flags: list[Array]) -> Array:
    return functools.reduce(jnp.logical_and, map(jnp.all, flags))


def sizes(space: Space, x: Arrays, u: Arrays) -> Arrays:
    """For each entry of `u`, its magnitude or, on a curved leaf, the length at its point."""
    found = []
    for (manifold, _), point, part in zip(space.leaves.values(), x, u, strict=True):
        size = jnp.abs(part)
        if curved_name(manifold):
            top = jnp.max(jnp.abs(manifold.to_frame(point, part)), initial=0)
            squares = factor_squares(manifold, point, *scale(safe_reciprocal(top), [part]))
            lengths = top * jnp.sqrt(jnp.maximum(squares, 0))
            size = scale_factors(manifold, jnp.ones_like(part), lengths).real
        found.append(size)
    return found


def reach(space: Space, x: Arrays) -> Arrays:
    """For each entry, the length of a step that changes all its digits."""
    return [
        jnp.ones_like(part.real) if curved_name(leaf.manifold) else jnp.abs(part)
        for leaf, part in zip(space.leaves.values(), x, strict=True)
    ]


def usual_size(space: Space, x: Arrays) -> Arrays:
    """As `reach`. An entry that tends to 0 has no digits of its own, and goes by its start."""
    top = space.largest(space.start)
    top = jnp.where(top > 0, top, 1)
    return [
        jnp.maximum(far, jnp.minimum(1, jnp.where(start == 0, top.astype(far.dtype), abs(start))))
        for far, start in zip(reach(space, x), space.start, strict=True)
    ]


def scatter(like: Arrays, seed: ArrayLike) -> Arrays:
    """Numbers of either sign between 1/2 and 3/2. A hash compiles much faster than a generator."""

    def numbers(part: Array, stream: int) -> Array:
        bits = lax.iota(jnp.uint32, part.size).reshape(part.shape) + jnp.uint32(stream * 0x10001)
        bits = bits * jnp.uint32(0x9E3779B1) + jnp.asarray(seed).astype(jnp.uint32)
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 0x27D4EB2F):
            bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
        even = (bits >> 8).astype(part.real.dtype) / 2**23 - 1
        return typed_like((even + jnp.where(even < 0, -0.5, 0.5)).astype(part.dtype), part)

    return [
        numbers(part, 2 * i) + (1j * numbers(part, 2 * i + 1) if jnp.iscomplexobj(part) else 0)
        for i, part in enumerate(like)
    ]


class Model(NamedTuple):
    """The objective's gradient and Hessian at a point. `times(units, u)` undoes the scaling."""

    gradient: Arrays
    hessian: Operator
    precondition: Operator | None


def scaled(
    objective: Objective, at: Point, units: Arrays, product: Operator | None = None
) -> Model:
    """Making it takes one evaluation, unless the Euclidean Hessian is given as `product`."""
    space, x, change = objective.space, at.x, product or objective.gradient_change(at, surely=True)
    # Scaling comes before the metric, in which an unscaled gradient may underflow.
    egrad = times(units, at.egrad)

    def hessian(u: Arrays) -> Arrays:
        u = times(units, u)
        return space.each("hessian", x, egrad, times(units, change(u)), u)

    given, inverse = objective.preconditioner(x), list(map(safe_reciprocal, units))
    precondition = given and (lambda u: times(inverse, given(times(inverse, u))))
    return Model(space.each("gradient", x, egrad), hessian, precondition)


def balance(objective: Objective, at: Point) -> tuple[Arrays, Array]:
    """Units that scale the Hessian's rows and columns to about 1, and the products that it took.

    Ruiz, "A Scaling Algorithm to Equilibrate Both Rows and Columns Norms in Matrices" (2001). A
    parameter on which nothing depends gets the unit 0.
    """
    space, x = objective.space, at.x
    product = objective.gradient_change(at, surely=True)

    def rebalance(
        state: tuple[Arrays, Arrays, Array, Array],
    ) -> tuple[Arrays, Arrays, Array, Array]:
        units, _, rounds, _ = state
        model = scaled(objective, at, units, product)

        def probe(i: Array, rows: Arrays) -> Arrays:
            z = tangent(space, x, scatter(x, PROBES * rounds + i))
            parts = zip(rows, sizes(space, x, model.hessian(z)), sizes(space, x, z), strict=True)
            return [jnp.fmax(row, image * safe_reciprocal(size)) for row, image, size in parts]

        # A straight slope counts as the curvature that rounding would hide.
        parts = zip(units, sizes(space, x, model.gradient), reach(space, x), strict=True)
        least = [space.epsilon * unit * g / jnp.maximum(far, 1) for unit, g, far in parts]
        rows, retry = repeat(PROBES, probe, least), rounds < _RETRIES
        done = everywhere(
            [jnp.where(r > 0, (r < _BALANCED) & (r > 1 / _BALANCED), ~retry) for r in rows]
        )
        units = [_rescaled(unit, row, retry) for unit, row in zip(units, rows, strict=True)]
        return units, [row > 0 for row in rows], rounds + 1, done

    ones = [jnp.ones_like(part.real) for part in x]
    first = ones, [one > 0 for one in ones], jnp.zeros((), jnp.int32), jnp.array(False)
    units, matters, rounds, _ = while_loop(
        lambda state: ~state[3] & (state[2] < _MOST_ROUNDS), rebalance, first
    )
    pairs = zip(matters, units, strict=True)
    return [jnp.where(flag, unit, 0) for flag, unit in pairs], PROBES * rounds


def _rescaled(unit: Array, row: Array, retry: Array) -> Array:
    leap = 2.0 ** (jnp.finfo(unit.dtype).maxexp // 4)
    unit *= jnp.where(row > 0, safe_rsqrt(jnp.where(jnp.isinf(row), leap**2, row)), 1)
    return jnp.where(retry & ~(row > 0), unit * leap, unit)
