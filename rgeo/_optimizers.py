"""The optimisers: short chains of public links."""

from typing import Any, TypeAlias

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree, by_path, is_absent, replace
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import require_non_negative
from rgeo._transforms.adam import scale_by_adam
from rgeo._transforms.gradient import l2_regularization, riemannian_gradient
from rgeo._transforms.leafwise import Transformation
from rgeo._transforms.momentum import trace

Rate: TypeAlias = ArrayLike | optax.Schedule


def sgd(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    momentum: ArrayLike = 0.0,
    dampening: ArrayLike = 0.0,
    nesterov: bool = False,
    weight_decay: ArrayLike = 0.0,
) -> Transformation:
    """Riemannian stochastic gradient descent; see `trace` for the momentum rule.

    Bonnabel, "Stochastic gradient descent on Riemannian manifolds" (2013).

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        momentum: How much of the buffer each step keeps.
        dampening: How much of each gradient after the first the buffer leaves out.
        nesterov: Whether to look ahead. It needs momentum and no dampening.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient.

    Example:
        >>> tx = rgeo.sgd(0.1, rgeo.Sphere(), momentum=0.9)
        >>> x = jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([5.0, -1.0]), tx.init(x), x)[0][1]
        Array(0.1, dtype=float32)
    """
    return _descend(
        learning_rate,
        l2_regularization(weight_decay, manifolds),
        riemannian_gradient(manifolds),
        trace(momentum, manifolds, dampening=dampening, nesterov=nesterov),
    )


def adam(
    learning_rate: Rate,
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    amsgrad: bool = False,
    weight_decay: ArrayLike = 0.0,
) -> Transformation:
    """Riemannian Adam; see `scale_by_adam` for the rule.

    A point moves about `learning_rate` in each step, measured on its manifold. Bécigneul
    and Ganea, "Riemannian adaptive optimization methods" (2019).

    Args:
        learning_rate: A number or a schedule.
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the second moment.
        eps: Added to the root of the second moment.
        amsgrad: Whether to use the largest second moment so far.
        weight_decay: Adds `weight_decay * x` to the Euclidean gradient.

    Example:
        >>> tx = rgeo.adam(0.1, rgeo.Sphere())
        >>> x = jnp.array([1.0, 0.0])
        >>> updates, state = tx.update(jnp.array([5.0, -7.0]), tx.init(x), x)
        >>> round(float(updates[1]), 4)
        0.1
    """
    return _descend(
        learning_rate,
        l2_regularization(weight_decay, manifolds),
        riemannian_gradient(manifolds),
        scale_by_adam(manifolds, b1=b1, b2=b2, eps=eps, amsgrad=amsgrad),
    )


def _descend(learning_rate: Rate, *links: optax.GradientTransformation) -> Transformation:
    """Chains `links` and the learning rate, and returns updates in the gradients' dtypes.

    The links work in float32 or wider, but wrappers such as `optax.apply_if_finite` need
    updates that look like the gradients.
    """
    if not callable(learning_rate):
        require_non_negative(learning_rate=learning_rate)
    chain = optax.chain(*links, optax.scale_by_learning_rate(learning_rate))

    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        updates, state = chain.update(grads, state, params, **extra)
        given = by_path(grads)
        rounded = {
            path: _like(u, given[path]) for path, u in by_path(updates).items() if not is_absent(u)
        }
        return replace(updates, rounded), state

    return Transformation(chain.init, update)


def _like(u: Any, grad: Any) -> Any:
    dtype = jnp.result_type(grad)
    same_kind = jnp.issubdtype(dtype, jnp.inexact) and jnp.iscomplexobj(u) == jnp.iscomplexobj(grad)
    return u.astype(dtype) if same_kind else u
