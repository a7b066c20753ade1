"""Padding, masked rows and unused outputs change nothing, and resumed state is valid."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from rgeo.mcmc import Info, Kernel, hmc, sample, sgld
from tests.cases import OPTIMIZERS, SAMPLERS, each, normal, same_bits
from tests.targets import vmf

BALL, SPHERE, KEY, POLE = rgeo.PoincareBall(), rgeo.Sphere(), jax.random.key(0), np.eye(3)[0]
STOCK = {
    "lamb": optax.lamb(0.01, weight_decay=0.1),
    "lars": optax.lars(0.1),
    "fromage": optax.fromage(0.01),
    "adaptive-clip": optax.chain(
        optax.trace(0.9), optax.adaptive_grad_clip(0.1), optax.clip_by_global_norm(0.01)
    ),
}
PADDED = {name: make(0.1, rgeo.Exact(BALL)) for name, make in OPTIMIZERS.items()}
PADDED |= STOCK | {f"lifted-{name}": rgeo.lift(tx, BALL) for name, tx in STOCK.items()}
PADDED |= {
    "stabilized": rgeo.stabilize(optax.lamb(0.01), BALL, every=1),
    "fixed-norm": rgeo.fixed_norm(optax.lamb(0.01), -1),
}


@each("tx", PADDED, ("dog", "lifted-lamb", "adaptive-clip"))
def test_padded_rows_change_no_step(tx):
    x, tx = normal((5, 3)) / 100, rgeo.sparse.rowwise(tx)
    x[-1] = [0.99, 0, 0]

    @jax.jit
    def steps():
        state = tx.update(normal((5, 3), 1), tx.init(x), x, indices=np.arange(5))[1]
        ids, grads = rgeo.sparse.coalesce([1, 0, 2, 1, 1], normal((5, 3), 2), 5)
        return [tx.update(grads[:n], state, x, indices=ids[:n]) for n in (3, 5)]

    (plain, state), (padded, padded_state) = steps()
    np.testing.assert_allclose(padded, np.vstack([plain, np.zeros((2, 3))]), rtol=1e-5, atol=1e-9)
    chex.assert_trees_all_close(state, padded_state, rtol=1e-5)


@each("mean", {"midpoint": BALL.midpoint, "frechet_mean": lambda *a: rgeo.frechet_mean(BALL, *a)})
def test_an_unused_set_and_a_point_without_weight_reach_no_gradient(mean):
    points, weights = normal((4, 2)) / 4, np.float32([[1, 2, 3, 0], [0, 0, 0, 0]])
    points[3] = np.nan
    slopes = jax.jit(jax.grad(lambda points, weights: mean(points, weights)[0].sum(), (0, 1)))
    found, expected = slopes(points, weights), slopes(np.nan_to_num(points), weights[[0, 0]])
    np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
    np.testing.assert_allclose(found[1][:, :3], expected[1][:, :3], atol=1e-6)
    assert np.isnan(jax.jit(mean)(points, weights)[1]).all()


def test_muon_takes_stacked_kernels_as_matrices_once_it_is_told_their_axes():
    params = {"stack": normal((3, 6, 4)), "flat": normal((6, 4)), "bias": normal(4)}
    tx, plain = rgeo.muon(0.1, {}, matrix_axes={"stack": (-2, -1)}), optax.contrib.muon(0.1)
    found = tx.update(params, tx.init(params), params)[0]
    layers = [*params["stack"], params["flat"]]
    expected = jax.jit(plain.update)(layers, plain.init(layers), layers)[0]
    np.testing.assert_allclose([*found["stack"], found["flat"]], expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"'flat'.*\(6, 4\).*matrix_axes"):
        rgeo.muon(0.1, {}, matrix_axes=(1, 2)).init(params)


@each("chains", [None, 2], ["2"])
def test_hmc_goes_on_as_before_under_a_shifted_density(chains):
    kernel, shifted = hmc(vmf, SPHERE, 0.3, 3), hmc(lambda x: vmf(x) - 30, SPHERE, 0.3, 3)
    state = sample(KEY, kernel, POLE, 20, num_chains=chains).state
    found, expected = (sample(KEY, k, state, 20) for k in (shifted, kernel))
    np.testing.assert_allclose(found.positions, expected.positions, atol=1e-4)
    assert np.all(found.n_rejected < 10)


class Walker(NamedTuple):
    position: Any
    logdensity: Any
    count: Any


def test_a_custom_kernel_resumes_and_another_kernels_state_is_refused():
    def step(key, state):
        moved = Walker(state.position + jax.random.normal(key), state.logdensity, state.count + 1)
        return moved, Info(jnp.ones(()), jnp.array(True), jnp.array(False), jnp.ones(()))

    kernel = Kernel(lambda x: Walker(jnp.asarray(x), jnp.zeros(()), jnp.zeros((), int)), step)
    whole, first = (sample(KEY, kernel, np.float32(0), n) for n in (6, 3))
    assert same_bits(sample(KEY, kernel, first.state, 3).positions, whole.positions[3:])
    with pytest.raises(ValueError, match=r"HMCState is from another kind.*state\.position"):
        sample(KEY, sgld(vmf, SPHERE), hmc(vmf, SPHERE).init(POLE))


@each("make", SAMPLERS, ["hmc"])
def test_samplers_leave_functions_keys_and_integers_alone(make):
    position = {"x": POLE, "f": vmf, "key": KEY, "n": 3}
    kernel = make(lambda p: p["f"](p["x"]), SPHERE)
    run = sample(KEY, kernel, position, 4, 2, num_chains=2, tune=make is hmc)
    assert run.positions["f"] is run.state.position["f"] is vmf
    assert run.positions["x"].shape == (2, 4, 3) and np.all(run.positions["n"] == 3)
