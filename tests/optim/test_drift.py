"""Added updates stay near the manifold or are loud, and no weight is moved in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import add, descend, each, normal

SPHERE, STIEFEL = rgeo.Sphere(), rgeo.Stiefel()


def noisy(shape, steps):
    noise = jnp.asarray(normal((steps, *shape)))
    return lambda x, i: noise[i]


def rate_last(link, m, rate):
    return optax.chain(rgeo.lift(link, m), optax.scale(rate))


WITHOUT_WAY_BACK = {
    "reversed": (SPHERE, (4, 64), lambda m: rate_last(optax.scale_by_adam(), m, -1e-3)),
    "reversed-small": (SPHERE, (3,), lambda m: rate_last(optax.trace(0.9), m, -1e-2)),
    "reversed-frame": (STIEFEL, (8, 3), lambda m: rate_last(optax.scale_by_adam(), m, -1e-2)),
    "shrunk": (STIEFEL, (1024, 4), lambda m: rate_last(optax.adam(1.0), m, 3e-3)),
    "links": (
        STIEFEL,
        (8, 3),
        lambda m: optax.chain(rgeo.riemannian_gradient(m), optax.adam(0.01)),
    ),
}


@each("job", WITHOUT_WAY_BACK, ("reversed", "shrunk", "links"))
def test_a_chain_with_no_way_back_is_loud_when_added_and_exact_when_retracted(job):
    m, shape, make = job
    x, grad = m.random(jax.random.key(0), shape), noisy(shape, 5000)
    residuals = np.asarray(m.residual(add(make(m), x, grad, 5000)))
    assert np.isinf(residuals[-1]).all() and residuals[np.isfinite(residuals)].max() < 0.1
    rgeo.check(descend(make(m), m, x, grad, 100), m)


def test_long_added_steps_on_a_tall_matrix_go_on_working():
    x, pull = STIEFEL.random(jax.random.key(0), (1024, 8)), normal((1024, 8))
    path = add(rgeo.lift(optax.adam(0.02), STIEFEL), x, lambda x, i: -pull, 300)
    left, _, right = np.linalg.svd(pull, full_matrices=False)
    assert STIEFEL.residual(path).max() > 0.3
    np.testing.assert_allclose(path[-1], left @ right, atol=0.02)


def test_an_optimizer_that_adds_noise_is_not_taken_for_a_link_without_a_rate():
    x = jnp.array([1.2, 0.0])
    for seed in range(4):
        tx = rgeo.lift(optax.noisy_sgd(0.1, key=jax.random.key(seed)), SPHERE)
        assert tx.update(0 * x, tx.init(x / 1.2), x)[0][0] == pytest.approx(-0.2)


def lifted(m):
    return rgeo.lift(optax.adamw(1e-4), m)


SMALL = 0.02 * normal((64, 16))
# An optimiser, the manifold of its start, and the weights that are loaded after `init`.
LOADED = {
    "stiefel": (lifted(STIEFEL), STIEFEL, SMALL),
    "lecun": (lifted(STIEFEL), STIEFEL, normal((64, 64)) / 8),
    "sphere": (lifted(SPHERE), SPHERE, SMALL),
    "adam": (rgeo.adam(1e-4, SPHERE), SPHERE, SMALL),
    "muon": (rgeo.muon(1e-4, STIEFEL), STIEFEL, SMALL),
    "landing": (rgeo.landing(1e-4, STIEFEL), STIEFEL, SMALL),
    "subspace": (
        lifted(m := rgeo.Sphere(subspace=np.eye(16, 15))),
        m,
        SMALL * (np.arange(16) < 15),
    ),
    "simplex": (lifted(m := rgeo.Simplex()), m, np.full(4, 0.4)),
    "symmetric": (lifted(m := rgeo.Symmetric()), m, normal((4, 4))),
    "lorentz": (lifted(m := rgeo.Lorentz()), m, np.array([1.5, 0, 0])),
    "fixed-norm": (rgeo.fixed_norm(optax.adam(1e-4), -1), SPHERE, SMALL),
    "hyperball": (rgeo.hyperball(optax.adam(1e-4), 0.01, -1), SPHERE, 20 * SMALL),
}


@each("job", LOADED, ("stiefel", "sphere", "landing", "simplex", "lorentz", "fixed-norm"))
def test_weights_that_no_step_explains_are_loud(job):
    tx, m, loaded = job[0], job[1], jnp.asarray(job[2], "float32")
    state = tx.init(m.random(jax.random.key(0), loaded.shape))
    with pytest.raises(ValueError, match=r"Leaf '<root>' (is off|has a norm)"):
        tx.update(0 * loaded, state, loaded)
    assert np.isnan(jax.jit(tx.update)(0 * loaded, state, loaded)[0]).any()


@pytest.mark.parametrize("size", [0.2, 1.3])
def test_a_compiled_init_on_such_weights_is_loud(size):
    tx, x = lifted(SPHERE), size * SPHERE.random(jax.random.key(0), (3, 4))
    assert np.isnan(jax.jit(tx.update)(0 * x, jax.jit(tx.init)(x), x)[0]).all()


@each("make", {"lift": lifted, "adam": lambda m: rgeo.adam(0.1, m)})
def test_init_accepts_the_checkpoint_of_a_run_with_added_updates(make):
    x = add(rgeo.sgd(0.02, STIEFEL), jnp.eye(16, 4), noisy((16, 4), 5), 5)[-1]
    assert 3e-3 < rgeo.residual(x, STIEFEL) < 0.02
    rgeo.check(add(make(STIEFEL), x, lambda x, i: 0 * x, 1), STIEFEL, tolerance=1e-5)


def test_a_retraction_takes_back_the_drift_in_a_lorentz_time():
    m, x = rgeo.Lorentz(), jnp.array([1.249, 0.75, 0])
    found = descend(rgeo.sgd(0.1, m), m, x, lambda x, i: 0 * x, 1)[0]
    np.testing.assert_allclose(found, [1.25, 0.75, 0], atol=2e-6)
