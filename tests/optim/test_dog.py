import jax
import jax.numpy as jnp
import numpy as np

import rgeo
from tests.cases import descend, normal


def test_it_finds_a_frame_with_no_rate_at_any_scale_of_the_objective():
    m, pull = rgeo.Stiefel(), normal((6, 3))
    left, _, right = np.linalg.svd(pull, full_matrices=False)

    def run(scale):
        return descend(rgeo.dog(m), m, m.origin((6, 3)), lambda x, i: -scale * pull, 300)[-1]

    for found in jax.vmap(run)(jnp.array([1e-25, 1, 1e25])):
        np.testing.assert_allclose(found, left @ right, atol=1e-5)


def test_padding_adds_no_distance():
    tx, x = rgeo.sparse.rowwise(rgeo.dog({})), jnp.zeros((3, 1))
    moved = jnp.array([[2.0], [0], [100]])
    updates, _ = tx.update(jnp.ones((2, 1)), tx.init(x), moved, indices=np.array([0, 3]))
    np.testing.assert_allclose(updates, [[-2], [0]])
