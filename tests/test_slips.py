"""What a new user gets wrong first. Each slip either works or names its cure."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import stepper

MANIFOLDS = {"layer/kernel": rgeo.Sphere()}
TX, PARAMS = rgeo.adam(0.1, MANIFOLDS), {"layer": {"kernel": jnp.eye(2)}}
LIFTED = rgeo.lift(optax.adam(0.1), {})
GRADS = jax.tree.map(jnp.cos, PARAMS)


def added(tx):
    return optax.apply_updates(PARAMS, tx.update(GRADS, tx.init(PARAMS), PARAMS)[0])


@pytest.mark.parametrize(
    ("slip", "cure"),
    [
        (lambda: rgeo.check(added(TX), MANIFOLDS), r"layer/kernel.*rgeo\.apply_updates"),
        (lambda: added(rgeo.strict(TX)), r"layer/kernel.*rgeo\.apply_updates"),
        (
            lambda: rgeo.adam(0.1, {"layer/kernal": rgeo.Sphere()}).init(PARAMS),
            "mean 'layer/kernel'",
        ),
        (lambda: TX.init(GRADS), r"layer/kernel.*rgeo\.project.*rgeo\.initializers"),
        (lambda: TX.update(GRADS, TX.init(PARAMS)), r"update\(grads, state, params\)"),
        (lambda: rgeo.lift(TX, MANIFOLDS).init(PARAMS), "layer/kernel.*metric twice"),
        (
            lambda: rgeo.apply_updates(
                PARAMS, rgeo.strict(TX).update(GRADS, TX.init(PARAMS), PARAMS)[0], {}
            ),
            "layer/kernel.*Sphere.*manifolds that the optimiser was given",
        ),
        (
            lambda: LIFTED.update(jnp.eye(5, 3), LIFTED.init(jnp.eye(1, 3)), jnp.eye(5, 3)),
            r"\(1, 3\).*\(5, 3\)",
        ),
        (lambda: rgeo.check(OrderedDict([(1, 0.5), ("1", 0.5)]), {}), "Two leaves.*'1'.*Rename"),
        (lambda: rgeo.adam(0.1, rgeo.Sphere), r"Sphere\(\)"),
        (lambda: rgeo.adam(MANIFOLDS, 0.1), "manifolds must be a manifold"),
        (lambda: TX.init({"layer": {"kernel": np.eye(2, dtype=int)}}), "layer/kernel.*float32"),
    ],
)
def test_a_slip_names_its_cure(slip, cure):
    with pytest.raises(ValueError, match=cure):
        slip()


def test_numpy_arrays_python_floats_and_bfloat16_are_leaves_like_any_other():
    manifolds = {"numpy": rgeo.Sphere(), "half": rgeo.Sphere(), "float": rgeo.Positive()}
    params = {"numpy": np.array([1.0, 0]), "half": jnp.array([1, 0], jnp.bfloat16), "float": 2.0}
    grads, tx = (
        {"numpy": np.array([0, -1.0]), "half": params["half"][::-1], "float": 1.0},
        rgeo.sgd(0.75, manifolds),
    )
    moved = stepper(tx, manifolds)(params, tx.init(params), grads)[0]
    np.testing.assert_allclose(moved["numpy"], [0.8, 0.6], rtol=1e-6)
    np.testing.assert_allclose(moved["float"], 2 * np.exp(-1.5), rtol=1e-6)
    np.testing.assert_array_equal(moved["half"], jnp.array([0.8, -0.6], jnp.bfloat16), strict=True)


def test_integers_are_left_alone_under_one_manifold_for_all_leaves():
    params, m = {"w": jnp.eye(2), "step": 3, "ids": jnp.arange(2)}, rgeo.Sphere()
    tx, grads = rgeo.sgd(0.1, m), {"w": jnp.ones((2, 2)), "step": None, "ids": None}
    moved = stepper(tx, m)(params, tx.init(params), grads)[0]
    assert (moved["step"], moved["ids"].tolist()) == (3, [0, 1]) and moved["w"][0, 1] < 0


def test_strict_lets_additive_updates_be_applied_as_flat_ones():
    tx = rgeo.strict(rgeo.as_additive(TX, MANIFOLDS))
    rgeo.check(
        rgeo.apply_updates(PARAMS, tx.update(GRADS, tx.init(PARAMS), PARAMS)[0], {}), MANIFOLDS
    )


def test_frame_methods_take_the_tuples_that_exp_takes():
    m = rgeo.PoincareBall()
    np.testing.assert_allclose(m.from_frame((0, 0), m.to_frame((0, 0), (1, 2))), (1, 2))
    assert m.random_tangent(jax.random.key(0), (0, 0)).shape == (2,)
