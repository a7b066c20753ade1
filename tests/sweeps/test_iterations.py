"""Iterations end at a minimum, whatever the order or the scale of their input."""

import jax
import numpy as np
import optax
from scipy.spatial.transform import Rotation

import rgeo
from tests.cases import MANIFOLDS, each, having, normal

WITH_MEANS = {name: case for name, case in having("log").items() if not case.complex}


@each("case", WITH_MEANS, ["product"])
def test_a_mean_is_a_local_minimum_in_any_order(case):
    assert_is_a_local_minimum(case, rgeo.frechet_mean, case.manifold.squared_dist)


@each("case", WITH_MEANS, ["sphere"])
def test_a_median_is_a_local_minimum_in_any_order(case):
    assert_is_a_local_minimum(case, rgeo.geometric_median, case.manifold.dist)


def assert_is_a_local_minimum(case, centre, cost):
    m, count, rng = case.manifold, 12, np.random.default_rng(0)
    shape = (count, *case.shape[1:])
    points, weights = np.asarray(m.random(jax.random.key(0), shape)), rng.uniform(1, 2, count)
    if isinstance(m, rgeo.Euclidean | rgeo.Positive):  # Their sets lie along the last axis.
        points, shape = points[:, 0], shape[:1]
    orders = np.stack([rng.permutation(count) for _ in range(4)])

    @jax.jit
    def probe():
        means = centre(m, points[orders], weights[orders])
        kicks = m.project_tangent(means[0], normal((50, *shape[1:])) / 100)
        near = m.exp(means[0], kicks * (np.arange(50) > 0).reshape(-1, *[1] * len(shape[1:])))
        return m.dist(means[0], means), cost(near[:, None], points) @ weights

    apart, values = probe()
    assert np.max(apart) < 1e-4
    assert np.all(values[0] <= values * (1 + 1e-6))


def test_turns_about_one_axis_have_the_same_mean_in_any_order():
    degrees = np.array([180, 5, -5, 9, -9, 14, -14, 18, -18, 23, -23])
    turns = Rotation.from_euler("z", degrees[:, None], degrees=True).as_matrix()
    sets = np.float32([np.roll(turns, shift, 0) for shift in range(len(turns))])
    means = rgeo.frechet_mean(MANIFOLDS["rotations"].manifold, sets)
    np.testing.assert_allclose(np.degrees(Rotation.from_matrix(means).magnitude()), 180 / 11, 1e-5)


def test_a_mean_does_not_stay_on_a_saddle_of_symmetric_points():
    angles = 2 * np.pi * np.arange(3) / 3
    equator = np.float32(np.c_[np.cos(angles), np.sin(angles), 0 * angles])
    np.testing.assert_allclose(
        np.abs(rgeo.frechet_mean(rgeo.Sphere(), equator)), [0, 0, 1], atol=1e-5
    )


def test_a_flat_mean_takes_any_scale_and_hides_no_infinity():
    sets = np.float32([[1e20, 3e20, 5e20], [1e-20, 3e-20, 5e-20], [1, np.inf, 5], [7, 7, 7]])
    np.testing.assert_allclose(
        rgeo.frechet_mean(rgeo.Euclidean(), sets), [3e20, 3e-20, np.nan, 7], 1e-6
    )


def test_balancing_converges_however_the_entries_are_scaled(x64):
    m, tiny = rgeo.Birkhoff(), np.array([1e-2, 1e-8, 1e-14])
    found = m.project(np.array([[[1, 1], [size, 1]] for size in tiny]))
    np.testing.assert_allclose(found[:, 0, 1], 1 / (1 + tiny**-0.5), rtol=1e-7)

    logs, scales = 6 * normal((20, 6, 6), 0, "float64"), 30 * normal((2, 20, 6, 1), 1, "float64")
    balanced = m.project(np.exp(logs))
    np.testing.assert_allclose(
        m.project(np.exp(logs + scales[0] + scales[1].mT)), balanced, atol=1e-12
    )
    # It is the input with its rows and columns rescaled, and so has the same cross-ratios.
    change = np.log(balanced) - logs
    np.testing.assert_allclose(np.diff(np.diff(change, axis=1), axis=2), 0, atol=1e-5)
    assert np.max(m.residual(m.project(np.float32(np.exp(logs))))) < 1e-6


def test_balancing_has_the_derivative_of_its_closed_form(x64):
    slope = jax.grad(lambda t: rgeo.Birkhoff().project(jax.numpy.array([[1, 1], [t, 1]]))[0, 1])(
        1e-8
    )
    np.testing.assert_allclose(slope, 0.5e4 / (1 + 1e-4) ** 2, rtol=1e-7)


def test_landing_with_momentum_ignores_a_term_that_is_constant_on_the_manifold():
    rotation, tx = np.linalg.qr(normal((8, 8))).Q, rgeo.landing(0.01, rgeo.Stiefel(), momentum=0.9)
    rotation[:, 0] *= np.linalg.det(rotation)
    pull, x = rotation * np.linspace(1, 3, 8, dtype="float32"), np.eye(8, dtype="float32")

    def step(carry, _):
        updates, state = tx.update(5 * carry[0] - pull, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    np.testing.assert_allclose(
        jax.lax.scan(step, (x, tx.init(x)), length=3000)[0][0], rotation, atol=1e-4
    )
