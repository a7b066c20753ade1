import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import REAL, each, normal, same_bits

SPHERE = rgeo.Sphere()


def test_only_the_tangent_part_of_an_update_counts():
    y = rgeo.apply_updates(jnp.array([1.0, 0]), jnp.array([-50, 0.75]), SPHERE)
    np.testing.assert_allclose(y, [0.8, 0.6], rtol=1e-6)


@each("case", REAL, ("sphere", "product"))
def test_additive_updates_arrive_where_the_retraction_does(case):
    x, grad, tx = case.point(), normal(case.shape), rgeo.sgd(0.3, case.manifold)
    additive = rgeo.as_additive(tx, case.manifold)
    expected = rgeo.apply_updates(x, tx.update(grad, tx.init(x), x)[0], case.manifold)
    found = optax.apply_updates(x, additive.update(grad, additive.init(x), x)[0])
    np.testing.assert_allclose(found, expected, atol=5e-7)


@each("case", REAL, ("ball", "affine"))
@pytest.mark.parametrize("kind", [jnp.float32, jnp.bfloat16])
def test_the_sum_stays_on_the_manifold_after_a_huge_step(case, kind):
    x, tx = case.point(dtype=kind), rgeo.as_additive(rgeo.sgd(1e6, case.manifold), case.manifold)
    updates, _ = tx.update(normal(case.shape).astype(kind), tx.init(x), x)
    assert updates.dtype == kind
    rgeo.check(optax.apply_updates(x, updates), case.manifold)


def test_euclidean_updates_pass_through_and_none_becomes_zero():
    params, tx = {"a": jnp.array(1e8), "b": jnp.ones(2)}, rgeo.as_additive(rgeo.sgd(1.0, {}), {})
    updates, _ = tx.update({"a": jnp.array(1.0), "b": None}, tx.init(params), params)
    assert same_bits(updates, {"a": jnp.array(-1.0), "b": jnp.zeros(2)})


def test_additive_steps_do_not_drift():
    stiefel, grads = rgeo.Stiefel(), normal((10_000, 8, 3))
    x, tx = stiefel.origin((8, 3)), rgeo.as_additive(rgeo.adam(1e-2, stiefel), stiefel)

    def step(carry, grad):
        updates, state = tx.update(grad, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    assert rgeo.residual(jax.lax.scan(step, (x, tx.init(x)), grads)[0][0], stiefel) < 1e-6
