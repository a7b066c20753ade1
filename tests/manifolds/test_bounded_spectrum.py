import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import rgeo
from tests.cases import each, normal, same_bits, usually
from tests.problems import METHODS

BOUNDED = rgeo.BoundedSpectrum(0.5, 2.0)


def with_sizes(*sizes):
    left, _, right = np.linalg.svd(normal((4, 3), 0, "float64"), full_matrices=False)
    return left * sizes @ right


def test_project_clips_the_singular_values_and_leaves_a_point_alone():
    x = np.float32([with_sizes(5, 1, 0.1), with_sizes(1.9, 1, 0.6)])
    y = BOUNDED.project(x)
    np.testing.assert_allclose(y[0], with_sizes(2, 1, 0.5), atol=2e-6)
    assert same_bits(y[1], x[1])


def test_project_has_its_derivative_at_repeated_singular_values(x64):
    x = np.stack([with_sizes(5, 1, 0.1), with_sizes(3, 3, 1), with_sizes(1, 1, 0.2)])
    check_grads(jax.jit(BOUNDED.project), (x,), 1)


@pytest.mark.exhaustive  # test_verdicts.py does this for 600 targets in float32.
@each("method", METHODS)
def test_a_solver_stops_at_an_optimum_on_both_bounds(method, x64):
    target = with_sizes(5, 1, 0.1)
    result = rgeo.minimize(lambda x: ((x - target) ** 2).sum(), np.eye(4, 3), BOUNDED, method)
    assert result.success
    np.testing.assert_allclose(result.x, with_sizes(2, 1, 0.5), atol=1e-6)


@each("method", ["lbfgs", "least_squares"], ["least_squares"])
@usually("float32")
def test_an_optimum_a_few_roundings_inside_its_bounds_is_a_success(method, dtype):
    target, eps = with_sizes(5, 1, 0.1).astype(dtype), np.finfo(dtype).eps

    @jax.jit
    def solve(start):
        if method == "least_squares":
            return rgeo.least_squares(lambda x: x - target, start, BOUNDED)
        return rgeo.minimize(lambda x: ((x - target) ** 2).sum(), start, BOUNDED, method)

    for gap in eps * np.arange(24, 240, 6):
        for start in with_sizes(2 - gap, 1, 0.5), with_sizes(2, 1, 0.5 + gap):
            result = solve(start.astype(dtype))
            assert result.success
            np.testing.assert_allclose(result.x, with_sizes(2, 1, 0.5), atol=8 * eps**0.5)


def test_bounds_hold_a_solver_back_alike_in_a_leaf_and_in_a_product(x64):
    target, start = with_sizes(5, 1, 0.1), (np.eye(4, 3), np.zeros(2))
    product = rgeo.Product((BOUNDED, (4, 3)), (rgeo.Euclidean(1), 2))

    def cost(parts):
        return (np.arange(1, 13).reshape(4, 3) * (parts[0] - target) ** 2).sum() + parts[
            1
        ].sum() ** 2

    options = {"method": "nesterov", "max_steps": 6, "gtol": 0.0}
    apart = rgeo.minimize(cost, start, {"0": BOUNDED}, **options)
    packed = rgeo.minimize(
        lambda x: cost(product.unpack(x)), product.pack(*start), product, **options
    )
    np.testing.assert_allclose(packed.x, product.pack(*apart.x), atol=1e-10)


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [(-1, 1, "low"), (2, 1, "above low"), (1, 1, "Stiefel"), (0, np.inf, "high")],
)
def test_bad_bounds_are_refused(low, high, message):
    with pytest.raises(ValueError, match=message):
        rgeo.BoundedSpectrum(low, high)
