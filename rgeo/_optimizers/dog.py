"""Descent with no rate to tune."""

from jax.typing import ArrayLike

from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import with_real_numbers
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
) -> Transformation:
    """Riemannian distance over gradients; see `scale_by_dog` for the rule.

    Scaling the objective changes nothing. Dodd, Sharrock and Nemeth, "Learning-Rate-Free
    Stochastic Optimization over Riemannian Manifolds" (2024).

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        initial_distance: The first step's length. It must be well below the distance to the
            solution, and long enough not to be lost in the parameters' rounding.
        curvature: A lower bound on the sectional curvature, which shortens steps far from the
            start. The default leaves that correction out.
        learning_rate: A factor or a schedule on top, as in `optax.contrib.dog`.

    Examples:
        >>> tx, x = rgeo.dog(rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([5.0, -7e9]), tx.init(x), x)[0][1]), 6)
        0.001
    """
    return chain(
        riemannian_gradient(manifolds),
        scale_by_dog(manifolds, initial_distance=initial_distance, curvature=curvature),
        descend(learning_rate),
    )
