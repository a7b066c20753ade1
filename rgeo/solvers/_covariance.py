"""The uncertainty of a fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._backend import lapack
from rgeo._backend.compiling import Traced, compiled, trace
from rgeo._backend.precision import full_precision
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._leaves.space import Arrays
from rgeo._numerics.guards import length, safe_reciprocal
from rgeo._numerics.linalg import matmul
from rgeo.manifolds._core.manifold import Manifold
from rgeo.solvers import _functions
from rgeo.solvers._coordinates import flatten, per_coordinate, pooled, spanning, to_rows
from rgeo.solvers._domain import Domain, size_of
from rgeo.solvers._problem import checked_space
from rgeo.solvers._residuals import Loss, Residuals
from rgeo.solvers._result import Result

_MOST_PARAMETERS = 8192


def covariance(
    residuals: Callable[..., PyTree],
    fit: Result | PyTree,
    manifolds: Manifolds | None = None,
    *,
    args: tuple[Any, ...] = (),
    loss: str = "linear",
    f_scale: ArrayLike = 1.0,
    has_aux: bool = False,
    absolute_sigma: bool = False,
) -> Array:
    """The covariance of a fit's parameters, s²(JᵀJ)⁻¹, as SciPy's `curve_fit` gives it.

    J is the residuals' Jacobian, and s² is their sum of squares over the degrees of freedom: their
    number less the parameters' dimension. On a curved leaf, the errors lie in the tangent space.
    Bounds are ignored. With a robust loss, J and the residuals are weighted as in the fit.

    Args:
        residuals: The function that was given to `rgeo.least_squares`.
        fit: What that returned, or its `x`.
        manifolds: As for the fit.
        args: As for the fit.
        loss: As for the fit.
        f_scale: As for the fit.
        has_aux: As for the fit.
        absolute_sigma: Whether each residual is already divided by its standard deviation, so that
            s² is 1.

    Returns:
        A matrix of shape `(n, n)` over the entries of the floating-point leaves, in the order of
        `jax.tree.leaves`, with a complex leaf's real parts before its imaginary ones. The roots of
        its diagonal are the standard errors. It is infinite if the data do not determine the
        parameters, and NaN if the fit did not succeed.

    Raises:
        ValueError: If a setting or a residual is of the wrong kind, or there are over 8,192
            parameters.

    Examples:
        >>> def residuals(mean):
        ...     return jnp.array([1.0, 2.0, 6.0]) - mean
        >>> fit = rgeo.least_squares(residuals, 0.0)
        >>> round(float(rgeo.solvers.covariance(residuals, fit)[0, 0]), 3)
        2.333

    References:
        Bates and Watts, "Nonlinear Regression Analysis and Its Applications" (1988).
    """
    _functions.require_tuple(args)
    x, success = (fit.x, fit.success) if isinstance(fit, Result) else (fit, True)
    space = checked_space(x, manifolds)
    if (count := size_of(space.start)) > _MOST_PARAMETERS:
        raise ValueError(
            f"A covariance is a dense matrix, for at most {_MOST_PARAMETERS:,} parameters, but "
            f"there are {count:,}. Pass a function of fewer, with the others held fixed."
        )
    fun = trace(_functions.residuals(space, residuals, args, has_aux), space.start, order=1)
    each = [leaf.manifold for leaf in space.leaves.values()]
    return _covariance(fun, each, space.start, Loss.checked(loss, f_scale), absolute_sigma, success)


@compiled
@full_precision
def _covariance(
    fun: Traced, manifolds: list[Manifold], x: Arrays, loss: Loss, is_absolute: Any, success: Any
) -> Array:
    domain = Domain(manifolds, x)
    linear, axes = Residuals(domain, fun, loss, None).linearized(x), spanning(domain, x)
    columns, eye = jax.vmap(linear.change)(axes), jnp.eye(domain.size, dtype=domain.dtype)
    units = safe_reciprocal(per_coordinate(x, pooled(domain, x, length(columns, (1,))[:, 0])))
    # Coordinates that leave the tangent space get equations of their own, and stand for no change.
    across = eye - to_rows(domain, x, axes)
    scaled = jnp.concatenate([columns * units[:, None], across], 1)
    _, sizes, right = lapack.svd(lapack.triangle(scaled.T))
    changes = matmul(right * units[None] / sizes[:, None], jax.vmap(flatten)(axes))

    freedom = len(linear.residuals) - domain.size + jnp.round(jnp.trace(across))
    spread = length(linear.residuals, (0,))[0] / jnp.sqrt(jnp.maximum(freedom, 1))
    changes *= jnp.where(is_absolute, 1, spread)
    is_known = (sizes[-1] > 8 * domain.epsilon * sizes[0]) & (is_absolute | (freedom > 0))
    found = jnp.where(is_known, matmul(changes.T, changes), jnp.inf)
    return jnp.where(success, found, jnp.nan)
