"""The link that turns Euclidean gradients into tangent vectors."""

import optax

from rgeo._leaves.membership import check
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._optim.leafwise import leafwise
from rgeo._optim.walk import Transformation


def riemannian_gradient(manifolds: Manifolds) -> Transformation:
    """Turns Euclidean gradients into Riemannian ones.

    Links after it work on tangent vectors, in float32 or wider. Its `init` refuses
    concrete points that are off their manifold.

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.

    Returns:
        A link without state.

    Raises:
        ValueError: In `init`, if a start is off its manifold or a pattern matches no leaf.

    Examples:
        >>> tx = rgeo.riemannian_gradient(rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([3.0, 4.0]), tx.init(x), x)[0]
        Array([0., 4.], dtype=float32)
    """
    link = leafwise(
        manifolds,
        optax.EmptyState,
        lambda manifold, x: optax.EmptyState(),
        lambda manifold, x, egrad, state: (manifold.gradient(x, egrad), state),
    )

    def init(params: PyTree) -> optax.EmptyState:
        check(params, manifolds)
        return optax.EmptyState()

    return Transformation(init, link.update)
