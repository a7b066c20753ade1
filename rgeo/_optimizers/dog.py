"""Descent with no rate to tune."""

import optax
from jax.typing import ArrayLike

from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import with_real_numbers
from rgeo._transforms.decay import Mask, l2_regularization
from rgeo._transforms.descent import Rate, chain, descend
from rgeo._transforms.dog import scale_by_dog
from rgeo._transforms.gradient import riemannian_gradient
from rgeo._transforms.walk import Transformation


@with_real_numbers
def dog(
    manifolds: Manifolds,
    *,
    initial_distance: ArrayLike = 1e-3,
    curvature: ArrayLike = 0.0,
    learning_rate: Rate = 1.0,
    init_step: tuple[str, ArrayLike] | None = None,
    eps: ArrayLike = 0.0,
    weight_decay: ArrayLike | None = None,
    mask: Mask = None,
) -> Transformation:
    """Riemannian distance over gradients; see `scale_by_dog` for the rule.

    Scaling the objective changes nothing.

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        initial_distance: The first step's length. It must be well below the distance to the
            solution, and long enough not to be lost in the parameters' rounding.
        curvature: A lower bound on the sectional curvature, which shortens steps far from the
            start. The default leaves that correction out.
        learning_rate: A factor or a schedule on top, as in `optax.contrib.dog`.
        init_step: optax's way to set the first step, in place of `initial_distance`: its length
            `("distance", r)`, its rate `("learning_rate", rate)`, or `("heuristic", share)` for
            that share of 1 plus the parameters' Euclidean norm.
        eps: Added to the sum of squared norms. Above 0, the objective's scale matters.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient.
        mask: Which leaves that applies to, as in `adamw`.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.dog(rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -7e9]), tx.init(x), x)[0][1]), 6)
        0.001

    References:
        Dodd, Sharrock and Nemeth, "Learning-Rate-Free Stochastic Optimization over Riemannian
        Manifolds" (2024). Ivgi, Hinder and Carmon, "DoG is SGD's Best Friend" (2023).
    """
    gradient = riemannian_gradient(manifolds)
    if weight_decay is not None:  # Within the first link, so that the others keep their places.
        gradient = optax.chain(l2_regularization(weight_decay, manifolds, mask=mask), gradient)
    scale = scale_by_dog(
        manifolds,
        initial_distance=initial_distance,
        curvature=curvature,
        init_step=init_step,
        eps=eps,
    )
    return chain(gradient, scale, descend(learning_rate))
