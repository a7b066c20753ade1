"""Adam's moment estimates."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.arguments import require_decay_rate, require_non_negative
from rgeo._numerics.guards import safe_reciprocal, safe_sqrt
from rgeo._transforms.buffers import bring, no_squares, no_steps, remember
from rgeo._transforms.leafwise import Transformation, leafwise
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


def scale_by_adam(
    manifolds: Manifolds,
    *,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    amsgrad: bool = False,
) -> Transformation:
    """Rescales tangent vectors by Adam's rule.

    With m ← b1 · transport(m) + (1 - b1) · u and v ← b2 · v + (1 - b2) · ‖u‖², the result
    is m̂ / (√v̂ + eps), where a hat marks bias correction and the norm is the Riemannian
    one. AMSGrad uses the largest v̂ so far, as optax does.
    """
    require_decay_rate(b1=b1, b2=b2)
    require_non_negative(eps=eps)

    def init(manifold: Manifold, x: Array) -> ScaleByAdamState:
        nu_max = no_squares(manifold, x) if amsgrad else None
        return ScaleByAdamState(
            no_steps(), jnp.zeros_like(x), no_squares(manifold, x), nu_max, remember(manifold, x)
        )

    def update(
        manifold: Manifold, x: Array, u: Array, state: ScaleByAdamState
    ) -> tuple[Array, ScaleByAdamState]:
        count = optax.safe_increment(state.count)
        mu = b1 * bring(manifold, x, state.mu, state.point) + (1 - b1) * manifold.to_frame(x, u)
        nu = b2 * state.nu + (1 - b2) * manifold.factor_squares(x, u)
        nu_hat = optax.tree.bias_correction(nu, b2, count)
        if amsgrad:
            nu_hat = jnp.maximum(state.nu_max, nu_hat)
        scales = optax.tree.bias_correction(safe_reciprocal(safe_sqrt(nu_hat) + eps), b1, count)
        state = ScaleByAdamState(count, mu, nu, nu_hat if amsgrad else None, remember(manifold, x))
        return manifold.scale_factors(manifold.from_frame(x, mu), scales), state

    return leafwise(manifolds, ScaleByAdamState, init, update)
