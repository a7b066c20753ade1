"""Which leaves are orthonormal matrices, and their steepest steps under the spectral norm."""

from typing import Any

import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.assignment import assign
from rgeo._leaves.paths import PyTree, by_path, is_absent, replace
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics import spectral
from rgeo._numerics.arguments import (
    require_count,
    require_non_negative,
)
from rgeo._numerics.linalg import adjoint
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.state import require_state
from rgeo._transforms.walk import Transformation, require_params
from rgeo.manifolds._derived import derived, has
from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import covector
from rgeo.manifolds._operations import POINT, SCALAR, VECTOR
from rgeo.manifolds._orthonormal import Orthonormal, is_wide
from rgeo.manifolds.base import Manifold, missing


def split_orthonormal(
    orthonormal: optax.GradientTransformation,
    others: optax.GradientTransformation,
    manifolds: Manifolds,
) -> Transformation:
    """One optimiser for the leaves that are orthonormal matrices, and one for the rest."""

    def partition(params: PyTree) -> Transformation:
        chosen = {
            path
            for path, leaf in assign(params, manifolds).items()
            if has(leaf.manifold, "spectral_direction")
        }
        present = (path for path, leaf in by_path(params).items() if not is_absent(leaf))
        # These two labels are keys in stored states.
        labels = replace(
            params, {p: "frames" if p in chosen else "others" for p in present}, keep_boxes=True
        )
        return optax.partition({"frames": orthonormal, "others": others}, lambda _: labels)

    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        require_params(params)
        require_state(state, optax.PartitionState)
        return partition(params).update(grads, state, params, **extra)

    return Transformation(lambda params: partition(params).init(params), update)


def orthogonalize(manifolds: Manifolds, tolerance: ArrayLike, max_steps: int) -> Transformation:
    """Gives the tangent vector of spectral norm 1 that is most in line with each one."""
    require_non_negative(tolerance=tolerance)
    require_count(1, max_steps=max_steps)

    def update(manifold: Manifold, x: Array, u: Array, state: Any) -> tuple[Array, Any]:
        return spectral_direction(manifold, x, u, tolerance, max_steps), state

    return leafwise(manifolds, optax.EmptyState, lambda manifold, x: optax.EmptyState(), update)


@derived((POINT, VECTOR, SCALAR, SCALAR), VECTOR)
@missing("Its points are not orthonormal matrices.")
def spectral_direction(
    manifold: Manifold, x: Array, u: Array, tolerance: ArrayLike, max_steps: ArrayLike
) -> Array:
    """The tangent vector of spectral norm 1 that has the largest `inner` with `u`."""
    raise NotImplementedError


@form(spectral_direction, Orthonormal)
def _spectral_direction(
    manifold: Orthonormal, x: Array, u: Array, tolerance: Array, max_steps: Array
) -> Array:
    slope = covector(manifold, x, u)
    if is_wide(x):
        return adjoint(spectral.steepest(adjoint(x), adjoint(slope), tolerance, max_steps))
    return spectral.steepest(x, slope, tolerance, max_steps)
