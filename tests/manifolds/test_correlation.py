import numpy as np
import pytest

import rgeo
from tests.cases import normal

CORRELATION = rgeo.Correlation()


def test_project_gives_a_covariances_correlations_whatever_the_units():
    data = normal((3, 20), 0, "float64") * [[1e-8], [1], [1e8]]
    np.testing.assert_allclose(CORRELATION.project(np.cov(data)), np.corrcoef(data), atol=1e-6)


def test_a_singular_matrix_is_refused_and_mended_by_roundings():
    ones = np.ones((3, 3), "float32")
    mended = CORRELATION.project(ones)
    assert CORRELATION.residual(ones) >= 1 and CORRELATION.residual(mended) == 0
    np.testing.assert_allclose(mended, ones, atol=1e-5)


def test_a_covariance_is_refused():
    with pytest.raises(ValueError, match="off Correlation"):
        rgeo.check(2 * np.eye(3), CORRELATION)
