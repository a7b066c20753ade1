"""Fitting: minimising a sum of squares."""

from collections.abc import Callable
from typing import Any

from jax.typing import ArrayLike

from rgeo._leaves.membership import check, is_member
from rgeo._leaves.paths import PyTree
from rgeo._leaves.patterns import Manifolds
from rgeo._leaves.space import Space
from rgeo._numerics.sharding import is_split
from rgeo.solvers._coordinates import size_of
from rgeo.solvers._implicit import solve
from rgeo.solvers._levenberg_marquardt import Factorized, MatrixFree
from rgeo.solvers._loop import Loop
from rgeo.solvers._objective import Preconditioner, with_args
from rgeo.solvers._residuals import Residuals
from rgeo.solvers._result import Result

# A Jacobian is factorised if it has few columns, or if it has neither many columns nor entries.
_FEW_COLUMNS, _MANY_COLUMNS, _MANY_ENTRIES = 16, 512, 2**24


def least_squares(
    residuals: Callable[..., PyTree],
    x0: PyTree,
    manifolds: Manifolds,
    *,
    args: tuple[Any, ...] = (),
    loss: str = "linear",
    f_scale: ArrayLike = 1.0,
    max_steps: int = 1000,
    gtol: ArrayLike | None = None,
    has_aux: bool = False,
    history: bool = False,
    progress: int = 0,
    preconditioner: Preconditioner | None = None,
    matrix_free: bool | None = None,
) -> Result:
    """Minimises half the sum of squared residuals over a pytree's manifolds.

    It is the Levenberg-Marquardt method, and finds each parameter's scale by itself. Each call
    compiles. For many fits, call it inside `jax.jit` or `jax.vmap`. The result's `x`, `value` and
    `aux` have derivatives in `args` and in closed-over values, as `minimize`'s do.

    Args:
        residuals: Gives any pytree of real or complex arrays from `(x, *args)`. It must have a
            forward derivative.
        x0: The start: any pytree, on its manifolds.
        manifolds: One manifold, or a dict from path patterns to manifolds. `{}` means none.
        args: Further arguments for `residuals`.
        loss: What each square z is replaced by, to lessen the pull of outliers: "linear" (z),
            "soft_l1" (2√(1 + z) - 2), "huber" (z up to 1, then 2√z - 1), "cauchy" (log(1 + z)) or
            "arctan".
        f_scale: The size of residual at which a robust loss starts to count it as an outlier.
        max_steps: The step limit.
        gtol: The Riemannian gradient norm that counts as converged. `None` asks for a minimum to
            the precision of the dtype.
        has_aux: Whether `residuals` returns a pair of the residuals and anything else.
        history: Whether to record the value and the gradient norm after every step.
        progress: Prints a line to stderr every so many steps; `True` means 10.
        preconditioner: `f(x, u)` gives a tree like the tangent vector `u`: about the inverse of JᵀJ
            on it, where J is the Jacobian. It must be linear, symmetric and positive in `u`.
        matrix_free: Whether to take only products with the Jacobian, and never to store it. By
            default that is so with a preconditioner, with leaves split over explicit mesh axes,
            with over 512 parameters, or with over 16 and a Jacobian of over 2²⁴ entries.

    Returns:
        A `rgeo.solvers.Result`, whose `value` is half the sum of the losses, as SciPy's `cost` is.
        Failure is its `status`, not an exception.

    Raises:
        ValueError: If `x0` is off its manifolds, or a setting or a residual is of the wrong kind.

    Examples:
        >>> t = jnp.linspace(0, 5000, 20)
        >>> y = 500 * jnp.exp(-2e-4 * t)
        >>> start = {"size": 400.0, "rate": 1e-4}
        >>> fit = rgeo.least_squares(lambda p: p["size"] * jnp.exp(-p["rate"] * t) - y, start, {})
        >>> bool(fit.success), round(float(fit.x["size"]), 1)
        (True, 500.0)

    References:
        Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory" (1978). Adachi, Okuno
        and Takeda, "Riemannian Levenberg-Marquardt Method with Global and Local Convergence
        Properties" (2022).
    """
    fun = with_args(residuals, args)
    check(x0, manifolds)
    space = Space(x0, manifolds)
    objective = Residuals(space, fun, loss, f_scale, has_aux, preconditioner)
    if matrix_free is None:
        columns = size_of(space.start)
        matrix_free = (
            preconditioner is not None
            or is_split(*space.start)
            or (
                columns > _FEW_COLUMNS
                and (columns > _MANY_COLUMNS or columns * objective.count() > _MANY_ENTRIES)
            )
        )
    method = MatrixFree() if matrix_free else Factorized()
    loop = Loop(objective, method, max_steps, gtol, None, history, progress)
    return solve(loop, lambda: loop.init(space.start, is_member(x0, manifolds)))
