import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import each, same_bits
from tests.problems import brockett, matrix


@each("name", ["gd", "cg", "lbfgs"], ["lbfgs"])
def test_an_optax_loop_takes_the_steps_of_minimize(name, x64):
    fun, x0, m, _ = brockett()
    tx, weighted = getattr(rgeo, name)(m), lambda x, weight: weight * fun(x)

    def step(carry, _):
        x, state = carry
        value, grad = optax.value_and_grad_from_state(weighted)(x, weight=2.0, state=state)
        extra = {"value": value, "grad": grad, "value_fn": weighted, "weight": 2.0, "other": 0}
        updates, state = tx.update(grad, state, x, **extra)
        return (rgeo.apply_updates(x, updates, m), state), None

    x, state = jax.lax.scan(step, (x0, tx.init(x0)), length=12)[0]
    expected = rgeo.minimize(fun, x0, m, name, max_steps=12, gtol=0)
    np.testing.assert_allclose(x, expected.x, atol=1e-9)
    assert (state.evals + 1, state.failed) == (expected.evals, False)


def test_a_leaf_without_a_gradient_is_held_and_nan_shows():
    manifolds, params = {"w": rgeo.Sphere()}, {"w": jnp.eye(8)[0], "b": jnp.ones(8)}
    tx = rgeo.as_additive(rgeo.lbfgs(manifolds), manifolds)

    def fun(p):
        return p["w"] @ matrix() @ p["b"]

    @jax.jit
    def step(params, state, poison=0.0):
        grads = {"w": jax.grad(fun)(params)["w"] + poison, "b": None}
        updates, state = tx.update(grads, state, params, value_fn=fun)
        return optax.apply_updates(params, updates), state

    carry = params, tx.init(params)
    for _ in range(20):
        carry = step(*carry, 0.0)
    assert same_bits(carry[0]["b"], params["b"])
    np.testing.assert_allclose(fun(carry[0]), -np.linalg.norm(matrix().sum(1)), rtol=1e-6)
    assert np.isnan(step(*carry, np.nan)[0]["w"]).all()


def test_slips_are_named():
    tx, x = rgeo.lbfgs({}), {"w": jnp.ones(2)}
    with pytest.raises(ValueError, match="value_fn=fun"):
        tx.update(x, tx.init(x), x)
    with pytest.raises(ValueError, match=r"does not fit leaf 'w'"):
        tx.update(x, tx.init({"w": jnp.ones(3)}), x, value_fn=lambda p: 0.0)
