"""Links that work on Euclidean gradients."""

import optax
from jax.typing import ArrayLike

from rgeo._leaves.membership import check
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import is_plain_zero, require_non_negative
from rgeo._transforms.leafwise import Transformation, stateless


def riemannian_gradient(manifolds: Manifolds) -> Transformation:
    """Turns Euclidean gradients into Riemannian ones.

    Links after it work on tangent vectors, in float32 or wider. Its `init` refuses
    concrete points that are off their manifold.

    Example:
        >>> tx = rgeo.riemannian_gradient(rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([3.0, 4.0]), tx.init(x), x)[0]
        Array([0., 4.], dtype=float32)
    """
    link = stateless(manifolds, lambda manifold, x, egrad: manifold.gradient(x, egrad))

    def init(params: PyTree) -> optax.OptState:
        check(params, manifolds)
        return link.init(params)

    return Transformation(init, link.update)


def l2_regularization(weight_decay: ArrayLike, manifolds: Manifolds) -> Transformation:
    """Adds `weight_decay * x` to Euclidean gradients, before `riemannian_gradient`."""
    require_non_negative(weight_decay=weight_decay)
    if is_plain_zero(weight_decay):
        return optax.with_extra_args_support(optax.identity())
    return stateless(manifolds, lambda manifold, x, egrad: egrad + weight_decay * x)
