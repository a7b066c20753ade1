"""Links that divide by a history of squared Riemannian norms, one number per point."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import require_decay_rate, require_non_negative, with_real_numbers
from rgeo._numerics.guards import safe_reciprocal, safe_sqrt
from rgeo._transforms.buffers import blend, debias, moving_average, no_steps, remember, squares_like
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.walk import Transformation
from rgeo.manifolds._factors import factor_squares, scale_factors
from rgeo.manifolds._moments import Wanted
from rgeo.manifolds.base import Manifold


class ScaleByRssState(NamedTuple):
    """The state of `scale_by_rss`.

    Attributes:
        sum_of_squares: The sum of the squared norms so far, one number per point, in a tree that
            mirrors the parameters.

    Examples:
        >>> tx = rgeo.scale_by_rss(rgeo.Sphere(), initial_accumulator_value=0.5)
        >>> tx.init(jnp.eye(2, 3)).sum_of_squares.tolist()
        [0.5, 0.5]
    """

    sum_of_squares: PyTree


@with_real_numbers
def scale_by_rss(
    manifolds: Manifolds, *, initial_accumulator_value: ArrayLike = 0.1, eps: ArrayLike = 1e-7
) -> Transformation:
    """Gives u / √(v + eps), where v ← v + ‖u‖².

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        initial_accumulator_value: The first v.
        eps: Added under the root.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx = rgeo.scale_by_rss(rgeo.Sphere(), initial_accumulator_value=16.0)
        >>> x = jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([0.0, 3.0]), tx.init(x), x)[0][1]), 4)
        0.6

    References:
        Duchi, Hazan and Singer, "Adaptive Subgradient Methods" (2011).
    """
    require_non_negative(initial_accumulator_value=initial_accumulator_value, eps=eps)

    def init(manifold: Manifold, x: Array) -> ScaleByRssState:
        return ScaleByRssState(squares_like(manifold, x, initial_accumulator_value))

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByRssState
    ) -> tuple[Array, ScaleByRssState]:
        total = state.sum_of_squares + factor_squares(manifold, x, u)
        return scale_factors(manifold, u, safe_reciprocal(safe_sqrt(total + eps))), ScaleByRssState(
            total
        )

    return leafwise(manifolds, ScaleByRssState, init, update)


class ScaleByRmsState(NamedTuple):
    """The state of `scale_by_rms`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had, with bias correction; else `None`.
        nu: The second moment.
        mu: The first moment in the manifold's frame coordinates, if centred; else `None`.
        point: The previous point where the transport of `mu` needs it, else `None`.

    Examples:
        >>> state = rgeo.scale_by_rms(rgeo.Sphere()).init(jnp.eye(2, 3))
        >>> state.nu.shape, state.mu
        ((2,), None)
    """

    count: PyTree
    nu: PyTree
    mu: PyTree
    point: PyTree


@with_real_numbers
def scale_by_rms(
    manifolds: Manifolds,
    *,
    decay: ArrayLike = 0.9,
    eps: ArrayLike = 1e-8,
    initial_scale: ArrayLike = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    bias_correction: bool = False,
) -> Transformation:
    """Gives u / √(v + eps), or u / (√v + eps), where v ← decay · v + (1 - decay) · ‖u‖².

    Centred, it uses v - ‖m‖², where m is the like average of the transported `u`.

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        decay: The decay rate of the averages.
        eps: Added to v, or to its root.
        initial_scale: The first v.
        eps_in_sqrt: Whether `eps` goes under the root.
        centered: Whether to take ‖m‖² from v.
        bias_correction: Whether to correct the averages for having started at 0.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx = rgeo.scale_by_rms(rgeo.Sphere(), decay=0.75)
        >>> x = jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([0.0, 3.0]), tx.init(x), x)[0][1]), 4)
        2.0

    References:
        Tieleman and Hinton (2012); centred, Graves (2013).
    """
    require_decay_rate(decay=decay)
    require_non_negative(eps=eps, initial_scale=initial_scale)

    def init(manifold: Manifold, x: Array) -> ScaleByRmsState:
        mean = (jnp.zeros_like(x), remember(manifold, x)) if centered else (None, None)
        count = no_steps() if bias_correction else None
        return ScaleByRmsState(count, squares_like(manifold, x, initial_scale), *mean)

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByRmsState
    ) -> tuple[Array, ScaleByRmsState]:
        if bias_correction:
            state = state._replace(count=optax.safe_increment(state.count))

        def corrected(moment: Array) -> Array:
            return debias(moment, decay, state.count) if bias_correction else moment

        state = state._replace(nu=decay * state.nu + (1 - decay) * factor_squares(manifold, x, u))
        spread = corrected(state.nu)
        if centered:
            mix = moving_average(decay)
            mu = blend(manifold, x, u, state.mu, state.point, mix, Wanted(squares=False)).buffer
            state = state._replace(mu=mu, point=remember(manifold, x))
            # Rounding makes the difference negative once the gradient stops changing.
            spread = jnp.maximum(
                0, spread - factor_squares(manifold, x, manifold.from_frame(x, corrected(mu)))
            )
        root = safe_sqrt(spread + eps) if eps_in_sqrt else safe_sqrt(spread) + eps
        return scale_factors(manifold, u, safe_reciprocal(root)), state

    return leafwise(manifolds, ScaleByRmsState, init, update)


class ScaleByAdadeltaState(NamedTuple):
    """The state of `scale_by_adadelta`. Each field is a tree that mirrors the parameters.

    Attributes:
        e_g: The second moment of the gradients.
        e_x: The second moment of the steps.

    Examples:
        >>> state = rgeo.scale_by_adadelta(rgeo.Sphere()).init(jnp.eye(2, 3))
        >>> state.e_g.shape, state.e_x.shape
        ((2,), (2,))
    """

    e_g: PyTree
    e_x: PyTree


@with_real_numbers
def scale_by_adadelta(
    manifolds: Manifolds, *, rho: ArrayLike = 0.9, eps: ArrayLike = 1e-6
) -> Transformation:
    """Gives u √(e_x + eps) / √(e_g + eps), with moving averages of ‖u‖² and of the result's.

    Args:
        manifolds: One manifold, or a dict from path patterns to manifolds.
        rho: The decay rate of both averages.
        eps: Added under both roots. It sets the length of the first steps.

    Returns:
        A link that goes after `riemannian_gradient`.

    Raises:
        ValueError: If a hyperparameter is out of range.

    Examples:
        >>> tx = rgeo.scale_by_adadelta(rgeo.Sphere(), rho=0.0, eps=16.0)
        >>> x = jnp.array([1.0, 0.0])
        >>> round(float(tx.update(jnp.array([0.0, 3.0]), tx.init(x), x)[0][1]), 4)
        2.4

    References:
        Zeiler, "ADADELTA: An Adaptive Learning Rate Method" (2012).
    """
    require_decay_rate(rho=rho)
    require_non_negative(eps=eps)

    def init(manifold: Manifold, x: Array) -> ScaleByAdadeltaState:
        return ScaleByAdadeltaState(squares_like(manifold, x), squares_like(manifold, x))

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByAdadeltaState
    ) -> tuple[Array, ScaleByAdadeltaState]:
        squares = factor_squares(manifold, x, u)
        e_g = rho * state.e_g + (1 - rho) * squares
        scales = safe_sqrt(state.e_x + eps) * safe_reciprocal(safe_sqrt(e_g + eps))
        e_x = rho * state.e_x + (1 - rho) * scales**2 * squares
        return scale_factors(manifold, u, scales), ScaleByAdadeltaState(e_g, e_x)

    return leafwise(manifolds, ScaleByAdadeltaState, init, update)
