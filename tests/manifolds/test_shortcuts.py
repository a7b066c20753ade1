"""Large leaves take shortcuts. Here small ones do too, and are held to the plain formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

import rgeo
from rgeo._backend import shortcuts
from tests.cases import Case, each, normal, same_bits, stepper

# No other test has these shapes, so none shares a traced program with the ones here.
CASES = {
    "sphere": Case(rgeo.Sphere(radius=1.5), (11, 36)),
    "ball": Case(rgeo.PoincareBall(0.7), (11, 36)),
    "lorentz": Case(rgeo.Lorentz(0.7), (11, 13)),
    "stiefel": Case(rgeo.Stiefel(), (11, 7, 5)),
    "affine": Case(rgeo.SPD(), (33, 3, 3)),
    "stereographic": Case(rgeo.Stereographic(0.6), (11, 13)),
    "canonical": Case(rgeo.Stiefel("canonical"), (11, 7, 5)),
    "canonical-square": Case(rgeo.Stiefel("canonical"), (11, 5, 5)),
    "canonical-wide": Case(rgeo.Stiefel("canonical"), (11, 5, 7)),
    "grassmann": Case(rgeo.Grassmann(), (11, 5, 7)),
    "rotations": Case(rgeo.SpecialOrthogonal(), (11, 3, 3)),
    "stein": Case(rgeo.SPD("stein"), (11, 6, 6)),
}
ROWS = {name: CASES[name] for name in ("sphere", "ball", "lorentz")}
RATE = optax.linear_schedule(0.05, 0.2, 3)
# Each optimiser, and the same from its public links.
RULES = {
    "adamw": (
        lambda m: rgeo.adamw(RATE, m, weight_decay=0.5),
        lambda m: [
            rgeo.scale_by_adam(m),
            optax.scale_by_learning_rate(RATE),
            rgeo.geodesic_decay(RATE, m, weight_decay=0.5),
        ],
    ),
    "nadam": (
        lambda m: rgeo.nadam(0.1, m),
        lambda m: [rgeo.scale_by_adam(m, nesterov=True), optax.scale(-0.1)],
    ),
    "momentum": (
        lambda m: rgeo.sgd(0.02, m, momentum=0.8, dampening=0.1),
        lambda m: [rgeo.trace(0.8, m, dampening=0.1), optax.scale(-0.02)],
    ),
}
SIZES = 10.0 ** np.array([-30, -12, -5, -2, -1, 0, 1, 4, 12, 25, 37], "f")[:, None]


@pytest.fixture(autouse=True)
def _all_leaves_are_large(monkeypatch):
    monkeypatch.setattr(shortcuts, "FEWEST_ENTRIES", 0)


def by_formulas(m):
    """`m` in a subclass, for which the fused methods call their parts."""
    same = {
        name: lambda self, *args, name=name: getattr(type(m), name)(self, *args)
        for name in ("project", "project_tangent")
    }
    return type("Plain", (type(m),), same)(**vars(m))


def adder(tx, m):
    def step(x, state, grad):
        updates, state = rgeo.as_additive(tx, m).update(grad, state, x)
        return optax.apply_updates(x, updates), state

    return step


def run(step, tx, x, grads):
    return jax.lax.scan(lambda carry, grad: (step(*carry, grad), None), (x, tx.init(x)), grads)[0]


def assert_rows_close(found, expected, tolerance):
    found, expected = (np.float64(a).reshape(len(a), -1) for a in (found, expected))
    error, size = np.abs(found - expected).max(1), np.abs(expected).max(1)
    assert np.all(error <= tolerance * size), error / size


@each("case", CASES, ("sphere", "ball", "lorentz", "stiefel", "affine"))
@each("rule", RULES, ["adamw"])
def test_the_fused_step_is_the_chain_of_public_links(case, rule):
    m, x, grads = case.manifold, case.point(), normal((4, *case.shape)) / 4
    grads[:, 0], grads[2, 1] = 0, 30 * grads[2, 1]
    tx, plain = rule[0](m), by_formulas(m)
    links = optax.chain(rgeo.riemannian_gradient(plain), *rule[1](plain))
    expected, state = run(stepper(links, plain), links, x, grads)
    for step in (stepper(tx, m), adder(tx, m))[: 2 if len(case.shape) == 2 else 1]:
        found, fused_state = run(step, tx, x, grads)
        assert_rows_close(found, expected, 1e-5)
        for a, b in zip(*map(jax.tree.leaves, (fused_state, state)), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max())


@each("case", {name: CASES[name] for name in ("sphere", "lorentz", "stiefel")})
def test_a_nearly_normal_gradient_keeps_its_length(case):
    m, x = case.manifold, np.asarray(case.point())
    outward = x * np.float32([-1] + [1] * 12) if isinstance(m, rgeo.Lorentz) else x
    grad = normal(x.shape) + np.float32(3000) * (outward.T * (np.arange(11) % 2)).T.astype("f")
    tx = rgeo.adam(0.1, m, b2=0.0)
    found = jax.jit(lambda: tx.update(grad, tx.init(x), x)[1][2].nu)()
    u = m.gradient(x, grad)
    np.testing.assert_allclose(found, m.inner(x, u, u), rtol=5e-3)


@each("case", ROWS)
def test_steps_of_any_length_land_where_the_formula_does(case):
    m, x, u = case.manifold, case.point(), normal(case.shape) * SIZES
    add = jax.jit(lambda u: adder(optax.identity(), m)(x, (), u)[0])
    expected = by_formulas(m).retract(x, u)
    for found in (rgeo.apply_updates(x, u, m), add(u)):
        rgeo.check(found, m, tolerance=2e-6)
        # On the hyperboloid, steps that would leave float32's range are cut in different ways.
        rows = 9 if isinstance(m, rgeo.Lorentz) else 11
        assert_rows_close(found[:rows], expected[:rows], 2e-5)
    assert same_bits(rgeo.apply_updates(x * 1.001, 0 * u, m), x * 1.001)
    assert same_bits(add(0 * u), x)
    for bad in (np.inf, np.nan):
        u[3, 2] = bad
        for found in (rgeo.apply_updates(x, u, m), add(u)):
            assert np.isfinite(found).all(1).tolist() == [row != 3 for row in range(11)]


@each("case", ROWS, ["lorentz"])
def test_the_whole_step_lands_at_any_size_of_gradient(case):
    m, x, grad = case.manifold, case.point(), normal(case.shape) * SIZES / 100
    tx = rgeo.sgd(1.0, m, momentum=0.9)
    found, expected = (jax.jit(f(tx, m))(x, tx.init(x), grad)[0] for f in (adder, stepper))
    rgeo.check(found, m, tolerance=2e-6)
    assert_rows_close(found[:9], expected[:9], 2e-5)


def test_far_out_on_the_hyperboloid_a_step_keeps_its_length():
    m, shape = CASES["lorentz"].manifold, CASES["lorentz"].shape
    rays = m.project_tangent(m.origin(shape), normal(shape))
    x = m.exp_origin(
        rays / m.norm(m.origin(shape), rays)[:, None] * np.arange(11.0, dtype="f")[:, None]
    )
    for length in (0.1, 0.4, 2.0):
        for u in (m.from_frame(x, m.carry(x, normal(shape, 1))), m.log(x, m.origin(shape) + 0 * x)):
            u = u[1:] * (length / m.norm(x, u)[1:, None])
            y = rgeo.apply_updates(x, jnp.concatenate([0 * u[:1], u]), m)
            rgeo.check(y, m, tolerance=2e-6)
            expected = np.arcsinh(0.7**0.5 * length) / 0.7**0.5
            np.testing.assert_allclose(m.dist(x, y)[1:], expected, rtol=3e-3)


@pytest.mark.parametrize("make", [stepper, adder])
def test_a_run_to_the_end_of_the_hyperboloids_range_stays_finite(make):
    m, tx = rgeo.Lorentz(), rgeo.adam(0.02, rgeo.Lorentz())
    grads = normal((4000, 67, 4)) + normal((67, 4), 1) / 10
    assert np.isfinite(run(make(tx, m), tx, m.origin((67, 4)), grads)[0]).all()


def test_badly_conditioned_matrices_and_long_steps_stay_definite():
    case = CASES["affine"]
    turns = rgeo.Stiefel().random(jax.random.key(0), case.shape)
    sizes = np.float32(10.0 ** -np.outer(np.linspace(0, 3, 33), [0, 1, 2]))
    x = rgeo.SPD().project(turns * sizes[:, None] @ turns.mT)
    for size in (0, 1e-3, 1, 1e4, 1e30):
        u = np.float32(size) * normal(case.shape)
        found = rgeo.apply_updates(x, u, case.manifold)
        rgeo.check(found, case.manifold)
        assert_rows_close(found[:16], case.manifold.retract(x, u)[:16], 1e-4 if size else 0)


@each("case", CASES, ["sphere"])
def test_a_step_has_derivatives(case, x64):
    m, x = case.manifold, case.point(dtype="float64")

    @jax.jit
    def end(rate, grad):
        tx = rgeo.adam(rate, m)
        return stepper(tx, m)(*adder(tx, m)(x, tx.init(x), grad), grad)[0]

    check_grads(end, (0.1, normal(case.shape, 0, "float64")), 1, ["rev"], eps=1e-6)


@each("case", CASES, ["sphere"])
def test_stacked_and_masked_leaves_equal_their_solo_runs(case):
    m, x, grads = case.manifold, case.point(), normal((4, 2, *case.shape))
    grads[1] += 100 * np.asarray(x)
    flags = [True, False, True, False]
    tx = rgeo.adamw(0.1, m, weight_decay=0.5, mask=flags)
    for found, flag, grad in zip(
        run(adder(tx, m), tx, [x] * 4, list(grads))[0], flags, grads, strict=True
    ):
        solo = rgeo.adamw(0.1, m, weight_decay=0.5 * flag)
        assert_rows_close(found, run(stepper(solo, m), solo, x, grad)[0], 1e-4)


def test_as_additive_retracts_on_its_own_manifold_and_after_later_links():
    m, x, grad = CASES["sphere"].manifold, CASES["sphere"].point(), normal((11, 36))
    adam = rgeo.adam(0.5, m)
    for tx, other in [(adam, rgeo.Exact(m)), (optax.chain(adam, optax.scale(0.3)), m)]:
        found, expected = (jax.jit(f(tx, other))(x, tx.init(x), grad)[0] for f in (adder, stepper))
        assert_rows_close(found, expected, 2e-6)


def test_decay_of_definite_matrices_is_right_in_the_metric_however_they_are_scaled():
    case = CASES["affine"]
    scales = np.float32(10.0 ** -np.outer(np.linspace(0, 2, 33), [1, 2, 0]))
    x = case.point() * scales[:, None] * scales[..., None]
    m = case.manifold
    expected = 0.5 * m.log(x, m.origin(x.shape))
    assert np.all(m.norm(x, m.decay_update(x, 0.5) - expected) < 1e-3 * m.norm(x, expected))
