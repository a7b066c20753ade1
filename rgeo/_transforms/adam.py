"""Adam's moment estimates."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import (
    require_buffer_dtype,
    require_decay_rate,
    require_non_negative,
    with_real_numbers,
)
from rgeo._numerics.guards import safe_reciprocal, safe_sqrt
from rgeo._transforms.buffers import (
    blend,
    debias,
    empty_buffer,
    heading_of,
    moving_average,
    no_steps,
    remember,
    squares_like,
)
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.walk import Transformation
from rgeo.manifolds._factors import scale_factors
from rgeo.manifolds._moments import Heading, Wanted
from rgeo.manifolds.base import Manifold


class ScaleByAdamState(NamedTuple):
    """The state of `scale_by_adam`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had.
        mu: The first moment, in the manifold's frame coordinates.
        nu: The second moment: one number per point.
        nu_max: The largest bias-corrected `nu` so far with AMSGrad, else `None`.
        point: The previous point where the transport needs it, else `None`.

    Examples:
        >>> state = rgeo.scale_by_adam(rgeo.Sphere()).init(jnp.eye(2, 3))
        >>> state.mu.shape, state.nu.shape
        ((2, 3), (2,))
    """

    count: PyTree
    mu: PyTree
    nu: PyTree
    nu_max: PyTree
    point: PyTree


@with_real_numbers
def scale_by_adam(
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    amsgrad: bool = False,
    nesterov: bool = False,
    mu_dtype: DTypeLike | None = None,
) -> Transformation:
    """Rescales tangent vectors by Adam's rule.

    With m ← b1 · transport(m) + (1 - b1) · u and v ← b2 · v + (1 - b2) · ‖u‖², the result
    is m̂ / (√(v̂ + eps_root) + eps), where a hat marks bias correction and the norm is the Riemannian
    one.

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the second moment.
        eps: Added to the root of the second moment.
        eps_root: Added under that root.
        amsgrad: Whether to use the largest v̂ so far, as optax does.
        nesterov: Whether to put the next step's m̂, were `u` to repeat, in place of this one's.
        mu_dtype: The dtype that the first moment is stored in. By default, float32 or wider.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.scale_by_adam(rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([0.0, 7.0]), tx.init(x), x)[0][1]), 4)
        1.0

    References:
        Bécigneul and Ganea, "Riemannian adaptive optimization methods" (2019).
    """
    return adam_link(manifolds, b1, b2, eps, eps_root, amsgrad, nesterov, mu_dtype, euclidean=False)


def adam_link(
    manifolds: Manifolds,
    b1: ArrayLike,
    b2: ArrayLike,
    eps: ArrayLike,
    eps_root: ArrayLike,
    amsgrad: bool,
    nesterov: bool,
    mu_dtype: DTypeLike | None,
    *,
    euclidean: bool,
) -> Transformation:
    """`scale_by_adam`. With `euclidean`, it does `riemannian_gradient`'s work too."""
    require_decay_rate(b1=b1, b2=b2)
    require_non_negative(eps=eps, eps_root=eps_root)
    require_buffer_dtype(mu_dtype=mu_dtype)

    def init(manifold: Manifold, x: Array) -> ScaleByAdamState:
        mu, nu = empty_buffer(x, mu_dtype), squares_like(manifold, x)
        nu_max = squares_like(manifold, x) if amsgrad else None
        return ScaleByAdamState(no_steps(), mu, nu, nu_max, remember(manifold, x))

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByAdamState, headed: bool = False
    ) -> tuple[Array, ScaleByAdamState, Heading | None]:
        count, wanted = optax.safe_increment(state.count), Wanted(sums=headed and not nesterov)
        moments = blend(
            manifold, x, u, state.mu, state.point, moving_average(b1), wanted, euclidean=euclidean
        )
        nu, velocity = b2 * state.nu + (1 - b2) * moments.squares, moments.velocity
        nu_hat = (
            jnp.maximum(state.nu_max, debias(nu, b2, count)) if amsgrad else debias(nu, b2, count)
        )
        scales = safe_reciprocal(safe_sqrt(nu_hat + eps_root) + eps)
        if nesterov:
            ahead = debias(velocity, b1, optax.safe_increment(count))
            velocity = b1 * ahead + (1 - b1) * debias(moments.gradient, b1, count)
        else:
            scales = debias(scales, b1, count)
        nu_max, point = nu_hat if amsgrad else None, remember(manifold, x)
        state = ScaleByAdamState(count, moments.buffer, nu, nu_max, point)
        return scale_factors(manifold, velocity, scales), state, heading_of(moments, scales)

    return leafwise(manifolds, ScaleByAdamState, init, update, headed=True)


class ScaleByAdamaxState(NamedTuple):
    """The state of `scale_by_adamax`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had.
        mu: The first moment, in the manifold's frame coordinates.
        nu: The decaying maximum of the gradient's norm: one number per point.
        point: The previous point where the transport needs it, else `None`.

    Examples:
        >>> state = rgeo.scale_by_adamax(rgeo.Sphere()).init(jnp.eye(2, 3))
        >>> state.mu.shape, state.nu.shape
        ((2, 3), (2,))
    """

    count: PyTree
    mu: PyTree
    nu: PyTree
    point: PyTree


@with_real_numbers
def scale_by_adamax(
    manifolds: Manifolds, *, b1: ArrayLike = 0.9, b2: ArrayLike = 0.999, eps: ArrayLike = 1e-8
) -> Transformation:
    """Gives Adam's m̂ over v, where v ← max(b2 · v, ‖u‖ + eps).

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        b1: The decay rate of the first moment.
        b2: The decay rate of the largest norm.
        eps: Added to each norm.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx, x = rgeo.scale_by_adamax(rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([0.0, 7.0]), tx.init(x), x)[0][1]), 4)
        1.0

    References:
        Kingma and Ba, "Adam: A Method for Stochastic Optimization" (2015).
    """
    return adamax_link(manifolds, b1, b2, eps, euclidean=False)


def adamax_link(
    manifolds: Manifolds, b1: ArrayLike, b2: ArrayLike, eps: ArrayLike, *, euclidean: bool
) -> Transformation:
    """`scale_by_adamax`. With `euclidean`, it does `riemannian_gradient`'s work too."""
    require_decay_rate(b1=b1, b2=b2)
    require_non_negative(eps=eps)

    def init(manifold: Manifold, x: Array) -> ScaleByAdamaxState:
        return ScaleByAdamaxState(
            no_steps(), jnp.zeros_like(x), squares_like(manifold, x), remember(manifold, x)
        )

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByAdamaxState
    ) -> tuple[Array, ScaleByAdamaxState]:
        count = optax.safe_increment(state.count)
        mu, velocity, _, squares, _ = blend(
            manifold, x, u, state.mu, state.point, moving_average(b1), Wanted(), euclidean=euclidean
        )
        nu = jnp.maximum(b2 * state.nu, safe_sqrt(squares) + eps)
        step = scale_factors(manifold, velocity, debias(safe_reciprocal(nu), b1, count))
        return step, ScaleByAdamaxState(count, mu, nu, remember(manifold, x))

    return leafwise(manifolds, ScaleByAdamaxState, init, update)
