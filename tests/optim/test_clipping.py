import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo

BALL = rgeo.PoincareBall()
X = jnp.array([[0, 0], [0.5, 0], [0.999, 0]])
GRAD = jnp.array([[0, 0], [0, 80], [0, 80.0]])
NORMS = np.array([0, 30, 40 * (1 - np.float32(0.999) ** 2.0)])


def update(tx, grads, params):
    return tx.update(grads, tx.init(params), params)[0]


def test_each_point_is_clipped_by_its_riemannian_norm_before_or_after_conversion():
    before = optax.chain(rgeo.clip_by_norm(2.0, BALL), rgeo.sgd(1.0, BALL))
    after = optax.chain(rgeo.sgd(1.0, BALL), rgeo.clip_by_norm(2.0, BALL, tangent=True))
    for tx in (before, after):
        np.testing.assert_allclose(
            BALL.norm(X, update(tx, GRAD, X)), np.minimum(NORMS, 2), rtol=1e-4
        )


def test_the_global_norm_spans_the_tree():
    params, grads = (
        {"x": X, "w": jnp.zeros(2), "n": 1.0},
        {"x": GRAD, "w": jnp.array([0, 40.0]), "n": None},
    )
    clipped = update(rgeo.clip_by_global_norm(5.0, {"x": BALL}), grads, params)
    factor = 5 / np.linalg.norm([*NORMS, 40])
    np.testing.assert_allclose(clipped["x"], factor * GRAD, rtol=1e-6)
    np.testing.assert_allclose(clipped["w"], [0, 40 * factor], rtol=1e-6)
    assert clipped["n"] is None


@pytest.mark.parametrize("clip", [rgeo.clip_by_norm, rgeo.clip_by_global_norm])
def test_a_gradient_too_large_to_square_is_clipped(clip):
    found = update(clip(5.0, rgeo.Euclidean(ndim=1)), jnp.array([1.5e38, 2e38]), jnp.zeros(2))
    np.testing.assert_allclose(found, [3, 4], rtol=1e-6)
    with pytest.raises(ValueError, match="max_norm"):
        clip(-1.0, BALL)
