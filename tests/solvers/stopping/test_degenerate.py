"""Flat directions are minima, whatever constant is added. Valleys that only look flat are not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import rgeo
from rgeo.solvers import Status
from tests.cases import each, usually
from tests.problems import METHODS

T = np.linspace(0, 2, 30, dtype="f")
# Residuals of three parameters, of which only two combinations or one matter.
REDUNDANT = {
    "product": lambda x, k: x[0] * x[1] - 600 * k + 0 * T,
    "sum": lambda x, k: (x[0] + x[1]) * T + x[2] - k * T,
    "line": lambda x, k: x[0] * x[1] * T + x[2] - 3 * k * T - 1,
    "noisy line": lambda x, k: x[0] * x[1] * T + x[2] - 3 * k * T + np.sin(40 * T) / 500,
    "decay": lambda x, k: x[0] * jnp.exp(x[1] - x[2] * T) - 2 * jnp.exp(-k * T),
    "sphere": lambda x, k: jnp.sum(x**2) - k + 0 * T,
}


def constants(rng, count):
    """Of both signs and every size, and 0."""
    return np.r_[0, rng.choice([-1, 1], count - 1) * 10 ** rng.uniform(-12, 9, count - 1)]


@each("method", METHODS, ["lbfgs"])
@usually("float32")
def test_a_model_with_redundant_parameters_is_fitted_whatever_the_constant(method, dtype):
    models, rng, count = list(REDUNDANT.values()), np.random.default_rng(0), 60

    def solve(case):
        which, start, k, constant = case

        def cost(x):
            return jnp.sum(jax.lax.switch(which, models, x, k) ** 2)

        found = rgeo.minimize(lambda x: cost(x) + constant, start, {}, method)
        return found, cost(found.x)

    which = np.repeat(np.arange(len(models)), count)
    starts = rng.uniform(0.5, 2, (len(which), 3)) * np.where(which, 1, 20)[:, None]
    given = starts, rng.uniform(0.5, 2, len(which)), constants(rng, len(which))
    found, values = jax.lax.map(solve, (which, *(a.astype(dtype) for a in given)))
    failed = [list(REDUNDANT)[i] for i in which[~found.success]]
    stalls = {"gd": "decay", "trust_region": "sphere"}  # From a start or two.
    assert failed in [[stalls.get(method)] * times for times in range(3)]
    noise = np.linalg.lstsq(np.c_[T, T**0], np.sin(40 * T) / 500)[1][0]
    # These two can stop as soon as the gradient is within its noise, some twenty roundings off.
    slack = 5 if method in ("gd", "nesterov") and dtype == "float32" else 1
    limits = slack * np.array([1e-5, 1e-9, 1e-9, 0, 1e-9, 1e-9]) + 1.001 * noise * np.eye(6)[3]
    assert (values < limits[which]).all()
    # From this start, their first steps overshoot to where only a large factor fits the decay.
    far = {292} if method in ("gd", "cg") else set()
    assert set(np.flatnonzero(np.abs(found.x).max(1) >= 10 * starts.max(1))) <= far


def test_a_constant_does_not_change_the_verdict_on_a_product():
    for constant in 0.0, 1e-6, 1e-3, 0.1, 1.0, 10.0:
        found = rgeo.minimize(lambda x, c: (x[0] * x[1] - 600) ** 2 + c, [10, 50], args=(constant,))
        assert found.success
        np.testing.assert_allclose(np.prod(found.x), 600, rtol=1e-6)


def collinear_fits(method, rows, dtype):
    """The results, and the size of each over that of the least weights with the same fit."""

    def solve(case):
        x, y, c = case
        start = np.zeros(x.shape[1], dtype)
        return rgeo.minimize(
            lambda w: jnp.sum(jax.nn.softplus(x @ w) - y * (x @ w)) + c, start, {}, method
        )

    rng, count = np.random.default_rng(0), 40
    levels = np.eye(4)[rng.integers(4, size=(count, rows))]
    x = np.concatenate([np.ones((count, rows, 1)), levels, rng.normal(size=(count, rows, 2))], 2)
    weights = rng.normal(size=(count, 7, 1)) * 10 ** rng.uniform(-2, -0.3, (count, 1, 1))
    y = rng.random((count, rows)) < scipy.special.expit(x @ weights)[..., 0]
    found = jax.lax.map(solve, tuple(a.astype(dtype) for a in (x, y, constants(rng, count))))
    assert found.success.all()
    ends = np.float64(found.x)
    errors = scipy.special.expit(x @ ends[..., None])[..., 0] - y
    assert np.abs(np.mean(errors[..., None] * x, 1)).max() < (1e-5 if rows == 1000 else 1e-4)
    least = np.linalg.pinv(x) @ (x @ ends[..., None])
    return found, np.abs(ends).max(1) / np.abs(least).max((1, 2))


@each("method", METHODS, ["lbfgs"])
@pytest.mark.parametrize("rows", [1000, pytest.param(8000, marks=pytest.mark.exhaustive)])
@usually("float32")
def test_a_regression_on_collinear_columns_stays_near_its_start(method, rows, dtype):
    # A trust region's step may go to its edge along the flat direction.
    limit = 5 if method == "trust_region" else 3
    np.testing.assert_array_less(collinear_fits(method, rows, dtype)[1], limit)


def test_a_long_sum_is_not_followed_by_slopes_that_are_noise():
    found, sizes = collinear_fits("lbfgs", 8000, "float32")
    assert (found.evals < 100).all()
    assert (sizes < 3).all()


@each("method", METHODS, ["lbfgs", "trust_region"])
def test_an_asymptote_is_no_success(method):
    """Beale's function falls toward 0.452 along a valley that has no end."""
    powers, rng = np.arange(1, 4), np.random.default_rng(0)

    def solve(case):
        def cost(x):
            return jnp.sum((np.float32([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** powers)) ** 2)

        return rgeo.minimize(lambda x: cost(x) + case[1], case[0], {}, method)

    starts, added = rng.uniform(-4.5, 4.5, (1000, 2)), constants(rng, 1000) * (np.arange(1000) % 2)
    found = jax.lax.map(solve, (np.float32(starts), np.float32(added)))
    is_minimum = np.abs(found.x - np.array([[3, 0.5]])).max(1) < 1e-4
    assert 0.3 < is_minimum.mean() < 0.9
    np.testing.assert_array_equal(found.success, is_minimum)


def test_a_start_on_a_flat_valley_of_minima_is_a_success_though_an_entry_is_tiny():
    """A plane's centre may be anywhere in it, and its axes may turn within it."""
    data = 1 + jax.random.normal(jax.random.key(0), (200, 5)) * np.float32([[3, 2, 0.1, 0.1, 0.1]])

    def cost(params):
        centred = data - params["centre"][None]
        return jnp.mean((centred - centred @ params["axes"] @ params["axes"].T) ** 2)

    mean = np.mean(np.float64(data), 0)
    axes = np.linalg.svd(np.float64(data) - mean).Vh[:2].T
    for small in (1e-2, 1e-3, 1e-4):
        centre = mean + axes @ np.linalg.solve(axes[:2], small - mean[:2])
        start = {"axes": np.float32(axes), "centre": np.float32(centre)}
        assert rgeo.minimize(cost, start, {"axes": rgeo.Stiefel()}).success


def test_a_fit_too_ill_conditioned_to_finish_is_no_success():
    """Lanczos's three exponentials, which `least_squares` fits to a sum of squares below 1e-12."""
    t, truth = np.arange(24, dtype="f") / 20, np.float32([0.0951, 0.8607, 1.5576, 1, 3, 5])

    def curve(b):
        return jnp.sum(b[:3, None] * jnp.exp(-b[3:, None] * t[None]), 0)

    y, spread = curve(truth), np.exp(np.random.default_rng(0).normal(0, 0.1, (40, 6)))
    starts = np.float32([0.5, 3.6, 4, 0.7, 4.2, 6.3] * spread)
    found = jax.lax.map(lambda b: rgeo.minimize(lambda b: jnp.sum((curve(b) - y) ** 2), b), starts)
    assert (found.status == Status.STALLED).sum() > 10
    values = found.value[found.success]  # Two equal rates make a local minimum.
    assert ((values < 1e-10) | np.isclose(values, 4.2906e-6, 1e-3, 0)).all()


@each("method", ["least_squares", *METHODS], ["least_squares", "lbfgs"])
def test_a_nan_derivative_ends_a_solve_soon_and_is_named(method):
    """Below a slope of 1, a dose of 0 gives the derivative 0 · ∞."""
    dose = np.float32([0, 0.1, 0.3, 1, 3, 10, 30, 100])

    def residuals(p):
        return p[0] / (1 + (dose / p[1]) ** p[2]) - 5 / (1 + (dose / 2) ** 0.7)

    for start in np.float32([[4, 1, 1], [4, 1, 2], [6, 3, 1.3]]):
        if method == "least_squares":
            found = rgeo.least_squares(residuals, start)
        else:
            found = rgeo.minimize(lambda p: jnp.sum(residuals(p) ** 2), start, {}, method)
        assert (found.status, found.steps < 150) == (Status.NOT_FINITE, True)
        assert "NaN derivative" in found.message
        assert "step_size" not in found.message


def test_a_derivative_that_has_vanished_is_no_success():
    """As when it underflows, the derivative is 0 past some point while the value still falls."""

    def fun(x):
        return jnp.where(x > 2, jax.lax.stop_gradient(jnp.exp(-x)), jnp.exp(-x))

    found = rgeo.minimize(fun, 0.5)
    assert (found.status, found.x > 2) == (Status.STALLED, True)
