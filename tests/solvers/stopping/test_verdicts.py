"""Success means a minimum, and a minimum means success."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import rgeo
from rgeo.solvers import Status
from tests.cases import each, normal, usually
from tests.problems import METHODS

NAMED = {name: name for name in METHODS}
USUAL = each("method", NAMED, ["lbfgs"])


@each("method", NAMED, ["lbfgs", "trust_region"])
@usually("float32")
def test_a_decay_whose_parameters_differ_a_millionfold_is_fitted(method, dtype):
    t = np.linspace(0, 5000, 20, dtype=dtype)
    y = 500 * np.exp(-2e-4 * t)
    start = np.array([400, 1e-4], dtype)
    fit = rgeo.minimize(lambda p: jnp.sum((p[0] * jnp.exp(-p[1] * t) - y) ** 2), start, {}, method)
    assert fit.success
    np.testing.assert_allclose(fit.x, [500, 2e-4], 50 * np.finfo(dtype).eps ** 0.8)


def test_derivatives_that_overflow_give_no_success():
    """A quotient's derivative squares the divisor, which float32 cannot hold here.

    A JAX that avoids the square goes on to the exact fit, where all that is left is rounding.
    """
    t = np.linspace(15, 850, 60, dtype="float32")

    def cost(b, xp=jnp):
        curve = xp.polyval(b[:4], t) / (1 + t * xp.polyval(b[4:], t))
        return xp.sum((curve - 20 * t / (100 + t)) ** 2)

    spread = np.exp(np.random.default_rng(0).normal(size=(200, 7)))
    starts = np.float32([2e12, -5e12, -2e11, -1e10, 8e10, 1e13, 1e12] * spread)
    solve = jax.jit(lambda b, used: rgeo.minimize(lambda b: cost(b * used), b, {}, "cg"))
    assert solve(np.full(7, 0.1, "f"), np.float32([0, 0, 1, 0, 0, 0, 1])).success
    found = jax.tree.map(lambda *a: np.stack(a), *(solve(b, np.ones(7, "f")) for b in starts))
    roundings = 1 + 2.0**-23 * np.array(list(itertools.product((1, -1), repeat=7)))
    for end in found.x[found.success]:
        b, ways = np.float64(end), np.eye(7)
        moves = [1 + share * way for way in ways for share in (0.01, -0.01, 0.001, -0.001)]
        blur = max(cost(near, np) for near in b * roundings) - cost(b, np)
        assert min(cost(b * move, np) for move in moves) > (1 - 1e-4) * cost(b, np) - blur


@USUAL
def test_a_parameter_without_a_derivative_stays_where_it_is(method):
    def fun(x):
        free, frozen = x[0], jax.lax.stop_gradient(x[1])
        return (free - frozen) ** 2 + frozen**2

    found = rgeo.minimize(fun, np.float32([1, 3]), {}, method)
    assert found.success and found.x[1] == 3
    np.testing.assert_allclose(found.x[0], 3, rtol=1e-5)


@USUAL
def test_the_edges_of_a_cone_are_no_minima(method):
    def fun(x, which):
        return jnp.where(which, (x - 1) ** 2, -jnp.log(x))

    solve = jax.jit(lambda x, which: rgeo.minimize(fun, x, rgeo.Positive(), method, args=(which,)))
    falling = solve(1.0, False)
    assert falling.status == Status.UNBOUNDED
    np.testing.assert_allclose(falling.grad_norm, 1, rtol=1e-5)
    assert solve(1e-10, True).success
    for tiny in solve(1e-10, True), solve(1e-20, True), solve(1e-30, True):
        assert not tiny.success or abs(tiny.x - 1) < 1e-5

    matrix = rgeo.minimize(lambda x: -jnp.linalg.slogdet(x)[1], np.eye(3), rgeo.SPD(), method)
    assert matrix.status == Status.UNBOUNDED
    np.testing.assert_allclose(matrix.grad_norm, 3**0.5, rtol=1e-4)


@USUAL
def test_a_kink_that_is_no_minimum_is_no_success(method, x64):
    def solve(samples, x, weight):
        def fun(x):
            return -jnp.mean((samples @ x) ** 2) + weight * jnp.abs(x).sum()

        return rgeo.minimize(fun, x / jnp.linalg.norm(x), rgeo.Sphere(), method)

    weights = np.r_[0, np.full(9, 0.5)]  # The first has no kink.
    given = normal((10, 40, 30), 0, "float64"), normal((10, 30), 1, "float64"), weights
    np.testing.assert_array_equal(jax.vmap(solve)(*given).success, weights == 0)


@each("method", NAMED, ["cg"])
def test_every_start_succeeds_on_a_linear_function(method):
    sphere, up = rgeo.Sphere(), np.float32([1, 2, -2]) / 3
    starts = sphere.random(jax.random.key(0), (2000, 3))
    found = jax.vmap(lambda x: rgeo.minimize(lambda x: -x @ up, x, sphere, method))(starts)
    assert found.success.all()
    assert np.abs(found.x - up[None]).max() < 1e-5


@USUAL
@usually("float32")
def test_a_minimum_on_the_edge_of_the_simplex_is_found(method, dtype):
    def solve(v):
        start = jnp.full(20, 1 / 20, dtype)
        # One entry is within 1e-4 of leaving the edge, and gradient descent nears it slowly.
        return rgeo.minimize(lambda x: jnp.sum((x - v) ** 2), start, rgeo.Simplex(), method, 10**5)

    targets = normal((50, 20), 0, dtype.name)
    shifts = (np.cumsum(-np.sort(-targets), 1) - 1) / np.arange(1, 21)
    found = jax.vmap(solve)(targets)
    assert found.success.all()
    nearest = np.maximum(targets - shifts.max(1, keepdims=True), 0)
    np.testing.assert_allclose(found.x, nearest, atol=np.finfo(dtype).eps ** 0.5)


@USUAL
def test_a_corner_of_the_birkhoff_polytope_is_found(method):
    def solve(costs):
        start = jnp.full((4, 4), 1 / 4)
        return rgeo.minimize(lambda x: jnp.sum(costs * x), start, rgeo.Birkhoff(), method, 5000)

    costs = normal((6, 4, 4), 0)
    found = jax.vmap(solve)(costs)
    assert found.success.all()
    corners = [np.eye(4)[scipy.optimize.linear_sum_assignment(each)[1]] for each in costs]
    np.testing.assert_allclose(found.x, corners, atol=1e-3)


@pytest.mark.exhaustive
def test_every_corner_is_reached_and_few_are_taken_for_valleys():
    """Balancing rounds the least entries, and so hides the last of the way from a few solves."""

    def solve(costs):
        start = jnp.full((8, 8), 1 / 8)
        return rgeo.minimize(lambda x: jnp.sum(costs * x), start, rgeo.Birkhoff(), "cg", 5000)

    costs = normal((2000, 8, 8), 0)
    found = jax.lax.map(solve, costs)
    assert found.success.mean() > 0.985
    least = np.array([each[scipy.optimize.linear_sum_assignment(each)].sum() for each in costs])
    np.testing.assert_allclose(found.value, least, rtol=2e-4)


@USUAL
def test_no_constant_or_winding_valley_makes_a_false_success(method):
    costs = [
        lambda x, k: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2,
        lambda x, k: (x[0] + 3 * x[1] - k) ** 2 + (x[0] - x[1]) ** 4,
        lambda x, k: (x[0] - 1) ** 2 + (x[1] ** 2 - 1) ** 2,
        lambda x, k: k * (x[1] - 2 - jnp.sin(8 * x[0])) ** 2 + 0.01 * (x[0] - 2) ** 2,
    ]

    @jax.jit
    def solve(which, start, k, c):
        return rgeo.minimize(lambda x: jax.lax.switch(which, costs, x, k) + c, start, {}, method)

    for which, start, k, end in [(0, (-1.2, 1), 0, 1), (1, (2, 1), 0, 0), (1, (2, 1), 4, 1)]:
        for constant in 0.0, 1e5, 1e12:
            found = solve(which, np.float32(start), float(k), constant)
            assert found.success
            np.testing.assert_allclose(found.x, end, atol=1e-3 if which else 1e-5)
    saddle = solve(2, np.float32([1, 0]), 0.0, 1e9)
    assert saddle.success
    np.testing.assert_allclose(abs(saddle.x), 1, atol=1e-5)
    crawls = method in ("gd", "nesterov")
    assert solve(3, np.float32([1, 1]), 1.0, 0.0).success or crawls
    for k, constant in (1.0, 0.0), (1e6, 0.0), (1e3, 100.0), (1e8, 0.0), (1e4, 1e6):
        found = solve(3, np.float32([1, 1]), k, constant)
        is_known = (method, k) == ("cg", 1e8)  # A valley this stiff can pass for flat in float32.
        assert not found.success or abs(found.x[0] - 2) < 1e-2 or is_known


@each("method", ["least_squares", *METHODS], ["lbfgs"])
def test_every_optimum_on_the_bounds_of_a_spectrum_is_a_success(method):
    bounded, start = rgeo.BoundedSpectrum(0.5, 2.0), np.eye(4, 3, dtype="f")

    def solve(target):
        if method == "least_squares":
            return rgeo.least_squares(lambda x: x - target, start, bounded)
        return rgeo.minimize(lambda x: jnp.sum((x - target) ** 2), start, bounded, method)

    targets = 2 * normal((600, 4, 3))
    left, sizes, right = np.linalg.svd(targets, full_matrices=False)
    found = jax.lax.map(solve, targets)
    assert found.success.all()
    np.testing.assert_allclose(found.x, left * np.clip(sizes, 0.5, 2)[:, None] @ right, atol=1e-3)


@USUAL
def test_a_saddle_and_a_plateau_are_left(method):
    def fun(x, which):
        saddle = x[0] ** 2 + (x[1] ** 2 - 1) ** 2
        return jnp.where(which, saddle, 1 - jnp.exp(-jnp.sum((x - 3) ** 2)))

    solve = jax.jit(lambda x, which: rgeo.minimize(fun, x, {}, method, args=(which,)))
    for which in True, False:
        found = solve(np.float32([1, 0]), which)
        assert found.success
        assert found.value < 1e-6


def test_the_function_is_traced_with_full_precision_unless_it_says_otherwise():
    def precisions(fun):
        text = jax.jit(lambda x: rgeo.minimize(fun, x, {}).x).lower(np.ones((5, 5), "f")).as_text()
        lines = [line for line in text.splitlines() if "dot_general" in line and "5x5" in line]
        return {"HIGHEST" in line for line in lines}

    assert precisions(lambda x: jnp.sum((x @ x) ** 2)) == {True}
    assert False in precisions(lambda x: jnp.sum(jnp.dot(x, x, precision="default") ** 2))


@each("method", {name: name for name in ("cg", "lbfgs", "trust_region")}, ["lbfgs", "trust_region"])
def test_a_preconditioner_spares_most_of_the_work(method, x64):
    curvatures, sphere = np.logspace(0, 6, 200), rgeo.Sphere()

    def solve(power):
        return rgeo.minimize(
            lambda p: jnp.sum(curvatures * p["x"] ** 2),
            {"x": sphere.project(1 / curvatures**0.5), "n": 3},
            {"x": sphere},
            method,
            gtol=1e-6,
            preconditioner=lambda p, u: {"x": u["x"] / curvatures**power, "n": None},
        )

    both = jax.vmap(solve)(np.array([0.0, 1.0]))
    plain, helped = both.evals + both.hessian_evals
    assert both.success[1]
    np.testing.assert_allclose(both.value[1], 1, rtol=1e-10)
    assert helped < plain / 4


@pytest.mark.parametrize(
    ("preconditioner", "message"),
    [(np.eye(2), "must be a function"), (lambda x, u: {"w": u["w"][:1]}, r"'w'.*\(1,\)")],
)
def test_a_bad_preconditioner_is_named(preconditioner, message):
    with pytest.raises(ValueError, match=message):
        rgeo.minimize(lambda p: p["w"][0], {"w": np.ones(2)}, {}, preconditioner=preconditioner)
