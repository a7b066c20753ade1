"""How points follow a manifold whose parameters change.

In a space of constant curvature a point keeps its distance and direction from the origin. Keeping
its coordinates would throw the outer points against the edge of a ball that shrinks by a hair. On
other manifolds a point is projected.
"""

import jax
from jax import Array

from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.operations import POINT, Operation
from rgeo.manifolds.combinators.wrapper import Wrapper, forward
from rgeo.manifolds.hyperbolic.gyrospace import Gyrospace

_CHART = Operation("chart", (POINT,), POINT)


@jax.jit
def relocate(old: Manifold, new: Manifold, x: Array) -> Array:
    """The point of `new` that stands for the point `x` of `old`."""
    chart = _to_chart(old, x)
    # As a difference, so that the rounding of the round trip does not add up over the steps.
    return new.project(x + (_from_chart(new, chart) - _from_chart(old, chart)))


@jax.jit
def drift(old: Manifold, new: Manifold, x: Array) -> Array:
    """A shorter program with `relocate`'s derivative in `new`."""
    return _from_chart(new, _to_chart(old, x))


def _to_chart(manifold: Manifold, x: Array) -> Array:
    if isinstance(manifold, Wrapper):
        return forward(manifold, _CHART, _to_chart, [x])
    return manifold.log_origin(x) if isinstance(manifold, Gyrospace) else x


def _from_chart(manifold: Manifold, u: Array) -> Array:
    if isinstance(manifold, Wrapper):
        return forward(manifold, _CHART, _from_chart, [u])
    return manifold.exp_origin(u) if isinstance(manifold, Gyrospace) else manifold.project(u)
