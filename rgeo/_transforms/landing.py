"""Steps that pull a matrix towards the orthonormal ones, with no retraction."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import match
from rgeo._leaves.membership import check
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import (
    is_plain_zero,
    require,
    require_positive,
)
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.linalg import MATRIX, adjoint, identity_like, matmul
from rgeo._transforms.buffers import no_steps
from rgeo._transforms.descent import Rate, rate_at, require_rate
from rgeo._transforms.momentum import trace
from rgeo._transforms.strict import announce_additive
from rgeo._transforms.walk import Transformation, Walk
from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import covector
from rgeo.manifolds._operations import COVECTOR, POINT, SCALAR, VECTOR
from rgeo.manifolds._orthonormal import Orthonormal, is_wide
from rgeo.manifolds.base import Manifold, missing


class LandingState(NamedTuple):
    """The state of `landing` on orthonormal matrices.

    Attributes:
        count: The step that a schedule sees.
        momentum: The state of a `trace` of the Euclidean gradients' tangent parts.

    Examples:
        >>> state = rgeo.landing(0.1, rgeo.Stiefel()).init(jnp.eye(3, 2))
        >>> found = jax.tree.leaves(state, lambda node: isinstance(node, rgeo.LandingState))
        >>> int(found[0].count)
        0
    """

    count: Array  # type: ignore[assignment]
    momentum: optax.OptState


def land(
    learning_rate: Rate,
    manifolds: Manifolds,
    momentum: ArrayLike,
    nesterov: bool,
    attraction: ArrayLike,
    max_defect: ArrayLike,
) -> Transformation:
    """Gives safe steps along the landing field."""
    require_rate(learning_rate)
    require_positive(attraction=attraction)
    require("max_defect", max_defect, lambda d: (d > 0) & (d < 1), "a number in (0, 1)")
    buffer = trace(momentum, {}, nesterov=nesterov)

    def init(params: PyTree) -> LandingState:
        check(params, manifolds, tolerance=max_defect)
        return LandingState(no_steps(), buffer.init(params))

    def update(
        grads: PyTree, state: LandingState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, LandingState]:
        walk = Walk(grads, params, manifolds, extra)
        extra.pop("manifolds", None)
        if not is_plain_zero(momentum):
            # The field ignores a normal part here, but would not at the next point.
            grads = walk.updates(
                walk.map(lambda m, x, g: covector(m, x, m.gradient(x, g)), walk.given)
            )
        headings, buffers = buffer.update(grads, state.momentum, params, **extra)
        numbers = rate_at(learning_rate, state.count), attraction, max_defect
        steps = walk.map(
            lambda m, x, egrad: landing_step(m, x, egrad, *numbers),
            match(headings, params, walk.leaves, "a gradient"),
        )
        steps = {path: u.astype(walk.leaves[path].x.dtype) for path, u in steps.items()}
        announce_additive(steps)
        return walk.updates(steps), LandingState(optax.safe_increment(state.count), buffers)

    return Transformation(init, update)


@derived((POINT, COVECTOR, SCALAR, SCALAR, SCALAR), VECTOR)
@missing("Its points are not orthonormal matrices.")
def landing_step(
    manifold: Manifold,
    x: Array,
    egrad: Array,
    rate: ArrayLike,
    attraction: ArrayLike,
    max_defect: ArrayLike,
) -> Array:
    """What to add to `x`, which is near the manifold, to descend and stay near."""
    raise NotImplementedError


@form(landing_step, Orthonormal)
def _landing_step(
    manifold: Orthonormal, x: Array, egrad: Array, rate: Array, attraction: Array, max_defect: Array
) -> Array:
    """The safe step is that of Ablin, Vary, Gao and Absil (2024), which covers tall matrices."""
    if is_wide(x):
        step = _landing_step(manifold, adjoint(x), adjoint(egrad), rate, attraction, max_defect)
        return adjoint(step)
    products = matmul(adjoint(x), x)
    error, along = products - identity_like(products), matmul(adjoint(egrad), x)
    field = matmul(egrad, products / 2) + matmul(x, attraction * error - along / 2)
    defect, inverse = length(error, MATRIX), safe_reciprocal(length(field, MATRIX))
    pull = attraction * defect * jnp.maximum(1 - defect, 1 - max_defect) * inverse
    safe = (pull + jnp.sqrt(pull**2 + jnp.maximum(max_defect - defect, 0))) * inverse
    return -jnp.minimum(rate, jnp.minimum(safe, 1 / (2 * attraction))) * field
