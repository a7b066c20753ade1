import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import rgeo
from tests.cases import normal

ROWS = rgeo.Euclidean(ndim=1)


def test_it_agrees_with_a_sort_across_blocks_with_close_equal_and_missing_points():
    points = 50 + normal((5003, 4))
    points[4000:4300], points[7] = points[:300], np.nan
    queries = np.stack([points[100:400] + np.float32(1e-4), normal((300, 4), 1)])
    distances, indices = rgeo.nearest(ROWS, queries, points, 3)
    expected = np.stack([cdist(block, points) for block in np.float64(queries)])
    np.testing.assert_allclose(distances, np.sort(expected)[..., :3], rtol=2e-6)
    np.testing.assert_allclose(np.take_along_axis(expected, indices, -1), distances, rtol=2e-6)
    np.testing.assert_array_equal(indices[0, :200, :2], np.arange(100, 300)[:, None] + [[0, 4000]])


def test_distances_have_gradients_and_sets_may_lie_along_columns():
    points = np.float32([[1, 0, -1], [0, 1, 0]])

    def angle(t):
        query = jax.numpy.array([[jax.numpy.cos(t)], [jax.numpy.sin(t)]])
        return rgeo.nearest(rgeo.Sphere(axis=0), query, points, 2)[0][0]

    np.testing.assert_allclose(
        jax.jvp(angle, (0.5,), (1.0,)), [[0.5, np.pi / 2 - 0.5], [1, -1]], 1e-6
    )


def test_a_million_points_need_no_copy_and_no_array_of_all_pairs():
    queries, points = (jax.ShapeDtypeStruct((n, 32), "float32") for n in (1000, 10**6))
    search = jax.jit(lambda *sets: rgeo.nearest(rgeo.PoincareBall(), *sets, 10))
    assert search.lower(queries, points).compile().memory_analysis().temp_size_in_bytes < 1e8


@pytest.mark.parametrize(
    ("k", "message"), [(0, "1 or more"), (3, "only 2 points"), (1.5, "integer")]
)
def test_a_bad_k_is_refused(k, message):
    with pytest.raises(ValueError, match=message):
        rgeo.nearest(ROWS, np.eye(2), np.eye(2), k)


def test_one_query_needs_no_batch_axis():
    distances, indices = rgeo.nearest(ROWS, (0, 1), [[4, 4], [0, 0], [0, 3]], 2)
    assert (distances.tolist(), indices.tolist()) == ([1, 2], [1, 2])
    columns = np.float32([[1, 0, -1], [0, 1, 0]])
    assert rgeo.nearest(rgeo.Sphere(axis=0), (0.6, 0.8), columns, 2)[1].tolist() == [1, 0]


def test_on_a_sphere_the_nearest_direction_is_found_whatever_its_length():
    dists, indices = rgeo.nearest(rgeo.Sphere(), [[1, 0]], [[10, 0], [0.6, 0.8]], 1)
    assert (dists.tolist(), indices.tolist()) == ([[0]], [[0]])
