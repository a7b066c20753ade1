import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.mcmc import hmc, nuts, sample, sghmc, sgld
from tests.cases import each, same_bits
from tests.targets import vmf

KEY, SPHERE, POLE = jax.random.key(0), rgeo.Sphere(), np.array([1.0, 0, 0])
KERNEL = hmc(vmf, SPHERE, 0.7, 3)


def test_burn_in_and_thinning_pick_from_the_same_chain_and_count_after_burn_in():
    full, thinned = sample(KEY, KERNEL, POLE, 50), sample(KEY, KERNEL, POLE, 10, 20, thin=3)
    np.testing.assert_allclose(thinned.positions, full.positions[22::3], atol=1e-6)
    np.testing.assert_allclose(thinned.log_probs, 5 * thinned.positions[:, 0], atol=1e-6)
    expected = full.acceptance_probs[20:].reshape(10, 3).mean(1)
    np.testing.assert_allclose(thinned.acceptance_probs, expected, atol=1e-6)
    assert thinned.n_rejected == np.sum(np.diff(full.log_probs[19:]) == 0) > 0
    assert same_bits(full, sample(KEY, KERNEL, POLE, 50))
    assert not same_bits(full, sample(jax.random.key(1), KERNEL, POLE, 50))


@each("sampler", {"hmc": hmc, "sghmc": sghmc}, ["sghmc"])  # test_warmup.py resumes HMC.
def test_saved_chains_resume_exactly(sampler):
    kernel, tune = sampler(vmf, SPHERE, 0.2), sampler is hmc
    whole, first = (sample(KEY, kernel, POLE, n, 10, num_chains=2, tune=tune) for n in (20, 10))
    rest = sample(KEY, kernel, pickle.loads(pickle.dumps(first.state)), 10)
    assert same_bits((rest.positions, rest.state), (whole.positions[:, 10:], whole.state))
    assert not same_bits(*whole.positions)


def test_tuning_finds_the_target_acceptance_from_far_too_short_or_long_a_step():
    @jax.jit
    def tuned(step_size, width, target):
        kernel = hmc(lambda x: -jnp.sum((x / width) ** 2) / 2, {}, step_size, 6, jitter=0.5)
        return sample(KEY, kernel, np.zeros(30), 1000, 600, tune=True, target_acceptance=target)

    for settings in [(1e-4, 1.0, 0.8), (50.0, 1.0, 0.8), (0.1, 1e3, 0.95), (0.1, 1e-3, 0.6)]:
        run = tuned(*settings)
        np.testing.assert_allclose(run.acceptance_probs.mean(), settings[2], atol=0.1)
        np.testing.assert_allclose(run.positions.std(), settings[1], rtol=0.05)


def test_tuning_on_a_flat_density_does_not_run_away():
    run = sample(KEY, hmc(lambda x: 0.0, SPHERE), POLE, 10, 500, tune=True)
    assert 1 < run.step_size < 3


def test_chains_from_their_own_starts_load_into_arviz_and_show_progress(capsys):
    import arviz  # Here, because two workers that import it at once race to write one file.

    kernel = hmc(lambda p: vmf(p["net"]["w"]), SPHERE, 0.3, 2)
    states = jax.vmap(kernel.init)({"net": {"w": np.eye(3)}})
    data = sample(KEY, kernel, states, 300, 100, progress=200).to_arviz()
    assert data.posterior["net.w"].shape == (3, 300, 3)
    assert data.sample_stats["diverging"].shape == (3, 300)
    assert arviz.rhat(data)["net.w"].max() < 1.05
    assert capsys.readouterr().err.splitlines()[-2:] == ["step 200 of 400", "step 400 of 400"]
    assert sample(KEY, KERNEL, POLE, 50).to_arviz().posterior["x"].shape == (1, 50, 3)


@each("make", {"nuts": nuts, "hmc": hmc}, ["hmc"])
def test_a_log_density_that_rounding_makes_coarse_is_refused_and_is_nan_under_jit(make):
    def draws(constant, restored=0.0, slope=0.5, start=0):
        constant, restored, slope = np.float32([[constant], [restored], [slope]])
        kernel = make(lambda x: jnp.sum((constant - slope * x**2) - restored), {}, 0.15)
        return sample(KEY, kernel, np.full(1, start, float), 2000).positions

    for constants in ((-1e8, 0), (1e8, 1e8)):
        with pytest.raises(ValueError, match=r"rounding in float32.*constant terms"):
            draws(*constants)
    with pytest.raises(ValueError, match="far from the bulk"):
        draws(-1e12, slope=1e12, start=1)  # No step is accepted.
    assert np.isnan(jax.jit(lambda: draws(-1e8))()).all()
    np.testing.assert_allclose(draws(-1e6).std(), 1, atol=0.1)
    assert np.isfinite(draws(-1e8, slope=0)).all()


# Each makes a kernel and options from the centre of a narrow target.
MODELS = {
    "hmc": lambda c: (hmc(lambda x: -50 * jnp.sum((x - c) ** 2), {}, 0.015), {}),
    "a schedule and batches": lambda c: (
        sgld(lambda x, b: -50 * jnp.sum((x - b) ** 2), {}, lambda n: 1e-3 * jnp.max(c)),
        {"minibatch": lambda key: c + jax.random.normal(key, (2,)) / 100},
    ),
    "a wrapped step": lambda c: (
        (k := MODELS["hmc"](c)[0])._replace(step=lambda *args: k.step(*args)),
        {},
    ),
}


@each("model", MODELS)
def test_a_new_density_of_new_data_compiles_nothing_and_is_not_kept_alive(model, caplog):
    def mean(centre):
        kernel, options = model(centre)
        return np.asarray(sample(KEY, kernel, np.zeros(2), 300, 100, **options).positions).mean(0)

    data = np.float32([1, 2])
    np.testing.assert_allclose(mean(data), [1, 2], atol=0.05)
    kept, data = weakref.ref(data), np.float32([3, -1])
    with jax.log_compiles():
        np.testing.assert_allclose(mean(data), [3, -1], atol=0.05)
    assert not [record for record in caplog.records if "Compiling" in record.message]
    gc.collect()
    assert kept() is None


def test_a_kernel_sees_data_that_have_changed_since_its_last_run():
    data = np.float32([1, 2])
    kernel = MODELS["hmc"](data)[0]
    for centre in ([1, 2], [3, -1]):
        data[:] = centre
        found = sample(KEY, kernel, np.zeros(2), 300, 100).positions
        np.testing.assert_allclose(found.mean(0), centre, atol=0.05)


def test_a_bad_start_among_several_is_named():
    with pytest.raises(ValueError, match="Chain 1 starts off"):
        sample(KEY, KERNEL, jax.vmap(KERNEL.init)(np.stack([POLE, 2 * POLE])))


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (KERNEL, {"num_samples": 0}, "num_samples"),
        (KERNEL, {"thin": 1.5}, "thin"),
        (KERNEL, {"burn_in": -1}, "burn_in"),
        (KERNEL, {"tune": True}, "burn_in"),
        (KERNEL, {"target_acceptance": 80}, "target_acceptance"),
        (sgld(vmf, SPHERE), {"tune": True, "burn_in": 9}, "hmc"),
        (hmc(lambda x, b: 0.0, SPHERE), {"minibatch": lambda key: 0}, "whole density"),
    ],
)
def test_slips_are_named(kernel, options, message):
    with pytest.raises(ValueError, match=message):
        sample(KEY, kernel, POLE, **options)
