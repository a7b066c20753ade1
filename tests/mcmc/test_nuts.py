import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import rgeo
from rgeo.mcmc import nuts
from tests.cases import MANIFOLDS, VARIANTS, each, having
from tests.targets import assert_mean, long_run, optimized, vmf, vmf_mean

KEY, SPHERE, POLE = jax.random.key(0), rgeo.Sphere(), np.array([1.0, 0, 0])


def draw(logdensity, manifolds, start, samples=600):
    run = long_run(KEY, nuts(logdensity, manifolds), start, samples, 200, num_chains=64, tune=True)
    assert run.divergent.mean() < 0.01
    return jax.tree.map(lambda x: np.asarray(x, float), run.positions)


def test_steps_from_exact_draws_keep_a_skewed_target_at_short_and_long_steps():
    """Long steps make the weights unequal, and short ones leave the turn test to end the path."""
    count, rng = 60_000, np.random.default_rng(0)
    logs = np.log(rng.gamma([0.7, 4], size=(count, 2))).astype("f")

    @optimized
    def move(step_size, starts):
        init, step = nuts(lambda x: jnp.sum(jnp.array([0.7, 4]) * x - jnp.exp(x)), {}, step_size)

        def chain(key, x):
            return jax.lax.scan(lambda s, k: step(k, s), init(x), jax.random.split(key, 3))[0]

        return jax.vmap(chain)(jax.random.split(KEY, count), starts).position

    for step_size in (0.35, 0.8):
        found = np.asarray(move(step_size, logs), float)
        assert np.mean(found != logs) > 0.95
        shares = scipy.special.gammainc([0.7, 4], np.exp(found))  # Uniform, if the target is kept.
        for power, moment in [(1, 0), (2, 1 / 12)]:
            values = (shares - 0.5) ** power
            assert np.all(np.abs(values.mean(0) - moment) < 4 * values.std(0) / count**0.5)


def test_a_free_path_on_a_sphere_stops_at_the_first_doubling_past_half_a_turn():
    run = rgeo.mcmc.sample(KEY, nuts(lambda x: 0.0, SPHERE, 0.1, max_depth=6), POLE, 300)
    stats = jax.device_get(run.stats)
    half_turn = np.pi / (0.1 * np.sqrt(2 * stats["energy"]))  # In steps: all energy is kinetic.
    depth = np.ceil(np.log2(half_turn + 1))
    assert set(depth) >= {4, 5, 6, 7}
    np.testing.assert_array_equal(stats["tree_depth"], np.minimum(depth, 6))
    np.testing.assert_array_equal(stats["reached_max_treedepth"], depth > 6)
    np.testing.assert_array_equal(stats["n_steps"], 2 ** stats["tree_depth"] - 1)
    assert run.grad_evals == stats["n_steps"].sum()
    np.testing.assert_allclose(run.acceptance_probs, 1, atol=1e-4)


def test_a_free_path_with_steps_of_about_half_a_turn_stops():
    stats = rgeo.mcmc.sample(KEY, nuts(lambda x: 0.0, SPHERE, 2.5, max_depth=6), POLE, 300).stats
    angles = 2.5 * np.sqrt(2 * stats["energy"])
    swings = np.abs(angles - np.pi) < 1
    assert swings.sum() > 50 and np.all(stats["n_steps"][swings] == 1)


@each("target", [(2, 1), (3, 0), (3, 2), (3, 1e4), (200, 100)], ["(3, 2)"])
def test_von_mises_fisher(target):
    size, sharpness = target
    height = draw(lambda x: sharpness * x[0], SPHERE, np.eye(size)[1], 1000)[..., 0]
    mean = vmf_mean(size, sharpness)
    square = 1 - (size - 1) * mean / sharpness if sharpness else 1 / size
    assert_mean(1 - height, 1 - mean)
    assert_mean(1 - height**2, 1 - square)


@pytest.mark.exhaustive
@pytest.mark.parametrize("m", [rgeo.Stiefel(), rgeo.Stiefel("canonical")], ids=repr)
def test_a_frame_whose_first_column_is_von_mises_fisher(m):
    x, mean = draw(lambda x: 6 * x[0, 0], m, np.eye(4, 2), 1000), vmf_mean(4, 6)
    assert_mean(x[..., 0, 0], mean)
    assert_mean(x[..., 0, 1] ** 2, mean / 6)  # A third of what the first column leaves of the row.


@pytest.mark.exhaustive
@pytest.mark.parametrize("sharpness", [0, 3])
def test_rotations(sharpness):
    x = draw(lambda x: sharpness * jnp.trace(x), rgeo.SpecialOrthogonal(), np.eye(3), 1000)
    angles = np.linspace(0, np.pi, 2001)
    gaps = 2 - 2 * np.cos(angles)  # 3 less the trace, and the uniform density of the angle too.
    weights = gaps * np.exp(-sharpness * gaps)
    for power in (1, 2):
        exact = np.trapezoid(gaps**power * weights) / np.trapezoid(weights)
        assert_mean((3 - np.linalg.trace(x)) ** power, exact, scale=2 * exact)


@pytest.mark.exhaustive
def test_the_ball():
    ball, centre = rgeo.PoincareBall(), np.float32([0.6, -0.3])
    x = draw(lambda x: -ball.squared_dist(centre, x), ball, np.zeros(2), 1000)
    squares = np.sum((x - centre) ** 2, -1) / (1 - np.sum(x**2, -1)) / (1 - centre @ centre)

    def moment(power):  # A circle of radius r has length 2π sinh r.
        return scipy.integrate.quad(lambda r: r**power * np.exp(-(r**2)) * np.sinh(r), 0, 12)[0]

    for power in (1, 2):
        assert_mean(np.arccosh(1 + 2 * squares) ** power, moment(power) / moment(0))


@pytest.mark.exhaustive
def test_wishart():
    scale, freedom = np.array([[1, 0.5], [0.5, 2]]), 6

    def logdensity(x):
        return (freedom * jnp.log(jnp.linalg.det(x)) - jnp.sum(np.linalg.inv(scale) * x)) / 2

    x = draw(logdensity, rgeo.SPD(), np.eye(2), 1000)
    assert_mean(x, freedom * scale)
    assert_mean(np.linalg.det(x), freedom * (freedom - 1) * np.linalg.det(scale))


@pytest.mark.exhaustive
@pytest.mark.parametrize("counts", [(2, 3, 10), (0.5, 0.5, 0.5)], ids=str)
def test_dirichlet(counts):
    counts, exact = np.array(counts), scipy.stats.dirichlet(counts)
    x = draw(lambda x: (counts - 0.5) @ jnp.log(x), rgeo.Simplex(), np.ones(3) / 3, 2000)
    assert_mean(x, exact.mean())
    assert_mean((x - exact.mean()) ** 2, exact.var())


@pytest.mark.exhaustive
def test_a_mixed_tree_with_scales_a_millionfold_apart():
    product = rgeo.Product((SPHERE, 3), (rgeo.Positive(), 1))
    widths, counts = np.array([1e-3, 1e3]), np.array([20.0, 30, 50])

    def logdensity(p):
        direction, size = product.unpack(p["both"])
        flat = -jnp.sum((p["free"] / widths - 3 * direction[0]) ** 2) / 2
        shares = (counts - 0.5) @ jnp.log(p["shares"])
        return flat + shares + vmf(direction) + 3 * jnp.log(size[0]) - size[0]

    start = {"both": np.array([1.0, 0, 0, 1]), "shares": np.ones(3) / 3, "free": np.ones(2), "n": 7}
    found = draw(logdensity, {"both": product, "shares": rgeo.Simplex()}, start)
    assert_mean(found["both"][..., [0, 3]], [vmf_mean(3, 5), 3])
    assert_mean(found["shares"], counts / 100)
    assert_mean(found["free"], 3 * vmf_mean(3, 5) * widths)
    assert np.all(found["n"] == 7)


def test_a_wall_of_nan_is_counted_as_divergence_and_leaves_the_target_exact():
    kernel = nuts(lambda x: jnp.where(x > 0, -(x**2) / 2, jnp.nan), {}, 0.3)
    run = long_run(KEY, kernel, 1.0, 3000, 100, num_chains=64)
    assert np.all(run.n_divergent > 100)
    assert_mean(run.positions, np.sqrt(2 / np.pi))


@each("case", having("exp", MANIFOLDS | VARIANTS), ())
def test_tuning_runs_on_every_manifold_with_geodesics(case):
    x = case.point()
    kernel = nuts(lambda y: -50 * jnp.sum(jnp.abs(y - x) ** 2), case.manifold, max_depth=4)
    run = rgeo.mcmc.sample(KEY, kernel, x, 30, 60, tune=True)
    rgeo.check(run.positions[-1], case.manifold)
    assert run.acceptance_probs.mean() > 0.4 and run.n_rejected < 15


def test_memory_grows_with_the_depth_and_not_with_the_path():
    def temporaries(depth):
        init, step = nuts(lambda x: -x @ x, {}, max_depth=depth)
        program = jax.jit(step).lower(KEY, init(np.ones(1000))).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporaries(20) < 2 * temporaries(10)


@pytest.mark.parametrize("depth", [0, 2.5, 31])
def test_a_bad_depth_is_named(depth):
    with pytest.raises(ValueError, match="max_depth"):
        nuts(vmf, SPHERE, max_depth=depth)
