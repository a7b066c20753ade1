"""Step sizes from the distance covered, over the gradients seen."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import assign
from rgeo._leaves.paths import PyTree, by_path, mirror
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._numerics import series
from rgeo._numerics.arguments import require, require_positive, with_real_numbers
from rgeo._numerics.dtypes import mixing_dtypes, widen
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.norms import total_length
from rgeo._transforms.padding import with_stand_ins
from rgeo._transforms.state import check_buffers, require_state
from rgeo._transforms.walk import Transformation, Walk
from rgeo.manifolds._derived import has
from rgeo.manifolds.base import Manifold


class ScaleByDogState(NamedTuple):
    """The state of `scale_by_dog`.

    Attributes:
        start: The first parameters, in float32 or wider.
        distance: The farthest that the whole tree has been from there.
        gradients: The root of the sum of all squared gradient norms.
    """

    start: PyTree
    distance: Array
    gradients: Array


@with_real_numbers
def scale_by_dog(
    manifolds: Manifolds, *, initial_distance: ArrayLike = 1e-3, curvature: ArrayLike = 0.0
) -> Transformation:
    """Gives u r / √(ζ Σ‖u‖²), where r is the greatest distance from the start so far.

    Distances and norms are the whole tree's. With s = r √-curvature, ζ is s / tanh s. On a
    manifold without `dist`, the chord's length at the start stands in for it.
    """
    parse(manifolds)
    require_positive(initial_distance=initial_distance)
    require("curvature", curvature, lambda k: k <= 0, "0 or less (0 on a sphere)")

    @mixing_dtypes()
    def init(params: PyTree) -> ScaleByDogState:
        start = {path: jnp.copy(widen(x)) for path, (_, x) in assign(params, manifolds).items()}
        dtypes = {x.real.dtype for x in start.values()}
        dtype = functools.reduce(jnp.promote_types, dtypes, jnp.dtype("float32"))
        return ScaleByDogState(mirror(params, start), jnp.zeros((), dtype), jnp.zeros((), dtype))

    @mixing_dtypes()
    def update(
        updates: PyTree, state: ScaleByDogState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, ScaleByDogState]:
        walk = Walk(updates, params, manifolds, extra)
        require_state(state, ScaleByDogState)
        starts, dtype = by_path(state.start), state.distance.dtype
        points = {path: leaf.x for path, leaf in walk.leaves.items()}
        check_buffers("start", starts, points, walk.leaves)

        def measure(manifold: Manifold, x: Array, u: Array, start: Array) -> tuple[Array, Array]:
            # A learned curvature may have moved the manifold since the start was stored.
            start = manifold.project(start) if "manifolds" in extra else jnp.asarray(start)
            if has(manifold, "dist", x):
                return manifold.dist(start, x), manifold.norm(x, u)
            return manifold.norm(start, x - start), manifold.norm(x, u)

        found = walk.map(measure, walk.given, with_stand_ins(starts, extra))
        distances, norms = ([pair[i] for pair in found.values()] for i in (0, 1))
        distance = jnp.maximum(state.distance, total_length(distances, dtype).astype(dtype))
        gradients = jnp.hypot(state.gradients, total_length(norms, dtype).astype(dtype))
        reach = jnp.maximum(distance, initial_distance)
        rate = (
            reach * jnp.sqrt(series.tanh_over(-(reach**2) * curvature)) * safe_reciprocal(gradients)
        )
        steps = {path: rate.astype(u.dtype) * u for path, u in walk.given.items()}
        return walk.updates(steps), ScaleByDogState(state.start, distance, gradients)

    return Transformation(init, update)
