"""`bounds=`, against SciPy's bounded least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import rgeo
from rgeo.solvers import ProximalGradient
from tests.cases import each, normal
from tests.problems import METHODS

SOLVERS = [*METHODS, "cma_es", "dense", "matrix_free"]


@each("method", SOLVERS, ["lbfgs", "dense"])
def test_a_bounded_fit_equals_scipys_and_is_never_evaluated_outside(method, x64):
    a, b = normal((12, 6), 0, "float64") @ (np.eye(6) + 0.7), 3 * normal(12, 1, "float64")
    low, high = np.r_[0, 0, -np.inf, -0.125, 0.5, 0], np.r_[1, np.inf, 0.125, 0.125, 0.5, 9]
    seen = []

    def residuals(x):
        jax.debug.callback(seen.append, x)
        return a @ x - b

    if method in ("dense", "matrix_free"):
        found = rgeo.least_squares(
            residuals, np.ones(6), bounds=(low, high), matrix_free=method != "dense"
        )
    else:
        found = rgeo.minimize(
            lambda x: jnp.sum(residuals(x) ** 2), np.ones(6), {}, method, 3000, bounds=(low, high)
        )
    peer = scipy.optimize.lsq_linear(a, b, (low, high + 1e-15), "bvls", tol=1e-14).x
    assert found.success
    np.testing.assert_allclose(found.x, peer, atol=1e-6 if method == "cma_es" else 1e-12)
    jax.effects_barrier()
    assert ((low <= np.array(seen)) & (np.array(seen) <= high)).all()
    assert (np.isclose(peer, low) | np.isclose(peer, high)).sum() > 2


def test_bounds_of_a_tree_and_their_derivatives():
    def solve(cap):
        def fun(p):
            return (
                jnp.sum((p["a"] - 3) ** 2) + (p["b"] - p["a"][0] ** 2) ** 2 + p["turn"][1] + p["c"]
            )

        start = {"a": np.zeros(2), "b": 0.0, "c": 1.0, "turn": np.r_[1.0, 0]}
        bounds = {"c": -2}, {"a": [cap, np.inf], "turn": None}
        found = rgeo.minimize(fun, start, {"turn": rgeo.Sphere()}, bounds=bounds)
        return jnp.stack([*found.x["a"], found.x["b"], found.x["c"], found.value])

    found, change = jax.jvp(solve, (2.0,), (1.0,))
    np.testing.assert_allclose(found, [2, 3, 4, -2, -2], rtol=1e-6)
    np.testing.assert_allclose(change, [1, 0, 4, 0, -2], atol=1e-5)


FORMS = {
    "a list of pairs": ([(0, 5), (4, 10)], [3, 4]),
    "equal pairs": (((0, 2), (0, 2)), [2, 2]),
    "pairs with None": (((4, None), (None, 2)), [4, 2]),
    "pairs that are no low and high": (((4, 5), (1, 2)), [4, 2]),
    "three pairs": (np.array([(0, 1), (4, 5), (0, 9)]), [1, 4, 3]),
    "low and high that are no pairs": (((0, 0), (2, 5)), [2, 3]),
    "low and high as arrays": ((np.array([0, 5]), np.array([1, 10])), [1, 5]),
    "Bounds": (scipy.optimize.Bounds([0, 5], [1, 10]), [1, 5]),
    "Bounds of numbers": (scipy.optimize.Bounds(4, 9), [4, 4]),
}


@each("form", FORMS)
@each(
    "tree", {"array": np.array, "list": list, "dict": lambda x: {"a": x[0], "b": x[1:]}}, ["dict"]
)
def test_scipys_forms_are_read_on_any_flat_tree(form, tree):
    def fun(x):
        return jnp.sum((jnp.hstack(jax.tree.leaves(x)) - 3) ** 2)

    (bounds, end), start = form, tree(np.ones(len(form[1]), "f"))
    if isinstance(bounds[0] if isinstance(bounds, tuple) else None, np.ndarray | tuple):
        start = np.ones(len(end), "f")  # A side must be like the tree.
    found = rgeo.minimize(fun, start, gtol=1e-5, bounds=bounds)
    np.testing.assert_allclose(np.hstack(jax.tree.leaves(found.x)), end, rtol=1e-5)


@pytest.mark.parametrize(
    ("start", "bounds"),
    [
        (np.ones(2), ((0, 5), (1, 10))),
        ((1.0, 1.0), [[0, 5], [1, 10]]),
        (np.ones(2), ((0, None), (1, None))),
        ({"top": 1.0, "half": 1.0}, scipy.optimize.Bounds([0, 1], [5, 10])),
    ],
)
def test_bounds_with_two_readings_are_refused(start, bounds):
    with pytest.raises(ValueError, match="ambiguous"):
        rgeo.minimize(lambda x: jax.tree.leaves(x)[0].sum(), start, bounds=bounds)


def test_a_lasso_may_be_non_negative():
    target = np.float32([3, -3, 0.5])
    found = rgeo.minimize(
        lambda x: jnp.sum((x - target) ** 2) / 2, target, {}, ProximalGradient(1.0), bounds=(0, 1.5)
    )
    assert found.success
    assert found.x.tolist() == [1.5, 0, 0]


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ([(0, 1), (0, 2)], r"Write bounds=\(low, high\)"),
        (({"w": (0, None)}, None), "'w' is no array of numbers"),
        ((1, 0), "'w' has the lower bound 1.0 and the upper bound 0.0"),
        (({"w": np.zeros(3)}, 1), r"'w' has shape \(2,\).*\(3,\)"),
        (({"v": 0}, 1), "bound for 'v', but no such parameter"),
        (({"turn": 0}, 1), "'turn' has a bound.*Sphere"),
    ],
)
def test_slips_are_named(bounds, message):
    start = {"w": np.ones(2), "turn": np.r_[1.0, 0]}
    with pytest.raises(ValueError, match=message):
        rgeo.minimize(lambda p: p["w"].sum(), start, {"turn": rgeo.Sphere()}, bounds=bounds)
