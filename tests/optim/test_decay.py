import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, descend, each, same_bits

HYPERBOLIC = [rgeo.PoincareBall(0.7), rgeo.Lorentz(0.7), rgeo.Stereographic(-0.7)]
COMPACT = ("sphere", "stiefel", "canonical", "grassmann", "rotations", "scaled", "reshaped")


def rest(m, x, steps=1):
    return descend(rgeo.adamw(0.1, m, weight_decay=0.1), m, x, lambda x, i: 0 * x, steps)


@pytest.mark.parametrize("model", HYPERBOLIC, ids=repr)
@pytest.mark.parametrize(
    "wrap",
    [lambda m: m, pytest.param(rgeo.Exact, marks=pytest.mark.exhaustive)],
    ids=["fast", "exact"],
)
def test_adamw_takes_one_percent_off_the_distance_to_the_origin(model, wrap, x64):
    x = model.from_model(np.array([[0.3, -0.4], [0.0, 1.19], [0, 0]]), "ball")
    found = model.dist_origin(rest(wrap(model), x, 2))
    np.testing.assert_allclose(found, np.outer([0.99, 0.99**2], model.dist_origin(x)), rtol=1e-12)


@each("case", {name: MANIFOLDS[name] for name in COMPACT}, ("sphere", "stiefel", "rotations"))
def test_nothing_decays_on_a_compact_manifold(case):
    np.testing.assert_array_equal(case.manifold.decay_update(case.point(), jnp.array(0.1)), 0)


@pytest.mark.parametrize("metric", ["affine", "stein"])
def test_a_positive_definite_matrix_decays_to_the_identity(metric):
    found = rest(rgeo.SPD(metric), jnp.diag(jnp.array([4.0, 0.25])))
    np.testing.assert_allclose(found[0], np.diag([4**0.99, 4**-0.99]), rtol=1e-5)


@pytest.mark.parametrize(
    "mask",
    [{"a": True, "b": False}, lambda p: {"a": jnp.array(True), "b": {"c": jnp.array(False)}}],
)
def test_a_mask_chooses_the_leaves(mask):
    params = {"a": jnp.array(2.0), "b": {"c": jnp.array(2.0)}}
    zeros = optax.tree.zeros_like(params)
    for tx, expected in (
        (rgeo.l2_regularization(0.25, {}, mask=mask), 0.5),
        (rgeo.geodesic_decay(0.5, {}, weight_decay=0.25, mask=mask), -0.25),
    ):
        assert same_bits(
            tx.update(zeros, tx.init(params), params)[0], zeros | {"a": jnp.array(expected)}
        )


def test_a_mask_that_misses_a_leaf_is_refused():
    params, tx = {"a": 1.0, "b": 1.0}, rgeo.adamw(0.1, {}, mask={"a": True})
    with pytest.raises(ValueError, match="no entry for leaf 'b'"):
        tx.update(params, tx.init(params), params)
