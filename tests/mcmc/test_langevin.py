import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import rgeo
from rgeo.mcmc import sample, sghmc, sgld
from tests.cases import each
from tests.targets import VMF_MEAN, assert_mean, long_run, mean_and_error, optimized, vmf

KEY, SPHERE, POLE = jax.random.key(0), rgeo.Sphere(), np.array([1.0, 0, 0])


@pytest.mark.parametrize(
    ("sampler", "longest"), [(sgld, 0.08), pytest.param(sghmc, 0.4, marks=pytest.mark.exhaustive)]
)
def test_with_minibatches_the_bias_shrinks_with_the_step(sampler, longest):
    data = jnp.asarray(5 * POLE + 2 * np.concatenate([np.eye(3), -np.eye(3)]))

    @optimized
    def heights(step_size):
        kernel = sampler(lambda x, row: row @ x, SPHERE, step_size)
        options = {"num_chains": 64, "minibatch": lambda key: jax.random.choice(key, data)}
        return sample(KEY, kernel, POLE, 1000, 500, thin=10, **options).positions[..., 0]

    (coarse, _), (middle, error), (fine, _) = (
        mean_and_error(heights(longest / n)) for n in (1, 4, 16)
    )
    assert VMF_MEAN - middle > 4 * error
    assert 2 * abs(fine - VMF_MEAN) < VMF_MEAN - middle < (VMF_MEAN - coarse) / 2


@pytest.mark.parametrize(
    ("sampler", "step_size", "thin"),
    [pytest.param(sgld, 0.002, 30, marks=pytest.mark.exhaustive), (sghmc, 0.05, 5)],
)
def test_the_target_in_the_ball_is_the_density_to_the_power_of_one_over_the_temperature(
    sampler, step_size, thin
):
    """Stepping by x + u in place of exp would lean outwards at any step size."""
    ball = rgeo.PoincareBall()
    kernel = sampler(lambda x: -2 * ball.squared_dist(0 * x, x), ball, step_size, temperature=2.0)
    x = long_run(KEY, kernel, np.zeros(2), 800, 1000, thin=thin, num_chains=64).positions
    total, first = (
        scipy.integrate.quad(lambda r, n=n: r**n * np.exp(-(r**2)) * np.sinh(r), 0, 12)[0]
        for n in (0, 1)
    )
    assert_mean(2 * np.arctanh(np.linalg.norm(x, axis=-1)), first / total)


def test_a_schedule_sees_the_count_and_without_heat_sgld_is_gradient_ascent():
    kernel = sgld(lambda x: -(x**2) / 2, {}, lambda count: 0.5 / (1 + count), temperature=0.0)
    run = sample(KEY, kernel, 1.0, 3)
    np.testing.assert_allclose(run.positions, np.cumprod([1 / 2, 3 / 4, 5 / 6]), rtol=1e-6)
    np.testing.assert_allclose(run.log_probs, -(run.positions**2) / 2, rtol=1e-6)


@each("sampler", {"sgld": sgld, "sghmc": sghmc}, ["sghmc"])
def test_nan_proposals_are_counted_and_a_long_chain_stays_on_its_manifold(sampler):
    kernel = sampler(lambda x: jnp.where(x[0, 0] > 0, x[1, 1], jnp.nan), rgeo.Stiefel(), 0.05)
    run = long_run(KEY, kernel, np.eye(4, 2), 200, thin=250)
    assert 0 < run.n_rejected == run.n_divergent < 20_000
    assert np.all(run.positions[:, 0, 0] > 0)
    assert np.all(np.diff(run.positions[:, 0, 0]))
    assert rgeo.residual(run.positions, rgeo.Stiefel()) < 1e-6


def test_slips_are_named():
    with pytest.raises(ValueError, match="temperature"):
        sgld(vmf, SPHERE, temperature=-1)
    with pytest.raises(ValueError, match="friction"):
        sghmc(vmf, SPHERE, friction=0)
    with pytest.raises(ValueError, match=r"init\(position, batch\)"):
        sgld(lambda x, batch: 0.0, SPHERE).init(POLE)
