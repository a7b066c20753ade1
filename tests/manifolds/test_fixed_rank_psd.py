import numpy as np
import pytest

import rgeo
from tests.cases import normal

PSD = rgeo.FixedRankPSD()


def test_dist_is_the_bures_wasserstein_distance_whichever_factor_is_given(x64):
    x, y = normal((2, 5, 2), 0, "complex128")
    a, b = x @ x.conj().T, y @ y.conj().T
    fidelity = np.sqrt(np.sort(np.linalg.eigvals(a @ b).real)[-2:]).sum()
    turned = y @ np.linalg.qr(normal((2, 2), 1, "complex128")).Q
    expected = np.trace(a + b).real - 2 * fidelity
    np.testing.assert_allclose(PSD.squared_dist(x, np.stack([y, turned])), expected, rtol=1e-12)


def test_project_mends_dependent_columns_and_keeps_the_matrix():
    x = np.float32([[1, 2], [2, 4], [3, 6]])
    y = np.asarray(PSD.project(x))
    assert PSD.residual(x) == 1 and PSD.residual(y) == 0
    np.testing.assert_allclose(y @ y.T, x @ x.T, rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("values", [[3, 2, 1, -1], [3, -1, -1, -2]], ids=["full", "lower rank"])
def test_the_nearest_matrix_keeps_the_largest_positive_eigenvalues(values, x64):
    q = np.linalg.qr(normal((4, 4), 0, "float64")).Q
    a, start = q * values @ q.T, normal((4, 2), 1, "float64")
    x = rgeo.minimize(lambda x: ((x @ x.T - a) ** 2).sum(), start, PSD).x
    np.testing.assert_allclose(x @ x.T, q[:, :2] * np.maximum(values[:2], 0) @ q[:, :2].T, 0, 1e-6)


def test_a_wide_factor_is_refused():
    with pytest.raises(ValueError, match=r"'w'.*\(2, 3\).*Transpose"):
        rgeo.check({"w": np.eye(2, 3)}, PSD)
