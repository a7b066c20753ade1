"""Adam's moment estimates."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import require_decay_rate, require_non_negative, with_real_numbers
from rgeo._numerics.guards import safe_reciprocal, safe_sqrt
from rgeo._transforms.buffers import blend, debias, no_steps, remember, squares_like
from rgeo._transforms.leafwise import leafwise
from rgeo._transforms.walk import Transformation
from rgeo.manifolds._factors import factor_squares, scale_factors
from rgeo.manifolds.base import Manifold


class ScaleByAdamState(NamedTuple):
    """The state of `scale_by_adam`. Each field is a tree that mirrors the parameters.

    Attributes:
        count: How many gradients the leaf has had.
        mu: The first moment, in the manifold's frame coordinates.
        nu: The second moment: one number per point.
        nu_max: The largest bias-corrected `nu` so far with AMSGrad, else `None`.
        point: The previous point where the transport needs it, else `None`.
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
) -> Transformation:
    """Rescales tangent vectors by Adam's rule.

    With m ← b1 · transport(m) + (1 - b1) · u and v ← b2 · v + (1 - b2) · ‖u‖², the result
    is m̂ / (√(v̂ + eps_root) + eps), where a hat marks bias correction and the norm is the Riemannian
    one.

    AMSGrad uses the largest v̂ so far, as optax does. `nesterov` puts the next
    step's m̂, were `u` to repeat, in place of this one's.
    """
    require_decay_rate(b1=b1, b2=b2)
    require_non_negative(eps=eps, eps_root=eps_root)

    def init(manifold: Manifold, x: Array) -> ScaleByAdamState:
        nu_max = squares_like(manifold, x) if amsgrad else None
        return ScaleByAdamState(
            no_steps(), jnp.zeros_like(x), squares_like(manifold, x), nu_max, remember(manifold, x)
        )

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByAdamState
    ) -> tuple[Array, ScaleByAdamState]:
        count = optax.safe_increment(state.count)
        mu = blend(manifold, x, u, state.mu, state.point, b1)
        nu = b2 * state.nu + (1 - b2) * factor_squares(manifold, x, u)
        nu_hat = (
            jnp.maximum(state.nu_max, debias(nu, b2, count)) if amsgrad else debias(nu, b2, count)
        )
        heading, scales = (
            manifold.from_frame(x, mu),
            safe_reciprocal(safe_sqrt(nu_hat + eps_root) + eps),
        )
        if nesterov:
            ahead = debias(heading, b1, optax.safe_increment(count))
            heading = b1 * ahead + (1 - b1) * debias(u, b1, count)
        else:
            scales = debias(scales, b1, count)
        state = ScaleByAdamState(count, mu, nu, nu_hat if amsgrad else None, remember(manifold, x))
        return scale_factors(manifold, heading, scales), state

    return leafwise(manifolds, ScaleByAdamState, init, update)


class ScaleByAdamaxState(NamedTuple):
    """The state of `scale_by_adamax`: as `ScaleByAdamState`, with a norm in `nu`."""

    count: PyTree
    mu: PyTree
    nu: PyTree
    point: PyTree


@with_real_numbers
def scale_by_adamax(
    manifolds: Manifolds, *, b1: ArrayLike = 0.9, b2: ArrayLike = 0.999, eps: ArrayLike = 1e-8
) -> Transformation:
    """Gives Adam's m̂ over v, where v ← max(b2 · v, ‖u‖ + eps)."""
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
        mu = blend(manifold, x, u, state.mu, state.point, b1)
        nu = jnp.maximum(b2 * state.nu, safe_sqrt(factor_squares(manifold, x, u)) + eps)
        step = scale_factors(
            manifold, manifold.from_frame(x, mu), debias(safe_reciprocal(nu), b1, count)
        )
        return step, ScaleByAdamaxState(count, mu, nu, remember(manifold, x))

    return leafwise(manifolds, ScaleByAdamaxState, init, update)
