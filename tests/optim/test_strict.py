import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo

SPHERE = rgeo.Sphere()
TX, GRADS = rgeo.strict(rgeo.sgd(0.75, SPHERE)), {"w": jnp.array([0, -1.0])}


@pytest.mark.parametrize("array", [jnp.array, np.array])
@pytest.mark.parametrize("apply", [optax.apply_updates, jax.jit(optax.apply_updates)])
def test_adding_the_updates_names_the_leaf_and_the_cure(array, apply):
    params = {"w": array([1.0, 0])}
    with pytest.raises(ValueError, match=r"'w'.*rgeo\.apply_updates"):
        apply(params, TX.update(GRADS, TX.init(params), params)[0])


def test_rgeo_takes_the_updates():
    params = {"w": jnp.array([1.0, 0])}
    updates, _ = jax.jit(TX.update)(GRADS, TX.init(params), params)
    np.testing.assert_allclose(rgeo.apply_updates(params, updates, SPHERE)["w"], [0.8, 0.6])
    chords, _ = rgeo.as_additive(TX, SPHERE).update(GRADS, TX.init(params), params)
    np.testing.assert_allclose(chords["w"], [-0.2, 0.6], rtol=1e-6)
