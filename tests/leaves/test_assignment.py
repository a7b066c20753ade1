import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo

X = np.array([1.0, 0.0], "float32")


@pytest.mark.parametrize(
    ("leaf", "manifold", "message"),
    [
        (X, rgeo.Stiefel(), r"rank 2 or more.*\(2,\)"),
        (1.0, rgeo.Sphere(), "rank 1 or more"),
        (X, rgeo.Sphere(axis=1), "rank 2 or more"),
        (X.astype("int32"), rgeo.Sphere(), "dtype int32"),
        (X.astype("complex64"), rgeo.PoincareBall(), "dtype complex64"),
        ("text", rgeo.Sphere(), "not an array"),
    ],
)
def test_a_leaf_that_its_manifold_cannot_hold_is_named(leaf, manifold, message):
    with pytest.raises(ValueError, match=f"'net/w'.*{message}"):
        rgeo.adam(0.1, {"net/w": manifold}).init({"net": {"w": leaf}})


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        ({"w": X[:1]}, r"'w' is float32 of shape \(2,\).*\(1,\)"),
        ({"w": X * 1j}, "'w' is float32.*complex64"),
        ({"w": X, "v": X}, "'v', but no such parameter"),
        ({}, "'w' lacks"),
        ({"w": X, "n": 1.0}, "'n'.*no floating-point numbers"),
    ],
)
def test_a_tree_that_does_not_mirror_the_parameters_is_named(grads, message):
    params, tx = {"w": X, "n": 3}, rgeo.sgd(0.1, {})
    with pytest.raises(ValueError, match=message):
        tx.update(grads, tx.init(params), params)
    with pytest.raises(ValueError, match=message):
        rgeo.apply_updates(params, grads, {})


def test_integers_pass_through_and_python_floats_train():
    params, tx = {"n": jnp.array(3), "w": 1.0}, rgeo.adam(0.25, {})
    grads = jax.grad(lambda p: p["n"] * p["w"], allow_int=True)(params)
    moved = rgeo.apply_updates(params, tx.update(grads, tx.init(params), params)[0], {})
    assert moved == {"n": 3, "w": pytest.approx(0.75, abs=1e-5)}
