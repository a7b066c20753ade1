import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import descend

SIMPLEX = rgeo.Simplex()


def test_a_linear_objective_is_minimised_at_a_vertex():
    tx = rgeo.adam(optax.cosine_decay_schedule(0.1, 500), SIMPLEX)
    found = descend(tx, SIMPLEX, SIMPLEX.origin((3,)), lambda x, i: jnp.array([2.0, 1, 3]), 500)
    rgeo.check(found, SIMPLEX)
    np.testing.assert_allclose(found[-1], [0, 1, 0], atol=1e-4)


def test_the_edge_is_off_the_manifold():
    with pytest.raises(ValueError, match="off Simplex"):
        rgeo.check(np.array([1.0, 0]), SIMPLEX)


@pytest.mark.parametrize("manifold", [rgeo.Simplex(), rgeo.Birkhoff()], ids=str)
@pytest.mark.parametrize("length", [0.01, 0.1], ids=["short", "bouncing"])
def test_a_step_is_transported_along_itself_to_the_way_that_it_travels(manifold, length):
    x, u = np.float32([[0.01, 0.99], [0.99, 0.01]]), np.float32(length * (1 - 2 * np.eye(2)))

    @jax.jit
    def signs():
        y, velocity = jax.jvp(lambda u: manifold.retract(x, u), (u,), (u,))
        return jnp.sign(manifold._transport_along(x, u, y, u)), jnp.sign(velocity)

    np.testing.assert_array_equal(*signs())
