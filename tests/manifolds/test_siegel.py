import jax
import numpy as np
import pytest

import rgeo


def test_the_smallest_disk_is_the_poincare_disk():
    found = rgeo.SiegelDisk().dist([[0.3 + 0.1j]], [[-0.2 + 0.7j]])
    np.testing.assert_allclose(found, rgeo.PoincareBall().dist((0.3, 0.1), (-0.2, 0.7)), rtol=1e-6)


@pytest.mark.parametrize("m", [rgeo.SiegelDisk(), rgeo.SiegelUpperHalf()])
def test_real_leaves_and_points_outside_are_refused(m):
    with pytest.raises(ValueError, match="complex64"):
        rgeo.check(np.zeros((2, 2)), m)
    with pytest.raises(ValueError, match="off Siegel"):
        rgeo.check(-1.5j * np.eye(2), m)


def test_a_step_that_is_long_only_in_sum_is_not_cut():
    x = 1j * np.eye(16, dtype="complex64")
    np.testing.assert_allclose(rgeo.SiegelUpperHalf().exp(x, 4 * x), np.exp(4) * x, rtol=2e-5)


def test_second_derivatives_are_right_at_repeated_singular_values(x64):
    m, x = rgeo.SiegelUpperHalf(), 1j * np.eye(2)
    u, step = np.array([[0.3 + 1j, 1], [1, -0.5j]]), 1e-5
    gradient = jax.grad(lambda y: m.squared_dist(x, y))
    both = jax.jit(lambda y: jax.jvp(gradient, (y,), (u,)))
    difference = (both(3 * x + step * u)[0] - both(3 * x - step * u)[0]) / (2 * step)
    np.testing.assert_allclose(both(3 * x)[1], difference, atol=1e-8)
