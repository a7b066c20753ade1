"""Stopping, counting and reporting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.solvers import LBFGS, ConjugateGradient, Solver, Status, TrustRegion
from tests.cases import each, same_bits
from tests.problems import METHODS, eigenvector, matrix

SPHERE = rgeo.Sphere()


def pitfalls(x, which):
    """Several awkward functions as one, so that each method is compiled once."""
    (x,) = x
    return jax.lax.switch(
        which,
        [
            lambda: x - jnp.log(x) / 100,  # NaN just past the minimum.
            lambda: jnp.exp(x) - x,  # The first gradient is 1e21 times those near the end.
            lambda: (x - 3e5) ** 2,  # Far away.
            lambda: x**2 - 2 * x + 1,  # The value is all rounding near the minimum.
            lambda: jnp.where(x > 0, x, jnp.nan),  # Falls until it is NaN.
            lambda: jnp.sqrt(x),  # NaN at the start.
            lambda: -x,  # Falls for ever.
            lambda: 2 * jax.lax.stop_gradient(x**2) - x**2,  # The gradient has the wrong sign.
        ],
    )


@each("method", METHODS, ["lbfgs", "trust_region"])
def test_pitfalls_end_at_the_minimum_or_in_a_failure(method):
    solve = jax.jit(lambda x, i: rgeo.minimize(pitfalls, x[None], {}, method, args=(i,)))
    for which, (start, minimum) in enumerate([(0.9, 0.01), (50, 0), (0, 3e5), (7.7, 1)]):
        result = solve(np.float32(start), which)
        assert result.success, which
        np.testing.assert_allclose(result.x, minimum, rtol=1e-5, atol=1e-5)

    edge, nan, slope, wrong = (solve(np.float32(x), i) for i, x in enumerate([3, -1, 0, 2], 4))
    assert edge.status == Status.LINE_SEARCH_FAILED
    assert 0 < edge.value == edge.x[0] < 1e-3
    assert (nan.status, nan.steps) == (Status.NOT_FINITE, 0)
    assert not slope.success
    assert np.isfinite(slope.value)
    assert (wrong.status, wrong.x[0]) == (Status.LINE_SEARCH_FAILED, 2)


def test_a_gradient_that_is_mostly_rounding_still_ends_in_success():
    shifted = np.float32(matrix() + 1000 * np.eye(8))
    result = rgeo.minimize(lambda x: -x @ shifted @ x, eigenvector().x0, SPHERE)
    assert result.success
    assert abs(result.x @ np.linalg.eigh(matrix())[1][:, -1]) > 1 - 1e-6


def test_a_diverging_fixed_step_gives_the_best_finite_point():
    def fun(x):
        return x[0] ** 2 + 100 * x[1] ** 2, x

    x0 = jnp.array([1.0, 1e-6])
    result = rgeo.minimize(fun, x0, {}, "gd", step_size=0.1, has_aux=True, history=True)
    assert result.status == Status.NOT_FINITE
    assert result.value == np.nanmin(result.history.value) < 1
    assert same_bits(result.aux, result.x)
    np.testing.assert_allclose(fun(result.x)[0], result.value, rtol=1e-6)


@each("method", METHODS, ["lbfgs", "trust_region"])
def test_counts_history_and_progress_are_truthful(method, capsys):
    calls = []

    def fun(x, a):
        jax.debug.callback(lambda: calls.append(1))
        return -x @ a @ x

    options = {"args": (matrix(),), "history": True, "progress": 2}
    result = rgeo.minimize(fun, eigenvector().x0, SPHERE, method, max_steps=3, **options)
    jax.block_until_ready(result), jax.effects_barrier()
    assert (result.status, result.steps, result.evals) == (Status.STEP_LIMIT, 3, len(calls))
    np.testing.assert_allclose(
        result.history.value[0], eigenvector().fun(eigenvector().x0), rtol=1e-5
    )
    assert (result.history.value[3], result.history.grad_norm[3]) == (
        result.value,
        result.grad_norm,
    )
    lines = capsys.readouterr().err.splitlines()
    assert sorted(line.split(":")[0] for line in lines) == ["step 0", "step 2", "step 3"]
    assert "step limit" in str(result)
    assert f"evals         {len(calls)}" in str(result)


@each("method", ["lbfgs", "trust_region"], ["trust_region"])
def test_a_given_gradient_is_used(method, x64):
    def fun(x, a):
        return jax.lax.stop_gradient(-x @ a @ x)

    result = rgeo.minimize(
        fun, eigenvector().x0, SPHERE, method, args=(matrix(),), grad=lambda x, a: -2 * a @ x
    )
    np.testing.assert_allclose(result.value, -8, rtol=1e-12)


def test_stepping_by_hand_and_vmap_equal_the_whole_solve(x64):
    whole = rgeo.minimize(*eigenvector()[:3], gtol=1e-6)
    solver = Solver(*eigenvector()[:3], gtol=1e-6)
    state, step = solver.init(), jax.jit(solver.step)
    assert solver.result(state).status == Status.RUNNING
    for _ in range(whole.steps + 3):
        state = step(state)
    starts = np.stack([eigenvector().x0, np.eye(8)[0], 2 * eigenvector().x0])
    batch = jax.vmap(lambda x: rgeo.minimize(eigenvector().fun, x, SPHERE, gtol=1e-6))(starts)
    for found in (solver.result(state), jax.tree.map(lambda leaf: leaf[0], batch)):
        assert (found.steps, found.evals) == (whole.steps, whole.evals)
        np.testing.assert_allclose(found.x, whole.x, atol=1e-12)
    assert batch.status[2] == Status.OFF_MANIFOLD
    assert "2 × converged; 1 × the start is off" in str(batch)


def test_leaves_keep_their_dtypes_and_others_are_left_alone(x64):
    x0 = {"half": jnp.zeros(2, jnp.bfloat16), "single": np.float32(0), "double": 0.0, "f": jnp.sum}
    result = rgeo.minimize(
        lambda p: p["f"]((p["half"] - 1) ** 2) + (p["single"] - 2) ** 2 + (p["double"] - 3) ** 4,
        x0,
        {},
    )
    assert result.success
    assert result.x.pop("f") is jnp.sum
    assert [leaf.dtype.name for leaf in jax.tree.leaves(result.x)] == [
        "float64",
        "bfloat16",
        "float32",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bfgs"}, "'gd', 'nesterov', 'cg', 'lbfgs', 'trust_region'.*'bfgs'"),
        ({"max_steps": 1.5}, "max_steps"),
        ({"gtol": -1}, "gtol"),
        ({"step_size": 0}, "step_size"),
        ({"args": matrix()}, "tuple"),
        ({"x0": {"w": np.ones(8)}}, r"'w'.*rgeo\.project"),
        ({"x0": {"w": 1}, "manifolds": {}}, "floating-point"),
        ({"fun": lambda p: p["w"]}, r"one real number.*\(8,\)"),
        ({"fun": lambda p: (1.0, p)}, "has_aux"),
        ({"grad": lambda p: {"w": jnp.ones(3)}}, r"'w'.*\(3,\)"),
    ],
)
def test_slips_are_named(options, message):
    usual = {"fun": lambda p: p["w"][0], "x0": {"w": eigenvector().x0}, "manifolds": SPHERE}
    with pytest.raises(ValueError, match=message):
        rgeo.minimize(**usual | options)


@pytest.mark.parametrize(
    ("method", "value"), [(LBFGS, 0), (TrustRegion, 0), (ConjugateGradient, "x")]
)
def test_bad_settings_are_refused(method, value):
    with pytest.raises(ValueError, match=f"but it is {value!r}"):
        method(value)


@each("method", ["lbfgs", "trust_region"], ["lbfgs"])
def test_a_steep_or_tiny_coordinate_makes_no_false_success(method):
    @jax.jit
    def solve(features, targets, start):
        return rgeo.minimize(lambda p: jnp.mean((features @ p - targets) ** 2), start, {}, method)

    years = np.linspace(2000, 2020, 50)
    fit = solve(np.c_[years, np.ones(50)], 3 * (years - 2010) + 5, np.zeros(2))
    assert fit.success
    assert fit.value < 1e-3
    tiny = solve(1e7 * np.eye(50, 2), 5 * np.ones(50), np.full(2, 1e-7))
    np.testing.assert_allclose(tiny.x, 5e-7, rtol=1e-4)
