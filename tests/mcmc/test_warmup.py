import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.mcmc import Kernel, hmc, nuts, sample
from rgeo.mcmc._warmup import window_ends
from tests.cases import each, same_bits
from tests.targets import assert_mean, long_run, optimized, vmf, vmf_mean

KEY, SPHERE = jax.random.key(0), rgeo.Sphere()
KERNELS = {"nuts": nuts, "hmc": functools.partial(hmc, num_steps=4, jitter=0.5, learn_scales=True)}
WIDTHS, SHARPNESS = np.array([1e-3, 1, 1e3]), np.array([5, 1e4])
START = {"free": np.ones(3), "rows": np.eye(2, 3)}


def logdensity(p):
    return SHARPNESS @ p["rows"][:, 0] - jnp.sum((p["free"] / WIDTHS - 2) ** 2) / 2


@each("make", KERNELS, ["nuts"])
def test_each_coordinate_and_each_point_learns_its_width_and_the_moments_are_exact(make):
    kernel = make(logdensity, {"rows": SPHERE})
    # A scale grows by a few times its moves in each window, and short paths make small moves.
    burn_in = 300 if make is nuts else 2000
    run = sample(KEY, kernel, START, 1200, burn_in, num_chains=32, tune=True)
    assert np.all(np.abs(np.log(run.state.scales["free"] / WIDTHS[None])) < 0.2)
    assert np.all(np.abs(np.log(run.state.scales["rows"] * SHARPNESS[None] ** 0.5)) < 0.3)
    np.testing.assert_allclose(run.acceptance_probs.mean(), 0.8, atol=0.06)
    assert run.stats["n_steps"].mean() < 8

    free, rows = (np.asarray(run.positions[name], float) for name in START)
    assert_mean(free, 2 * WIDTHS)
    assert_mean((free / WIDTHS - 2) ** 2, 1, scale=2)
    gaps = 1 - vmf_mean(3, SHARPNESS)
    assert_mean(1 - rows[..., 0], gaps, scale=2 * gaps)
    assert "Warning" not in str(run)


@each("make", KERNELS, ["hmc"])
def test_a_tuned_run_resumes_bit_for_bit(make):
    kernel = make(logdensity, {"rows": SPHERE})
    whole, first = (sample(KEY, kernel, START, n, 40, num_chains=2, tune=True) for n in (20, 10))
    rest = sample(KEY, kernel, pickle.loads(pickle.dumps(first.state)), 10)
    later = jax.tree.map(lambda x: x[:, 10:], (whole.positions, whole.stats))
    assert same_bits((rest.positions, rest.stats, rest.state), (*later, whole.state))


def test_a_wrapped_step_is_tuned():
    kernel = hmc(lambda x: -(x**2) * 50, {}, learn_scales=True)
    wrapped = kernel._replace(step=lambda *args: kernel.step(*args))
    np.testing.assert_allclose(sample(KEY, wrapped, 0.0, 1, 40, tune=True).state.scales, 0.1, 0.01)


# The weight of an exponential wall in place of a normal's slopes, centres, widths and starts.
FAR_STARTS = {
    "narrow": (0, [0, 0], [1e-6, 1e-6], [1, 1]),
    "narrower": (0, [0, 0], [1e-15, 1e-15], [1, 1]),
    "narrow and off 0": (0, [1, 1], [1e-5, 1e-5], [0, 0]),
    "far": (0, [0, 0], [1, 1], [1e6, 1e6]),
    "unlike widths": (0, [0, 0], [1e-6, 1e3], [1, 1e5]),
    "a log density that is rounded on the way": (0, [1e3, 1], [0.1, 1e-4], [0, 0]),
    "an entry too large for the first steps to move": (0, [0, 1e9], [1, 1e6], [0, 1.01e9]),
    "high on a wall": (1, [0, 0], [1, 1], [80, 20]),
    "a wall and a long slope": (1, [0, 0], [1, 1], [40, -300]),
}


def test_warm_up_arrives_from_far_and_steep_starts():
    @optimized
    def draws(key, wall, centres, widths, start):
        def logdensity(x):
            z = (x - centres) / widths
            return jnp.sum(wall * z - jnp.exp(wall * z) - ((1 - wall) * z) ** 2 / 2)

        run = sample(key, nuts(logdensity, {}), start, 4000, 300, tune=True)
        return (run.positions - centres[None]) / widths[None]

    for name, case in FAR_STARTS.items():
        for key in jax.random.split(KEY, 4):
            z = np.asarray(draws(key, *map(np.float32, case)))
            # The logarithm of an exponential variable, or a normal one.
            mean, deviation = (-np.euler_gamma, np.pi / 6**0.5) if case[0] else (0, 1)
            np.testing.assert_allclose(z.mean(0), mean, atol=0.4, err_msg=name)
            np.testing.assert_allclose(z.std(0), deviation, rtol=0.3, err_msg=name)


@each("make", KERNELS, ["hmc"])
def test_warm_up_comes_round_a_sphere_to_a_sharp_peak(make):
    kernel = make(lambda x: -5e9 * jnp.sum((x - np.eye(3)[0]) ** 2), SPHERE)
    run = sample(KEY, kernel, np.array([-0.6, 0.8, 0]), 200, 300, num_chains=4, tune=True)
    np.testing.assert_allclose(np.sqrt(np.mean(run.positions[..., 1:] ** 2, (1, 2))), 1e-5, 0.25)


def test_windows_widen_and_leave_the_end_to_the_step_size():
    for total in (20, 57, 150, 1000, 10_000):
        ends = window_ends(total)
        assert np.all(np.diff(np.diff([0, *ends])) > 0)
        assert 0.5 * total <= ends[-1] <= total - 10
    assert window_ends(19) == []


def test_slips_are_named():
    init, step = nuts(vmf, SPHERE)
    state = init(np.eye(3)[0])
    with pytest.raises(ValueError, match=r"kernel\._replace\(step="):
        sample(KEY, Kernel(lambda x: init(x), lambda *args: step(*args)), state, 1, 50, tune=True)
    with pytest.raises(ValueError, match="scales"):
        step(KEY, state._replace(scales=np.ones(3)))


@each("make", KERNELS, ["nuts"])
def test_warm_up_leaves_functions_keys_and_integers_alone(make):
    position = {"x": np.eye(3)[0], "f": vmf, "key": KEY, "n": 3}
    kernel = make(lambda p: p["f"](p["x"]), SPHERE)

    def scale(key):
        state = sample(key, kernel, position, 4, 20, tune=True).state
        assert state.position["f"] is vmf
        return state.scales["x"]

    assert jax.eval_shape(scale, KEY).shape == ()


def test_two_tied_coordinates_among_many_get_most_of_their_whole_width():
    """With the other held still, each is a seventh as wide."""
    covariance = np.eye(50)
    covariance[0, 1] = covariance[1, 0] = 0.99
    kernel = nuts(lambda x: -x @ np.linalg.inv(covariance) @ x / 2, {})
    scales = long_run(KEY, kernel, np.ones(50), 1, 2000, num_chains=4, tune=True).state.scales
    assert np.all((scales > 2 / 3) & (scales < 3 / 2))


@pytest.mark.exhaustive
def test_bayesian_pca_of_the_wine_data_mixes_with_nothing_set_by_hand():
    import arviz

    from benchmarks import wine

    kernel = nuts(wine.logdensity, wine.MANIFOLDS)
    run = long_run(KEY, kernel, wine.START, 1000, 1000, num_chains=4, tune=True)
    data = arviz.convert_to_dataset(wine.identifiable(run.positions))
    assert arviz.rhat(data)["x"].max() < 1.01
    assert float(arviz.ess(data)["x"].min()) > 18 * run.grad_evals.sum() / 1000
