import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import rgeo
from rgeo._leaves.space import Space
from rgeo.mcmc import hmc, sample
from rgeo.mcmc._hamiltonian import Phase, leapfrog
from rgeo.mcmc._kernel import evaluate
from tests.cases import FAMILIES, MANIFOLDS, VARIANTS, each, having, normal
from tests.targets import VMF_MEAN, assert_mean, long_run, vmf

KEY, SPHERE = jax.random.key(0), rgeo.Sphere()
FRAMES = {name: VARIANTS[name] for name in ("stiefel-complex", "canonical-complex-wide")}


def draw(logdensity, manifolds, start, step_size, samples=1500):
    kernel = hmc(logdensity, manifolds, step_size, 3, jitter=0.5)
    run = long_run(KEY, kernel, start, samples, 100, num_chains=64)
    assert not run.n_divergent.any()
    return jax.tree.map(np.asarray, run.positions)


def test_the_standard_normal_at_a_step_that_the_metropolis_test_must_correct():
    assert_mean(draw(lambda x: -(x**2) / 2, {}, 0.0, 1.3, 3000) ** 2, 1)


def test_von_mises_fisher():
    assert_mean(draw(vmf, SPHERE, np.array([0, 0, 1.0]), 0.4)[..., 0], VMF_MEAN)


@each(
    "m",
    {name: MANIFOLDS[name].manifold for name in ("stiefel", "canonical", "grassmann")},
    ["stiefel"],
)
def test_uniform_frames(m):
    x = draw(lambda x: 0.0, m, np.eye(4, 2), 0.4, 600)
    assert_mean(x @ x.mT, np.eye(4) / 2, scale=1 / 2)


@pytest.mark.exhaustive
def test_uniform_rotations_have_the_trace_moments():
    trace = np.linalg.trace(draw(lambda x: 0.0, rgeo.SpecialOrthogonal(), np.eye(3), 0.7, 4000))
    for power, moment in [(1, 0), (2, 1), (4, 3)]:
        assert_mean(trace**power, moment, scale=max(1, moment))


def test_wishart():
    """The affine volume is det(x)^(-3/2) dx, which cancels that power in the usual density."""
    scale, freedom = np.array([[1, 0.5], [0.5, 2]]), 6

    def logdensity(x):
        return (freedom * jnp.log(jnp.linalg.det(x)) - jnp.sum(np.linalg.inv(scale) * x)) / 2

    x = draw(logdensity, rgeo.SPD(), np.eye(2), 0.3, 1000)
    assert_mean(x, freedom * scale)
    assert_mean(np.linalg.det(x), freedom * (freedom - 1) * np.linalg.det(scale))


@pytest.mark.exhaustive
def test_a_tree_with_one_density_in_every_hyperbolic_model_and_a_product():
    models = {"ball": rgeo.PoincareBall(), "lorentz": rgeo.Lorentz()}
    product = rgeo.Product((SPHERE, 3), (rgeo.Positive(), 1))

    def logdensity(p):
        direction, size = product.unpack(p["both"])
        near = sum(m.squared_dist(m.origin(p[name].shape), p[name]) for name, m in models.items())
        return -near + vmf(direction) + 3 * jnp.log(size[0]) - size[0]

    start = {"ball": np.zeros(2), "lorentz": np.eye(3)[0], "both": np.array([1.0, 0, 0, 1]), "n": 7}
    found = draw(logdensity, models | {"both": product}, start, 0.3)

    def moment(power):  # A circle of radius r has length 2π sinh r.
        return scipy.integrate.quad(lambda r: r**power * np.exp(-(r**2)) * np.sinh(r), 0, 12)[0]

    distances = (
        2 * np.arctanh(np.linalg.norm(found["ball"], axis=-1)),
        np.arccosh(found["lorentz"][..., 0]),
    )
    for r in distances:
        assert_mean(r, moment(1) / moment(0))
        assert_mean(r**2, moment(2) / moment(0))
    assert_mean(found["both"][..., [0, 3]], [VMF_MEAN, 3])  # Gamma(3), as the volume is dx / x.
    assert np.all(found["n"] == 7)


@each("case", having("exp") | FRAMES, FAMILIES)
def test_the_integrator_is_reversible_and_its_energy_error_is_of_second_order(case, x64):
    x = case.point(dtype="float64")
    space, pull = Space(x, case.manifold), normal(x.shape, 1, x.dtype)

    def logdensity(x):  # On Grassmann it must not depend on the basis.
        gap = pull.mT @ x if isinstance(case.manifold, rgeo.Grassmann) else x - pull
        return -jnp.vdot(gap, gap).real / 8

    @jax.jit
    def run(x, u, steps):
        density = functools.partial(evaluate, space, logdensity)
        start = Phase([x], [u], *density([x]))
        end = leapfrog(space, density, start, 0.2 / steps, steps)
        return end.x[0], end.u[0], end.energy(space) - start.energy(space)

    u = case.tangent(x) / 8
    y, v, coarse = run(x, u, 8)
    np.testing.assert_allclose(run(y, -v, 8)[:2], (x, -u), atol=1e-11)
    np.testing.assert_allclose(coarse / run(x, u, 16)[2], 4, rtol=0.02)


@each(
    "case",
    {name: MANIFOLDS[name] for name in ("stiefel", "canonical", "grassmann")} | FRAMES,
    ("stiefel-complex", "canonical", "grassmann"),
)
def test_the_frames_own_flow_is_the_derivative_of_exp_at_any_length(case, x64):
    m, x = case.manifold, case.point(dtype="float64")
    flow = jax.jit(m.geodesic_flow)
    for length in (0, 0.03, 5):
        u = length * case.tangent(x)
        velocity = (m.exp(x, u * (1 + 1e-6)) - m.exp(x, u * (1 - 1e-6))) / 2e-6
        np.testing.assert_allclose(flow(x, u)[0], m.exp(x, u), atol=1e-12)
        np.testing.assert_allclose(flow(x, u)[1], velocity, atol=1e-7)


def test_rounding_does_not_carry_a_long_chain_off():
    manifolds = {"frame": rgeo.Stiefel(), "row": SPHERE}
    kernel = hmc(lambda p: p["frame"][0, 0] + p["row"][0], manifolds, 0.1, 10)
    run = long_run(KEY, kernel, {"frame": np.eye(5, 3), "row": np.eye(3)[0]}, 20, thin=1000)
    assert rgeo.residual(run.positions, manifolds) < 1e-6
    assert run.n_divergent == 0


def test_a_nan_proposal_is_rejected_and_counted_and_the_chain_goes_on():
    kernel = hmc(lambda x: jnp.where(x > 0, -(x**2) / 2, jnp.nan), {}, 0.4, 2)
    run = sample(KEY, kernel, 1.0, 3000, 100, num_chains=64)
    assert np.all((run.n_divergent > 100) & (run.n_rejected >= run.n_divergent))
    assert not run.acceptance_probs[run.divergent].any()
    assert_mean(run.positions, np.sqrt(2 / np.pi))


def test_jitter_varies_the_number_of_steps_evenly():
    """On a flat density a path's length is its number of steps times one speed."""

    def moves(jitter):
        kernel = hmc(lambda x: 0.0, {}, 1.0, 4, jitter=jitter)
        return np.diff(sample(KEY, kernel, 0.0, 2001).positions)

    fixed = moves(0.0)
    steps = np.round(4 * moves(0.5) / fixed)[np.abs(fixed) > 0.1]
    values, counts = np.unique(steps, return_counts=True)
    assert values.tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(counts / len(steps), 0.2, atol=0.04)


@pytest.mark.parametrize("sampler", [hmc, rgeo.mcmc.nuts, rgeo.mcmc.sgld, rgeo.mcmc.sghmc])
@pytest.mark.parametrize(
    ("manifolds", "step_size", "start", "message"),
    [
        ({"w": rgeo.Birkhoff()}, 0.1, None, "Birkhoff.*'w'.*no exp"),
        (rgeo.Product((rgeo.Birkhoff(), (2, 2))), 0.1, None, "no exp"),
        (SPHERE, 0.0, None, "step_size.*above 0"),
        (SPHERE, 0.1, [2.0, 0], r"'w'.*rgeo\.project"),
        (SPHERE, 0.1, [-1.0, 0], "start is nan"),
        (SPHERE, 0.1, [0.0, 1], "gradient in leaf 'w'"),
    ],
)
def test_slips_are_named(sampler, manifolds, step_size, start, message):
    with pytest.raises(ValueError, match=message):
        sampler(lambda p: jnp.sqrt(p["w"][0]), manifolds, step_size).init({"w": np.array(start)})


def test_a_chain_comes_in_from_far_out_in_the_tail():
    run = sample(KEY, hmc(lambda x: -((x - 3) ** 2) / 2e-6, {}, 5e-4, 10), 0.0, 100, 500)
    np.testing.assert_allclose(run.positions, 3, atol=1e-2)
