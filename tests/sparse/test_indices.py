import jax
import numpy as np
import pytest

import rgeo
from tests.cases import normal


@pytest.mark.parametrize("num_rows", [10, 100_000])
def test_coalesce_sums_repeats_and_drops_padding(num_rows):
    ids, grads = (
        np.array([[7, -1, 2, 7], [num_rows - 1, 7, num_rows, num_rows + 5]]),
        normal((2, 4, 3)),
    )
    grads[(ids < 0) | (ids > num_rows)] = 0
    indices, sums = jax.jit(rgeo.sparse.coalesce, static_argnums=2)(ids, grads, num_rows)
    assert indices.tolist() == [2, 7, num_rows - 1] + [num_rows] * 5
    np.testing.assert_allclose(
        sums[:3], [grads[ids == i].sum(0) for i in indices[:3].tolist()], rtol=1e-6
    )
    np.testing.assert_array_equal(sums[3:], 0)


@pytest.mark.parametrize("stray", [-1, 11])
@pytest.mark.parametrize("coalesces", [True, False])
def test_a_traced_index_outside_the_table_does_not_lose_its_gradient_in_silence(stray, coalesces):
    sphere, grads = rgeo.Sphere(), normal((2, 3))
    table, tx = sphere.origin((10, 3)), rgeo.sparse.rowwise(rgeo.adam(0.1, sphere))

    @jax.jit
    def step(ids):
        ids, rows = rgeo.sparse.coalesce(ids, grads, 10) if coalesces else (ids, grads)
        updates = tx.update(rows, tx.init(table), table, indices=ids)[0]
        return rgeo.sparse.apply_updates(table, updates, sphere, indices=ids)

    assert np.isnan(step(np.array([stray, 4]))).any(1).tolist() == [False] * 9 + [True]


def test_narrow_and_empty_ids_work():
    assert rgeo.sparse.coalesce(np.uint8([255]), [1.0], 1000)[0].tolist() == [255]
    assert rgeo.sparse.coalesce([], np.zeros((0, 2)), 5)[1].shape == (0, 2)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([-1], "from 0 to 9, but one is -1"),
        ([11], "is 11"),
        ([2**32], "from 0"),
        ([1.0], "integers"),
        ([1, 2], "one row for each"),
    ],
)
def test_concrete_slips_are_refused(ids, message):
    with pytest.raises(ValueError, match=message):
        rgeo.sparse.coalesce(ids, np.ones((1, 2)), 10)
