import jax
import jax.extend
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


def covariances(shape, spread, dtype="float64", seed=0):
    """Their logarithms have eigenvalues of about this size."""
    logs = normal(shape, seed, dtype)
    values, vectors = np.linalg.eigh(logs + logs.conj().mT)
    x = vectors * np.exp(spread * values / np.abs(values).max())[..., None, :] @ vectors.conj().mT
    return (x + x.conj().mT) / 2


def test_the_logarithms_of_covariances_sum_to_zero_at_their_mean(dtype):
    units = np.outer(*[10.0 ** np.arange(-6, 6, 3)] * 2)
    sets = [covariances((7, 4, 4), spread) for spread in (0, 1e-4, 1, 3, 6)]
    sets, weights = np.stack([*sets, sets[2] * units]).astype(dtype), np.arange(7) / 21
    for points, mean in zip(sets, rgeo.frechet_mean(rgeo.SPD(), sets, weights), strict=True):
        whitener = np.linalg.inv(np.linalg.cholesky(np.float64(mean)))
        values, vectors = np.linalg.eigh(whitener @ points @ whitener.T)
        pull = np.einsum("n,nij,nj,nkj->ik", weights, vectors, np.log(values), vectors)
        assert np.abs(pull).max() < np.finfo(dtype).eps * 16 * np.max(values[:, -1] / values[:, 0])


def test_covariances_that_commute_have_their_geometric_mean_however_far_apart():
    x = np.float32([np.diag([1e-12, 1e12]), np.diag([1e12, 1e-8])])
    np.testing.assert_allclose(rgeo.frechet_mean(rgeo.SPD(), x), np.diag([1, 100]), rtol=1e-5)
    assert np.isnan(rgeo.frechet_mean(rgeo.SPD(), x, max_steps=1)).all()


@each(
    "case",
    {"real": ("float64", 1), "complex": ("complex128", 1), "twice": ("float64", 2)},
    ["real"],
)
def test_derivatives_of_a_mean_of_covariances_match_differences(case, x64):
    points = covariances((3, 2, 2), 2, case[0])
    points[0] = np.eye(2)
    mean = jax.jit(lambda x, weights: rgeo.frechet_mean(rgeo.SPD(), x, weights))
    check_grads(mean, (points, jnp.arange(1.0, 4)), case[1], eps=1e-6 if case[1] == 1 else 1e-4)


@each("m", {"affine": rgeo.SPD(), "general": rgeo.Scaled(rgeo.SPD(), 2.0)})
def test_a_mean_compiles_each_factorisation_once(m):
    x = jax.ShapeDtypeStruct((10, 8, 8), "float32")
    program = jax.jit(rgeo.frechet_mean).trace(m, x).jaxpr
    assert count(program.jaxpr, "svd") == 1


def count(jaxpr, name):
    inner = (count(j, name) for e in jaxpr.eqns for j in jax.extend.core.jaxprs_in_params(e.params))
    return sum(inner) + sum(eqn.primitive.name == name for eqn in jaxpr.eqns)
