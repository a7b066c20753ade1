"""Data that are off their manifold give the right answer, an error, or NaN under jit."""

import jax
import numpy as np
import pytest

import rgeo
from tests.cases import each, normal

KEY = jax.random.key(0)
FUNCTIONS = {
    "mean": rgeo.frechet_mean,
    "median": rgeo.geometric_median,
    "geodesic from": lambda m, x: rgeo.geodesic(m, x[2], x[0], 0.3),
    "geodesic to": lambda m, x: rgeo.geodesic(m, x[0], x[2], 0.3),
    "draw": lambda m, x: rgeo.wrapped_normal(KEY, m, x[2], 0.1),
    "pairwise": lambda m, x: rgeo.pairwise_dist(m, x)[2, :2],
    "nearest": lambda m, x: rgeo.nearest(m, x[:1], x, 2)[0],
    "query": lambda m, x: rgeo.nearest(m, x[2], x[:2], 2)[0],
}
LORENTZ = rgeo.Lorentz()
# A manifold, and three arrays of which the last is off it.
STRAYS = {
    "time last": (LORENTZ, [[1, 0, 0], [3, 2, 2], [2, 2, 3]]),
    "outside the ball": (rgeo.PoincareBall(), [[0, 0], [0.5, 0], [2, 0]]),
    "negative": (rgeo.Positive(), [1, 2, -3]),
    "a reflection": (rgeo.SpecialOrthogonal(), [np.eye(2), [[0, -1], [1, 0]], [[0, 1], [1, 0]]]),
    "a long basis": (rgeo.Grassmann(), [[[1], [0]], [[0.6], [0.8]], [[2], [1]]]),
    "low rank": (rgeo.SPD(), [np.eye(2), 2 * np.eye(2), np.ones((2, 2))]),
}


@each("f", FUNCTIONS, FUNCTIONS.keys() - {"median"})  # It shares the mean's check.
@each("case", STRAYS, ["time last"])
def test_a_stray_point_raises_and_is_nan_under_jit(case, f):
    m, x = case[0], np.float32(case[1])
    with pytest.raises(ValueError, match=r"is off .*rgeo\.project"):
        f(m, x)
    assert np.isnan(jax.jit(f)(m, x)).all()


@each("f", FUNCTIONS, ["mean", "pairwise"])
def test_a_point_with_few_digits_stands_for_the_nearest_one(f):
    m, x = rgeo.Grassmann(), np.float32([[[1], [0]], [[0.6], [0.8]], [[0.9], [0.5]]])
    np.testing.assert_allclose(f(m, x), f(m, m.project(x)), atol=1e-6)


def test_covariances_that_lack_rank_are_named_with_the_cure_unless_they_have_no_weight():
    roots = normal((9, 3, 8))
    roots[4, 2] = roots[4, 1]
    covariances = roots @ roots.mT
    with pytest.raises(ValueError, match=r"points\[4\] is off SPD.*shrink it.*rgeo\.project"):
        rgeo.frechet_mean(rgeo.SPD(), covariances)
    assert np.isfinite(rgeo.frechet_mean(rgeo.SPD(), covariances, np.arange(9.0) != 4)).all()


def test_under_jit_a_stray_point_spoils_only_its_own_set():
    x = np.float32([[1, 4], [1, -4]])
    found = jax.jit(rgeo.frechet_mean)(rgeo.Positive(), x)
    np.testing.assert_allclose(found, [2, np.nan], rtol=1e-6)
    found = jax.jit(rgeo.nearest, static_argnums=3)(rgeo.Positive(), x[0, :1], x, 1)[0]
    np.testing.assert_array_equal(found.ravel(), [0, np.nan])


@each(
    "f",
    {
        "wrapped": lambda x: rgeo.distributions.wrapped_normal_log_prob(
            rgeo.Sphere(), (1, 0), 1, x
        ),
        "fisher": lambda x: rgeo.distributions.von_mises_fisher_log_prob((1, 0), 50.0, x),
    },
)
def test_a_density_on_the_sphere_needs_unit_vectors(f):
    x = np.float32([0.6, 0.8])
    with pytest.raises(ValueError, match="x is off Sphere"):
        f(2 * x)
    found = jax.jit(f)(np.stack([x, 1.01 * x, 2 * x]))
    np.testing.assert_allclose(found[1:], [found[0], np.nan], rtol=1e-6)


def test_a_mean_direction_cannot_be_zero():
    with pytest.raises(ValueError, match="no direction"):
        rgeo.distributions.von_mises_fisher(KEY, np.zeros(3), 1.0)
    assert np.isnan(jax.jit(rgeo.distributions.von_mises_fisher)(KEY, np.zeros(3), 1.0)).all()


def test_a_negative_weight_or_concentration_is_nan_under_jit():
    x, weights = np.float32([[[1]], [[4]]]), np.float32([3, -1])
    assert np.isnan(jax.jit(rgeo.frechet_mean)(rgeo.SPD(), x, weights)).all()
    assert np.isnan(jax.jit(rgeo.distributions.von_mises_fisher)(KEY, np.eye(3)[0], -1.0)).all()
