import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import descend, normal

AXES = {"rows": -1, "columns": -2, "whole": (-2, -1)}


@pytest.mark.parametrize("make", [optax.adam, optax.contrib.muon], ids=lambda f: f.__name__)
def test_norms_stay_as_they_start_and_the_optimum_is_found(make):
    start, pull = normal((4, 3)), normal((4, 3), 1)
    params, rate = dict.fromkeys([*AXES, "free"], start), optax.cosine_decay_schedule(0.1, 2000)
    grads = jax.tree.map(lambda _: -pull, params)
    path = descend(rgeo.fixed_norm(make(rate), AXES), {}, params, lambda p, i: grads, 2000)
    for name, axis in AXES.items():
        norm, size = (np.linalg.norm(a, axis=axis, keepdims=True) for a in (start, pull))
        np.testing.assert_allclose(
            np.linalg.norm(path[name], axis=axis, keepdims=True) / norm, 1, atol=4e-7
        )
        np.testing.assert_allclose(path[name][-1], pull / size * norm, atol=2e-3)
    alone = descend(make(rate), {}, start, lambda p, i: -pull, 2000)
    np.testing.assert_allclose(path["free"], alone, rtol=1e-4, atol=1e-4)


def test_at_one_norm_it_is_the_lifted_optimizer_on_a_sphere():
    m = rgeo.Sphere(axis=0, radius=3.0)
    x, grad = m.project(normal((4, 3))), lambda x, i: jnp.sin(x + i)
    found = descend(rgeo.fixed_norm(optax.adam(0.1), 0), {}, x, grad, 5)
    np.testing.assert_allclose(
        found, descend(rgeo.lift(optax.adam(0.1), m), m, x, grad, 5), atol=1e-5
    )


def test_a_zero_norm_and_another_models_state_are_refused():
    tx, params = rgeo.fixed_norm(optax.sgd(0.1), {"w": -1}), {"w": jnp.ones((2, 2))}
    with pytest.raises(ValueError, match=r"'w'.*norm of 0"):
        tx.init({"w": jnp.eye(3, 2)})
    with pytest.raises(ValueError, match="'w'"):
        tx.update(params, tx.init({"w": jnp.ones((3, 2))}), params)
