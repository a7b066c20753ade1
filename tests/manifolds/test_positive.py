import jax.numpy as jnp
import numpy as np
import optax

import rgeo

POSITIVE = rgeo.Positive()


def test_an_additive_update_that_shrinks_a_value_a_lot_keeps_it_positive():
    x, tx = jnp.array([1.0, 3e-30]), rgeo.as_additive(rgeo.sgd(50.0, POSITIVE), POSITIVE)
    y = optax.apply_updates(x, tx.update(1 / x, tx.init(x), x)[0])
    assert np.all((y > 0) & (y / x < 1e-3))


def test_dist_spans_the_whole_range():
    np.testing.assert_allclose(POSITIVE.dist(1e-30, 1e30), np.log(1e60), rtol=1e-6)
