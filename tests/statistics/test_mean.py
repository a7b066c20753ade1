import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import rgeo
from tests.cases import MANIFOLDS, each, normal

BALL = rgeo.PoincareBall()


@each(
    "case",
    {
        name: MANIFOLDS[name]
        for name in ("lorentz", "grassmann", "product", "simplex", "siegel-disk")
    },
    ["simplex"],
)
def test_the_mean_of_two_points_divides_their_geodesic(case):
    m, points = case.manifold, case.point()
    mean = rgeo.frechet_mean(m, points, (1, 3))
    np.testing.assert_allclose(
        m.dist(mean, points), m.dist(*points) * np.array([0.75, 0.25]), rtol=1e-5
    )


def test_widely_spread_hyperbolic_points_and_a_batch_of_weights(x64):
    points = BALL.exp_origin(3 * normal((20, 3), dtype="float64"))
    weights = np.random.default_rng(0).dirichlet(np.ones(20), 2)
    means = rgeo.frechet_mean(BALL, points, weights)
    pull = (weights[..., None] * BALL.log(means[:, None], points)).sum(1)
    assert np.max(BALL.norm(means, pull)) < 1e-9


def test_derivatives_in_points_weights_and_curvature_match_differences(x64):
    def mean(space, weights, c):
        lorentz = rgeo.Lorentz(c)
        return rgeo.frechet_mean(lorentz, lorentz.project(space), weights)

    check_grads(
        jax.jit(mean), (normal((4, 3), dtype="float64"), jnp.arange(1.0, 5), jnp.array(0.7)), 1
    )


def test_a_mean_that_has_not_settled_is_nan():
    assert np.isnan(rgeo.frechet_mean(BALL, normal((5, 2)) / 3, max_steps=1)).all()


@pytest.mark.parametrize(
    ("weights", "message"), [((1, -1), "0 or more"), ((0, 0), "sum"), ((1, 1, 1), r"\(\.\.\., 2\)")]
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        rgeo.frechet_mean(BALL, np.zeros((2, 3)), weights)


@pytest.mark.exhaustive
def test_second_derivatives_are_right():
    def first_entry(angle):  # cos(angle / 2)
        return rgeo.frechet_mean(
            rgeo.Sphere(), jnp.array([[1, 0], [jnp.cos(angle), jnp.sin(angle)]])
        )[0]

    np.testing.assert_allclose(
        jax.jit(jax.grad(jax.grad(first_entry)))(1.0), -np.cos(0.5) / 4, rtol=1e-5
    )


def test_padding_without_weight_need_not_be_a_point():
    np.testing.assert_allclose(
        rgeo.frechet_mean(rgeo.Positive(), (1, 9, 0), (1, 1, 0)), 3, rtol=1e-6
    )
