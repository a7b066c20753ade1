import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import EVERY_OPTIMIZER, KINDS_OF_STATE, each, same_bits, stepper

SPHERE = rgeo.Sphere()
PARAMS = {"a": jnp.eye(2), "b": jnp.ones(3)}


@each("optimizer", EVERY_OPTIMIZER)
def test_update_needs_params(optimizer):
    tx = optimizer(0.1, {"a": SPHERE})
    with pytest.raises(ValueError, match=r"update\(grads, state, params\)"):
        tx.update(PARAMS, tx.init(PARAMS))


@pytest.mark.parametrize(
    ("params", "manifolds", "message"),
    [
        ({"a": jnp.eye(3), "b": jnp.ones(3)}, {"a": SPHERE}, r"'a'.*\(3, 3\).*\(2, 2\)"),
        ({"a": jnp.eye(2), "b": jnp.ones(1)}, {"a": SPHERE}, "'b'"),
        ({"a": jnp.eye(2)}, {"a": SPHERE}, "'b'.*absent"),
        (PARAMS | {"c": jnp.ones(1)}, {"a": SPHERE}, "'c'"),
        (PARAMS, {}, "'a'.*'nu'"),
        (PARAMS, {"a": rgeo.Exact(SPHERE)}, "'a'.*'point'"),
    ],
)
def test_state_from_another_model_is_refused(params, manifolds, message):
    state = rgeo.adam(0.1, manifolds).init(params)
    with pytest.raises(ValueError, match=message):
        rgeo.adam(0.1, {"a": SPHERE}).update(PARAMS, state, PARAMS)


def test_state_from_another_optimizer_is_refused():
    state = rgeo.sgd(0.1, {}, momentum=0.9).init(PARAMS)
    with pytest.raises(ValueError, match="TraceState where a ScaleByAdamState"):
        rgeo.adam(0.1, {}).update(PARAMS, state, PARAMS)


@each("name", list(EVERY_OPTIMIZER), KINDS_OF_STATE)
def test_a_none_gradient_leaves_the_leaf_and_its_buffers_alone(name):
    manifolds = {"a": rgeo.Exact(SPHERE)}
    tx = EVERY_OPTIMIZER[name](0.1, manifolds)
    step, grads = stepper(tx, manifolds), {"a": jnp.ones((2, 2)), "b": jnp.ones(3)}
    once = step(PARAMS, tx.init(PARAMS), grads)
    paused = step(*once, grads | {"a": None})
    assert same_bits(paused[0]["a"], once[0]["a"])
    assert not same_bits(paused[0]["b"], once[0]["b"])
    buffers = (jax.tree.leaves_with_path(carry[1]) for carry in (once, paused))
    for (path, before), (_, after) in zip(*buffers, strict=True):
        assert "['a']" not in jax.tree_util.keystr(path) or same_bits(before, after)
    if name not in ("dog", "muon"):  # Those keep numbers for the whole tree too.
        assert same_bits(step(*paused, grads)[0]["a"], step(*once, grads)[0]["a"])


def test_manifolds_can_be_overridden_for_one_call():
    x, tx = jnp.array([0.5, 0.0]), rgeo.sgd(1.0, rgeo.PoincareBall(c=1.0))
    updates, _ = tx.update(jnp.ones(2), tx.init(x), x, manifolds=rgeo.PoincareBall(c=2.0))
    np.testing.assert_allclose(updates, -((0.5 / 2) ** 2))


def test_tree_map_params_finds_the_buffers():
    tx = rgeo.adam(0.1, {"a": SPHERE})
    state = optax.tree_map_params(tx, lambda buffer: buffer + 1, tx.init(PARAMS))
    np.testing.assert_array_equal(optax.tree.get(state, "mu")["a"], 1)
