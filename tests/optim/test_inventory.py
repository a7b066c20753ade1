import jax
import jax.numpy as jnp

import rgeo
from tests.cases import EVERY_OPTIMIZER, each


@each("optimizer", EVERY_OPTIMIZER)
def test_the_list_is_what_init_makes(optimizer):
    params, tx = (
        {"w": jnp.eye(3, 4), "b": jnp.ones(2)},
        optimizer(0.1, {"w": rgeo.Exact(rgeo.Sphere())}),
    )
    made = [(leaf.shape, leaf.dtype, leaf.nbytes) for leaf in jax.tree.leaves(tx.init(params))]
    assert [buffer[1:] for buffer in rgeo.list_buffers(tx, params)] == made
