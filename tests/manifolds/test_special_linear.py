import numpy as np
import pytest
import scipy.linalg

import rgeo
from tests.cases import normal

SL = rgeo.SpecialLinear()


def test_project_rescales_and_mends_a_determinant_that_is_not_positive():
    x = np.float32([[[8, 2], [0, 2]], [[3, 0], [0, -1]], [[1, 2], [2, 4]]])
    y = np.float64(SL.project(x))
    np.testing.assert_allclose(y[:2], [x[0] / 4, np.diag([3, 1]) / 3**0.5], atol=1e-6)
    np.testing.assert_allclose(np.linalg.det(y), 1, atol=1e-3)
    assert np.all(SL.residual(x)[1:] == 1)


def test_a_turn_or_a_stretch_follows_the_matrix_exponential():
    x, a = np.float32([[2, 1, 0], [0, 0.5, 3], [0, 0, 1]]), normal((3, 3)) / 2
    a -= np.trace(a) * np.eye(3, dtype="float32") / 3
    both = np.stack([a - a.T, a + a.T])
    np.testing.assert_allclose(SL.exp(x, x @ both), x @ scipy.linalg.expm(both), atol=1e-5)


@pytest.mark.exhaustive
def test_the_whitening_of_least_variance_is_found(x64):
    root = normal((3, 3), 0, "float64") + 2 * np.eye(3)
    result = rgeo.minimize(lambda x: ((x @ root) ** 2).sum(), np.eye(3), SL, "trust_region")
    assert result.success
    np.testing.assert_allclose(result.value, 3 * abs(np.linalg.det(root)) ** (2 / 3), rtol=1e-10)
