import jax
import numpy as np
import pytest

import rgeo
from tests.cases import descend, each, normal

STIEFEL = rgeo.Stiefel()


@each("shape", [(8, 3), (-1, 3)], ["(-1, 3)"])
def test_a_kernel_trains_as_the_matrix_that_it_is_viewed_as(shape):
    m, grad = rgeo.Reshaped(STIEFEL, shape), normal((2, 2, 2, 3))
    x = m.random(jax.random.key(0), grad.shape)
    kernel = descend(rgeo.adam(0.1, m), m, x, lambda x, i: grad, 3)
    matrix = descend(
        rgeo.adam(0.1, STIEFEL), STIEFEL, x.reshape(8, 3), lambda x, i: grad.reshape(8, 3), 3
    )
    np.testing.assert_allclose(kernel.reshape(3, 8, 3), matrix, atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 2), (-1, 4)])
def test_a_leaf_of_another_size_is_refused(shape):
    with pytest.raises(ValueError, match=r"'w'.*\(3, 3\)"):
        rgeo.check({"w": np.eye(3)}, rgeo.Reshaped(STIEFEL, shape))


def test_batch_axes_are_not_taken_for_part_of_a_point():
    assert rgeo.Reshaped(rgeo.SPD(), (1, 1)).residual(np.ones((2, 1))).shape == (2,)
    with pytest.raises(ValueError, match="vmap"):
        rgeo.wrapped_normal(
            jax.random.key(0), rgeo.Reshaped(rgeo.Sphere(), -1), (1, 0), 0.1, (3, 2)
        )
