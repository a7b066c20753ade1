import numpy as np
import pytest

import rgeo


def test_ndim_says_what_a_point_is():
    assert rgeo.Euclidean(ndim=1).dist((0, 0), (3, 4)) == 5
    np.testing.assert_array_equal(rgeo.Euclidean().dist((0, 0), (3, -4)), [3, 4])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_dist_neither_overflows_nor_underflows(size):
    dist = rgeo.Euclidean(ndim=1).dist((0, 0), (3 * size, 4 * size))
    np.testing.assert_allclose(dist, 5 * size, rtol=1e-6)


def test_complex_points_pass_check_manifold():
    rgeo.testing.check_manifold(rgeo.Euclidean(ndim=1), (3,), "complex64")


@pytest.mark.parametrize("ndim", [-1, 1.5])
def test_bad_ndim_is_refused(ndim):
    with pytest.raises(ValueError, match="ndim"):
        rgeo.Euclidean(ndim)
