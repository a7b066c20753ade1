import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from jax.test_util import check_grads

import rgeo
from tests.cases import normal, same_bits

PLANE = rgeo.Euclidean(ndim=1)
# Four points, their weights, and the median.
BETWEEN = {
    "where a quadrilateral's diagonals cross": ([[0, 0], [4, 0], [3, 3], [0, 4]], [1] * 4, [2, 2]),
    "where a triangle's sides subtend 120 degrees": (
        [[-1, 0], [1, 0], [0, 5], [9, 9]],
        [1, 1, 1, 0],
        [0, 3**-0.5],
    ),
    "just short of a corner": (
        [[-1, 0], [1, 0], [0, 0.58], [9, 9]],
        [1, 1, 1, 0],
        [0, 3**-0.5],
    ),
}
ON_A_POINT = {
    "a corner of over 120 degrees": ([[0, 0.57], [-1, 0], [1, 0], [9, 9]], [1, 1, 1, 0]),
    "a point inside a triangle": ([[0.1, 0.3], [-1, 0], [1, 0], [0, 5]], [1] * 4),
    "a point with most of the weight": ([[0.1, 0.3], [5, 0], [6, 0], [7, 1]], [3.1, 1, 1, 1]),
    "a point given twice": ([[0.1, 0.3], [5, 0], [0.1, 0.3], [7, 4]], [1] * 4),
    "the only point": ([[0.1, 0.3]] * 4, [1] * 4),
}


def median(points, weights):
    return rgeo.geometric_median(PLANE, np.float64(points), np.float64(weights))


@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
def test_closed_forms_at_any_scale(name, scale, x64):
    points, weights, expected = BETWEEN[name]
    np.testing.assert_allclose(
        median(np.multiply(points, scale), weights) / scale, expected, atol=1e-12
    )


@pytest.mark.parametrize("name", ON_A_POINT)
def test_a_median_that_is_one_of_the_points_is_returned_bit_for_bit(name, x64):
    points, weights = ON_A_POINT[name]
    for shift in range(4):
        found = median(np.roll(points, shift, 0), np.roll(weights, shift))
        assert same_bits(found, np.float64(points[0]))


def test_two_fifths_of_the_points_may_go_any_distance(x64):
    bulk, headings = normal((30, 2), 0, "float64"), np.abs(normal((20, 2), 1, "float64"))
    headings /= np.linalg.norm(headings, axis=1, keepdims=True)

    def pull(x):  # From infinitely far, a point pulls with force 1 in its own direction.
        return ((bulk - x) / np.linalg.norm(bulk - x, axis=1)[:, None]).sum(0) + headings.sum(0)

    expected = scipy.optimize.fsolve(pull, bulk.mean(0))
    sets = np.float32([np.vstack([bulk, far * headings]) for far in (1e6, 1e12, 1e30)])
    np.testing.assert_allclose(rgeo.geometric_median(PLANE, sets), [expected] * 3, atol=2e-5)


def test_derivatives_match_differences_between_the_points_and_on_one(x64):
    points = np.stack([normal((4, 2), 0, "float64"), ON_A_POINT["a point inside a triangle"][0]])
    points[0] += BETWEEN["where a quadrilateral's diagonals cross"][0]
    f = jax.jit(lambda points, weights: rgeo.geometric_median(PLANE, points, weights))
    check_grads(f, (points, jnp.array([1.0, 1.1, 0.9, 1.2])), 1)


@pytest.mark.exhaustive  # The mean's test has the curvature, and the one above the median.
def test_derivatives_in_curved_space_and_in_its_curvature_match_differences(x64):
    def f(space, weights, c):
        lorentz = rgeo.Lorentz(c)
        return rgeo.geometric_median(lorentz, lorentz.project(space), weights)

    check_grads(jax.jit(f), (normal((6, 4), 0, "float64"), jnp.arange(5.0, 11), jnp.array(0.7)), 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_point_that_is_not_finite_gives_nan_unless_it_has_no_weight(bad, x64):
    points = [[-1, 0], [1, 0], [0, 5], [bad, 0]]
    assert np.isnan(median(points, [1, 1, 1, 1])).all()
    np.testing.assert_allclose(median(points, [1, 1, 1, 0]), [0, 3**-0.5], atol=1e-12)


def test_a_median_that_has_not_settled_is_nan():
    assert np.isnan(rgeo.geometric_median(PLANE, normal((9, 3)), max_steps=1)).all()


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="0 or more"):
        rgeo.geometric_median(PLANE, np.eye(2), (1, -1))
    with pytest.raises(ValueError, match="max_steps"):
        rgeo.geometric_median(PLANE, np.eye(2), max_steps=0)
    with pytest.raises(NotImplementedError, match="SpecialLinear has no"):
        rgeo.geometric_median(rgeo.SpecialLinear(), [np.eye(2)] * 3)
