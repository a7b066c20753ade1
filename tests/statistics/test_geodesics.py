import jax
import numpy as np
import pytest

import rgeo
from tests.cases import MANIFOLDS, each, normal


def test_a_geodesic_has_constant_speed_and_runs_on():
    t = np.array([0, 0.25, 1, 2])
    expected = np.stack([np.cos(t * np.pi / 2), np.sin(t * np.pi / 2)], -1)
    np.testing.assert_allclose(rgeo.geodesic(rgeo.Sphere(), (1, 0), (0, 1), t), expected, atol=1e-6)


@each("case", MANIFOLDS, ["canonical"])  # check_manifold tests the others, with fewer draws.
def test_random_tangents_are_standard_normal_in_the_metric(case):
    m, x, count = case.manifold, case.point(), 2000
    v, keys = case.tangent(x), jax.random.split(jax.random.key(1), count)
    along = jax.jit(jax.vmap(lambda key: m.inner(x, m.random_tangent(key, x), v) / m.norm(x, v)))(
        keys
    )
    np.testing.assert_allclose(np.mean(along**2, 0), 1, atol=4 * np.sqrt(2 / count))


def test_a_wrapped_normal_has_chi_squared_distances_and_a_derivative_in_its_scale():
    ball, mean = rgeo.PoincareBall(), normal(3) / 2

    def spread(scale):
        draws = rgeo.wrapped_normal(jax.random.key(0), ball, mean, scale, (4000, 3))
        return ball.squared_dist(mean, draws).mean()

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(spread))(0.5), (3 / 4, 3), rtol=0.05)
    with pytest.raises(ValueError, match="scale"):
        spread(-1.0)
