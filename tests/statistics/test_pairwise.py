import jax
import numpy as np
import pytest

import rgeo
from tests.cases import each, normal

ROWS = rgeo.Euclidean(ndim=1)


def test_close_pairs_stay_accurate_and_batches_broadcast():
    x = 100 + normal((2, 5, 3))
    y = x[0, :4] + np.float32(1e-4)
    expected = np.linalg.norm(np.float64(x[:, :, None]) - y, axis=-1)
    np.testing.assert_allclose(rgeo.pairwise_dist(ROWS, x, y), expected, rtol=1e-6)


def test_a_set_may_lie_along_the_columns():
    found = rgeo.pairwise_dist(rgeo.Sphere(axis=0), np.eye(3, 2), squared=True)
    np.testing.assert_allclose(found, (1 - np.eye(2)) * (np.pi / 2) ** 2, rtol=1e-6)


@each(
    "m",
    {"flat": ROWS, "sphere": rgeo.Sphere(), "ball": rgeo.PoincareBall(), "lorentz": rgeo.Lorentz()},
    ("flat", "lorentz"),
)
def test_memory_does_not_grow_with_the_dimension_even_for_the_gradient(m):
    x = jax.ShapeDtypeStruct((2000, 128), "float32")
    gradient = jax.jit(jax.grad(lambda x: (rgeo.pairwise_dist(m, x) ** 3).sum()))
    assert gradient.lower(x).compile().memory_analysis().temp_size_in_bytes < 6 * 2000**2 * 4


def test_one_point_is_not_a_set():
    with pytest.raises(ValueError, match="batch axis"):
        rgeo.pairwise_dist(ROWS, np.ones(3))
