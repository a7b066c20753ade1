"""The optimisers that treat orthonormal matrices in a way of their own."""

from collections.abc import Mapping
from typing import Any

from jax.typing import ArrayLike

from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import is_plain_zero, require_decay_rate, with_real_numbers
from rgeo._optimizers.classic import sgd
from rgeo._transforms.apply import as_additive
from rgeo._transforms.descent import Rate, chain, descend
from rgeo._transforms.free_muon import MatrixAxes, free_muon
from rgeo._transforms.gradient import riemannian_gradient
from rgeo._transforms.lift import lift
from rgeo._transforms.momentum import trace
from rgeo._transforms.orthonormal import land, orthogonalize, split_orthonormal
from rgeo._transforms.walk import Transformation


@with_real_numbers
def muon(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    beta: ArrayLike = 0.95,
    nesterov: bool = True,
    tolerance: ArrayLike = 0.01,
    max_steps: int = 100,
    matrix_axes: MatrixAxes | Mapping[Any, Any] | None = None,
) -> Transformation:
    """Steepest descent under the spectral norm, within the tangent space.

    On orthonormal matrices the update is the tangent vector of spectral norm `learning_rate` that
    is most in line with the momentum. Other leaves get `lift(optax.contrib.muon(...))`: Muon on
    matrices and Adam on the rest. Bernstein, "Modular Manifolds" (2025).

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        beta: How much of the momentum each step keeps.
        nesterov: Whether to look ahead.
        tolerance: The share of the best slope that a direction may lack, by a duality gap.
            Singular values below 0.003 of the whole (1e-7 in float64) count as 0 in that, and
            are raised only in part.
        max_steps: The most rounds spent on a direction. Each takes two eigendecompositions at the
            matrix's smaller size. A square matrix needs one round, and a tall one a few.
        matrix_axes: For the other leaves, which axes are a matrix's inputs and which its outputs,
            as in `(-2, -1)` for stacked layers or `((0, 1, 2), 3)` for a convolution. Axes left
            over are a batch. It may be a dict from path patterns to such pairs. Without it only
            leaves of rank 2 are matrices.

    Examples:
        >>> tx, x = rgeo.muon(0.1, rgeo.Stiefel()), jnp.eye(4, 2)
        >>> u = tx.update(jnp.array([[0, 0], [0, 0], [9.0, 0], [0, 1]]), tx.init(x), x)[0]
        >>> [round(float(size), 4) for size in jnp.linalg.svdvals(u)]
        [0.1, 0.1]
    """
    require_decay_rate(beta=beta)
    orthonormal = chain(
        riemannian_gradient(manifolds),
        trace(beta, manifolds, nesterov=nesterov and not is_plain_zero(beta)),
        orthogonalize(manifolds, tolerance, max_steps),
        descend(learning_rate),
    )
    others = lift(free_muon(learning_rate, beta, nesterov, matrix_axes), manifolds)
    return split_orthonormal(orthonormal, others, manifolds)


@with_real_numbers
def landing(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    momentum: ArrayLike = 0.0,
    nesterov: bool = False,
    attraction: ArrayLike = 1.0,
    max_defect: ArrayLike = 0.5,
) -> Transformation:
    """Descends near orthonormal matrices, by four matrix products a step and no retraction.

    The field is skew(g xᵀ) x + attraction · x (xᵀx - I). The updates are for `optax.apply_updates`,
    and **the iterates are near the manifold, not on it**: they land as the gradient falls, and
    `rgeo.project` finishes the job. Other leaves get `as_additive(sgd(...))`. Ablin and Peyré,
    "Fast and accurate optimization on the orthogonal manifold without retraction" (2022).

    Args:
        learning_rate: A number or a schedule. A step is shortened where it would be unsafe, and
            its rate is at most 1 / (2 attraction).
        manifolds: One manifold, or a dict from path patterns to manifolds.
        momentum: How much of a buffer of gradients each step keeps. It takes two more products.
        nesterov: Whether to look ahead.
        attraction: The strength of the pull to the manifold.
        max_defect: The Frobenius norm that no step takes xᵀx - I above.

    Examples:
        >>> tx, x = rgeo.landing(0.1, rgeo.Stiefel()), jnp.eye(3, 2)
        >>> y = optax.apply_updates(x, tx.update(1e6 * jnp.ones((3, 2)), tx.init(x), x)[0])
        >>> round(float(jnp.linalg.norm(y.T @ y - jnp.eye(2))), 3)
        0.5
    """
    others = sgd(learning_rate, manifolds, momentum=momentum, nesterov=nesterov)
    orthonormal = land(learning_rate, manifolds, momentum, nesterov, attraction, max_defect)
    return split_orthonormal(orthonormal, as_additive(others, manifolds), manifolds)
