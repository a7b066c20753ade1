"""Units, half precision and the ends of a dtype's range. `check_manifold` sweeps usual points."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.manifolds._core.manifold import has
from tests.cases import EVERY_OPTIMIZER, MANIFOLDS, each, normal, stepper

LAGS = np.abs(np.arange(64)[:, None] - np.arange(64))
AWKWARD = {
    "correlated": (rgeo.SPD(), 0.8**LAGS, 1e-4 * np.eye(64), jnp.bfloat16),
    "large": (rgeo.SPD(), 6e4 * np.eye(2), np.eye(2), jnp.float16),
    "near the edge": (rgeo.PoincareBall(), [0.996, 0], [0, 1e-5], jnp.bfloat16),
    "far": (rgeo.Lorentz(), [6e4, 6e4], [1, 1], jnp.float16),
    "subnormal": (rgeo.Positive(), 1e-6, 1e-7, jnp.float16),
    "huge": (rgeo.Positive(), 1e37, 1e30, jnp.float32),
}


@each("case", AWKWARD)
def test_a_small_step_moves_by_no_more_than_itself_and_a_rounding(case):
    m, (x, u) = case[0], (jnp.asarray(a, case[3]) for a in case[1:3])
    y = rgeo.apply_updates(x, u, m)
    rgeo.check(y, m)
    moved, step, size = (np.abs(np.float64(a)).max() for a in (np.float64(y) - np.float64(x), u, x))
    assert moved <= 1.01 * step + float(jnp.finfo(case[3]).eps) * size + 1e-7


@each("case", MANIFOLDS, ("lorentz", "affine", "fixed-rank", "positive"))
def test_what_check_accepts_every_operation_can_use_and_a_step_does_not_jump(case):
    m, x = case.manifold, np.asarray(case.point())
    points = np.stack([x * np.float32(10.0**power) for power in range(-30, 31, 6)])

    @jax.jit
    @jax.vmap
    def probe(y):
        kick = m.project_tangent(y, jnp.abs(y) * normal(case.shape, 0, x.dtype) * 1e-7)
        results = [m._take_step(y, kick) / jnp.abs(y).max(), m.norm(y, kick)]
        results += [m.dist(x, y)] if has(m, "dist", iterative=True) else []
        return m.residual(y).max() <= 1e-4, results

    accepted, results = probe(points)
    assert all(np.isfinite(result[accepted]).all() for result in results)
    expected = points / np.abs(points).reshape(len(points), -1).max(1).reshape(-1, *[1] * x.ndim)
    large = np.abs(points).reshape(len(points), -1).max(1) > 1e-20
    np.testing.assert_allclose(results[0][accepted & large], expected[accepted & large], atol=1e-4)


def test_covariances_that_lack_rank_are_refused_with_the_cure():
    signals = normal((100, 6, 200))
    signals -= signals.mean(1, keepdims=True)
    covariances, m = signals @ signals.mT / 200, rgeo.SPD()
    assert np.all(m.residual(covariances) >= 1)
    with pytest.raises(ValueError, match=r"shrink it.*rgeo\.project"):
        rgeo.check(covariances, m)
    mended = m.project(covariances)
    rgeo.check(mended, m)
    assert np.isfinite(m.log(mended, mended[::-1])).all()


@each("make", EVERY_OPTIMIZER, ("sgd", "adam"))
def test_no_optimizer_hides_an_infinite_gradient(make):
    manifolds = {
        name: MANIFOLDS[name].manifold for name in ("positive", "ball", "lorentz", "stiefel")
    }
    params = {name: MANIFOLDS[name].point() for name in manifolds}
    tx, grads = make(0.1, manifolds), jax.tree.map(lambda x: x.at[0, 1].set(jnp.inf), params)
    moved = jax.jit(lambda: stepper(tx, manifolds)(params, tx.init(params), grads)[0])()
    assert not any(np.isfinite(x).all() for x in moved.values())


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_lorentz_points_stay_finite_however_far_they_are_pushed(dtype):
    m, drift = rgeo.Lorentz(), normal((64, 4)) / 10
    x, tx, noise = m.origin((64, 4), dtype), rgeo.adam(0.02, m), normal((3000, 64, 4), 1)
    grads = jnp.asarray(np.concatenate([drift + noise, 10 * drift + noise / 10]), dtype)
    end = jax.lax.scan(lambda carry, g: (stepper(tx, m)(*carry, g), None), (x, tx.init(x)), grads)[
        0
    ][0]
    rgeo.check(end, m)
    assert np.median(m.dist_origin(end)) > 20


# The shape of a point, and the power of the points' unit that distances have.
WITH_UNITS = {
    "euclidean": (rgeo.Euclidean(ndim=1), (3,), 1),
    "symmetric": (rgeo.Symmetric(), (3, 3), 1),
    "positive": (rgeo.Positive(), (), 0),
    "affine": (rgeo.SPD(), (3, 3), 0),
    "log-euclidean": (rgeo.SPD("log_euclidean"), (3, 3), 0),
    "bures-wasserstein": (rgeo.SPD("bures_wasserstein"), (3, 3), 1 / 2),
    "stein": (rgeo.SPD("stein"), (3, 3), 0),
    "psd": (rgeo.FixedRankPSD(), (4, 2), 1),
    "fixed-rank": (rgeo.FixedRank((3, 2)), (5, 2), 2),
    "siegel": (rgeo.SiegelUpperHalf(), (2, 2), 0),
    "product": (rgeo.Product((rgeo.Euclidean(ndim=1), 2), (rgeo.Skew(), (2, 2))), (6,), 1),
}
UNITS = 10.0 ** np.arange(-15, 16, 3)


def assert_free_of_units(f, units=UNITS, tolerance=1e-4):
    """`f` takes a unit, and gives results by name, each with the power of the unit that it has."""
    powers = {}

    @jax.jit
    def values(unit):
        results = f(unit)
        powers.update({name: power for name, (_, power) in results.items()})
        return {name: value for name, (value, _) in results.items()}

    expected = values(np.float32(1))
    for unit in units:
        for name, value in values(np.float32(unit)).items():
            error = np.abs(np.asarray(value, complex) / unit ** powers[name] - expected[name]).max()
            assert error <= tolerance * np.abs(expected[name]).max(), (name, unit)


@each("case", WITH_UNITS, ("affine", "fixed-rank"))
def test_no_method_depends_on_the_unit(case):
    (m, shape, power), key = case, jax.random.key(0)
    points = np.asarray(m.random(key, (2, *shape)))
    step, egrad = normal((2, *shape), 1, points.dtype) / 4

    def results(unit):
        x, y = points[0] * unit, points[1] * unit
        u = m.project_tangent(x, step * unit)
        found = {
            "project": (m.project(x + u), 1),
            "residual": (1 + m.residual(x), 0),
            "norm": (m.norm(x, u * 1e-5), power),
            "retract": (m.retract(x, u), 1),
            "transport": (m.transport(x, y, u), 1),
            "gradient": (m.gradient(x, egrad * unit ** (power - 1)), 1 - power),
        }
        if has(m, "exp"):
            found["exp"] = m.exp(x, u), 1
            found["dist"] = m.dist(x, y), power
        return found | ({"log": (m.log(x, y), 1)} if has(m, "log") else {})

    assert_free_of_units(results)


@each("centre", {"mean": rgeo.frechet_mean, "median": rgeo.geometric_median})
@each("case", {n: case for n, case in WITH_UNITS.items() if has(case[0], "log")}, ("affine",))
def test_no_centre_depends_on_the_unit(case, centre):
    points = np.asarray(case[0].random(jax.random.key(0), (9, *case[1])))
    # Magnetic fields have covariances of 1e-26 square teslas.
    units = [*UNITS, 1e-26] if isinstance(case[0], rgeo.SPD) else UNITS
    assert_free_of_units(lambda unit: {"centre": (centre(case[0], points * unit), 1)}, units)


@each("case", {k: case for k, case in WITH_UNITS.items() if has(case[0], "log")}, ("euclidean",))
def test_the_means_gradient_does_not_depend_on_the_unit(case):
    m, shape, _ = case
    points = np.asarray(m.random(jax.random.key(0), (4, *shape)))
    gradient = jax.grad(lambda x: rgeo.frechet_mean(m, x).sum().real)
    assert_free_of_units(lambda unit: {"gradient": (gradient(points * unit), 0)})


def test_a_mean_of_motions_has_the_same_rotation_whatever_the_translations_unit():
    angles, shifts, m = normal(8) / 2, normal((8, 2), 1), rgeo.SpecialEuclidean()
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    motions = m.pack(turns.transpose(2, 0, 1), np.float32(UNITS[:, None, None] * shifts))
    rotations, translations = m.unpack(rgeo.frechet_mean(m, motions))
    np.testing.assert_allclose(rotations[:, 1, 0], np.sin(angles.mean()), atol=1e-6)
    np.testing.assert_allclose(
        translations / UNITS[:, None], [shifts.mean(0)] * len(UNITS), atol=1e-6
    )


def test_close_log_euclidean_pairs_lose_no_digits_to_the_unit():
    x, m = np.diag(np.float32([1, 2])), rgeo.SPD("log_euclidean")
    found = m.dist(x * 2.0**-50, x * 2.0**-50 * (1 + 2.0**-12))
    np.testing.assert_allclose(found, np.sqrt(2) * np.log1p(2.0**-12), rtol=2e-3)


def test_no_matrix_power_or_its_derivatives_depend_on_the_unit():
    x, v = np.float32([[2, 1], [1, 3]]), np.float32([[1, 2], [2, 0]])

    def results(unit):
        slope = jax.value_and_grad(lambda x: rgeo.linalg.powm(x, -1).sum())
        (value, gradient), (_, second) = jax.jvp(slope, (x * unit,), (v * unit,))
        return {"value": (value, -1), "gradient": (gradient, -2), "second": (second, -2)}

    assert_free_of_units(results)


def test_a_von_mises_fisher_mean_may_have_any_length():
    key, mean, x = jax.random.key(0), normal((4, 3)), np.eye(4, 3, dtype="float32")[[0, 1, 2, 0]]

    def results(unit):
        return {
            "draw": (rgeo.distributions.von_mises_fisher(key, mean * unit, 5.0), 0),
            "density": (rgeo.distributions.von_mises_fisher_log_prob(mean * unit, 5.0, x), 0),
        }

    assert_free_of_units(results, [1e-35, 1e-25, 1e20, 1e35])


WITH_A_RADIUS = {
    "sphere": lambda radius: rgeo.Sphere(radius=radius),
    "ball": lambda radius: rgeo.PoincareBall(1 / radius / radius),
    "lorentz": lambda radius: rgeo.Lorentz(1 / radius / radius),
    "stereographic": lambda radius: rgeo.Stereographic(1 / radius / radius),
}


@each("make", WITH_A_RADIUS, ("sphere", "lorentz"))
def test_no_method_depends_on_the_unit_of_a_radius(make):
    points, step = np.asarray(make(1.0).random(jax.random.key(0), (2, 3, 4))), normal((3, 4)) / 8

    def results(unit):
        m, x, y = make(unit), points[0] * unit, points[1] * unit
        u = m.project_tangent(x, step * unit)
        found = {"retract": m.retract(x, u), "flow": m.geodesic_flow(x, u)[1], "log": m.log(x, y)}
        found |= {"transport": m.parallel_transport(x, y, u), "dist": m.dist(x, y)}
        return {name: (value, 1) for name, value in found.items()}

    assert_free_of_units(results)
