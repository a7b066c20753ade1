import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, descend, each, normal, same_bits

SPHERE = rgeo.Sphere()
ANGLES = np.random.default_rng(0).uniform(0, 1, 60)
POINTS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], -1).astype("float32")


def averages(tx, m, points):
    def watch(state, x):
        state = tx.update(0 * x, state, x)[1]
        return state, rgeo.averaged_params(state, x, m)

    return jax.lax.scan(watch, tx.init(points[0]), points)[1]


def angles(points):
    return np.arctan2(points[:, 1], points[:, 0])


def test_the_exponential_average_on_a_circle_is_that_of_the_angles():
    expected = [np.average(ANGLES[:n], weights=0.8 ** np.arange(n)[::-1]) for n in range(1, 61)]
    found = averages(rgeo.exponential_average(0.8, SPHERE), SPHERE, POINTS)
    np.testing.assert_allclose(angles(found), expected, atol=1e-6)


def test_the_window_covers_the_last_full_one_and_the_current_one():
    last, current, expected = [], [], []
    for step, angle in enumerate(ANGLES, 1):
        current.append(angle)
        if len(current) >= 3 and len(current) >= min(8, 0.25 * step):
            last, current = current, []
        expected.append(np.mean(last + current))
    tx = rgeo.window_average(0.25, SPHERE, min_window=3, max_window=8)
    np.testing.assert_allclose(angles(averages(tx, SPHERE, POINTS)), expected, atol=1e-6)


@each("case", MANIFOLDS, ("stiefel", "fixed-rank"))
def test_the_average_stays_on_the_manifold_and_halfway(case):
    m, x = case.manifold, case.point()
    u = case.tangent(x) / 300
    points = jnp.stack([m.retract(x, u), m.retract(x, -u)])
    found = averages(rgeo.window_average(1.0, m), m, points)[-1]
    assert rgeo.residual(found, m) < 1e-6
    assert np.linalg.norm(found - x) < np.linalg.norm(u) / 20


def test_training_goes_on_untouched():
    x, grad, tx = SPHERE.origin((4,)), normal(4), rgeo.adam(0.1, SPHERE)
    watched = optax.chain(
        rgeo.window_average(0.5, SPHERE), tx, rgeo.exponential_average(0.9, SPHERE)
    )
    assert same_bits(*(descend(each, SPHERE, x, lambda x, i: grad, 5) for each in (tx, watched)))


def test_other_leaves_and_dtypes_come_from_the_parameters():
    params, tx = {"w": jnp.ones(2, "bfloat16"), "n": 3}, rgeo.exponential_average(0.5, {})
    state = tx.update({"w": None, "n": None}, tx.init(params), params)[1]
    assert same_bits(rgeo.averaged_params(state, params | {"w": 2 * params["w"]}, {}), params)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rgeo.exponential_average(1.0, {}), "decay"),
        (lambda: rgeo.window_average(-0.1, {}), "average_window"),
        (lambda: rgeo.window_average(0.1, {}, min_window=0), "min_window"),
        (lambda: rgeo.averaged_params(rgeo.adam(0.1, {}).init(1.0), 1.0, {}), "no average"),
        (
            lambda: rgeo.averaged_params([rgeo.window_average(0.1, {}).init(1.0)] * 2, 1.0, {}),
            "two",
        ),
    ],
)
def test_slips_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_each_factor_of_a_product_is_averaged_in_its_own_way():
    m = rgeo.Product((rgeo.Positive(), 1), (rgeo.Stiefel(), (2, 1)))
    found = averages(rgeo.window_average(1.0, m), m, jnp.array([[1.0, 1, 0], [100, 0, 1]]))
    np.testing.assert_allclose(found[-1], [10, 0.5**0.5, 0.5**0.5], rtol=1e-6)
