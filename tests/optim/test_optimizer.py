"""What every optimiser does: updates that may be added, a checked start, and injected numbers."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, OPTIMIZERS, VARIANTS, each, normal

SPHERE = rgeo.Sphere()
JUST_WORK = (
    "sphere",
    "ball",
    "lorentz",
    "stiefel",
    "canonical",
    "grassmann",
    "rotations",
    "affine",
)
RECIPES = {
    "lift": lambda m: rgeo.lift(optax.adamw(0.01), m),
    "adam": lambda m: rgeo.adam(0.03, m),
    "momentum": lambda m: rgeo.sgd(0.003, m, momentum=0.8),
}


def run(tx, m, x, apply, steps=3000):
    """The last iterate under a noisy pull to a nearby point, and the worst residual and step."""
    target = m.retract(x, m.project_tangent(x, normal(x.shape, 1, x.dtype)) / 8)

    def step(carry, noise):
        x, state = carry
        updates, state = tx.update(x - target + noise / 2, state, x)
        sizes = rgeo.residual(x, m), jnp.max(m.norm(x, m.project_tangent(x, updates)))
        return (apply(x, updates), state), sizes

    noise = normal((steps, *x.shape), 2, x.dtype)
    (end, _), (residuals, lengths) = jax.lax.scan(step, (x, tx.init(x)), noise)
    return end, residuals.max(), lengths.max()


def assert_adding_works(tx, m, x):
    added, residual, length = run(tx, m, x, optax.apply_updates)
    exact = run(tx, m, x, lambda x, updates: rgeo.apply_updates(x, updates, m))[0]
    assert residual <= 2 * length**2
    np.testing.assert_allclose(added, exact, atol=length / 8)


@each(
    "case",
    {name: MANIFOLDS[name] for name in JUST_WORK},
    ("lorentz", "stiefel"),
)
@each("recipe", RECIPES, ["adam"])
def test_added_updates_stay_near_the_manifold_and_end_where_retracted_ones_do(case, recipe):
    assert_adding_works(recipe(case.manifold), case.manifold, case.point())


@each("optimizer", OPTIMIZERS, ("lift", "muon"))
def test_every_optimizers_updates_may_be_added(optimizer):
    case = MANIFOLDS["stiefel"]
    assert_adding_works(optimizer(0.01, case.manifold), case.manifold, case.point())


@each("case", MANIFOLDS | VARIANTS, ("product", "simplex"))
def test_added_updates_work_on_every_manifold(case):
    m = case.manifold
    end, residual, length = run(rgeo.sgd(0.01, m), m, case.point(), optax.apply_updates)
    assert np.isfinite(end).all()
    assert residual <= 4 * length**2


@each(
    "wrap",
    {
        "scaled": lambda tx: optax.chain(tx, optax.scale(0.5)),
        "accumulated": lambda tx: optax.MultiSteps(tx, 3),
        "guarded": lambda tx: optax.apply_if_finite(tx, 3),
        "stabilized": lambda tx: rgeo.stabilize(tx, SPHERE),
    },
)
def test_added_updates_pass_through_links_and_wrappers(wrap):
    assert_adding_works(wrap(rgeo.adam(0.03, SPHERE)), SPHERE, MANIFOLDS["sphere"].point())


def test_a_first_step_that_is_long_in_one_direction_is_taken_back():
    m, grad = rgeo.Stiefel(), np.outer(np.sign(normal(64)), np.sign(normal(16, 1)))
    x, tx = m.random(jax.random.key(0), (64, 16)), rgeo.sgd(0.1, m)
    y = x + tx.update(grad, tx.init(x), x)[0]
    assert np.linalg.norm(y, 2) > 2
    np.testing.assert_allclose(y + tx.update(0 * grad, tx.init(x), y)[0], m.project(y), atol=1e-5)


def test_the_way_back_does_not_disturb_a_retraction_far_out(x64):
    m, grad = rgeo.Lorentz(), normal(4, 0, "float64") * 1e-4
    x = np.float64(m.exp_origin(np.float32([0, 6, 0, 8])))  # Its time is good to float32 only.
    tx = rgeo.sgd(0.1, m)
    found = rgeo.apply_updates(x, tx.update(grad, tx.init(x), x)[0], m)
    assert m.dist(found, m.retract(m.project(x), -0.1 * m.gradient(x, grad))) < 1e-4


FAR_OFF = {
    "ball": (rgeo.PoincareBall(), [2.0, 0]),
    "sphere": (SPHERE, [0.0, 0]),
    "lorentz": (rgeo.Lorentz(), [0.0, 1]),
    "stiefel": (rgeo.Stiefel(), 2 * np.eye(3, 2)),
    "reflection": (rgeo.SpecialOrthogonal(), np.diag([1.0, -1])),
    "indefinite": (rgeo.SPD(), np.diag([1.0, -1])),
    "negative": (rgeo.Positive(), -1.0),
}


def first_step(tx, m, x):
    return rgeo.apply_updates(x, tx.update(jnp.ones_like(x), tx.init(x), x)[0], m)


@each("start", FAR_OFF)
def test_a_start_far_off_the_manifold_gives_nan_under_jit(start):
    m, x = start[0], jnp.asarray(start[1], "float32")
    assert np.isnan(jax.jit(lambda x: first_step(rgeo.sgd(0.1, m), m, x))(x)).any()


def test_a_large_reflection_gives_nan_under_jit():
    m, x = rgeo.SpecialOrthogonal(), jnp.diag(jnp.array([1.0, 1, 1, -1]))
    assert np.isnan(jax.jit(lambda x: first_step(rgeo.lift(optax.adam(0.1), m), m, x))(x)).all()


def test_one_rate_for_free_leaves_and_large_matrices_is_warned_of_once():
    manifolds, bias = {"kernel": rgeo.Stiefel()}, jnp.zeros(64)
    params = {"kernel": jnp.eye(64), "bias": bias}
    with pytest.warns(UserWarning, match=r"'kernel'.*64 times less.*rgeo\.lift") as found:
        rgeo.adamw(1e-3, manifolds).init(params)
    assert len(found) == 1
    groups = {"matrix": rgeo.adam(0.1, manifolds), "free": rgeo.adam(1e-3, manifolds)}
    with warnings.catch_warnings(action="error"):
        optax.partition(groups, {"kernel": "matrix", "bias": "free"}).init(params)
        rgeo.lift(optax.adamw(1e-3), manifolds).init(params)
        rgeo.sgd(1e-3, manifolds).init(params)
        rgeo.adam(1e-3, manifolds).init({"kernel": jnp.eye(8, 2), "bias": bias})


def test_an_injected_nesterov_momentum_may_start_at_zero():
    x, grad = jnp.ones(2), jnp.array([1.0, -2])
    momentum = optax.linear_schedule(0, 0.9, 2)
    ours = optax.inject_hyperparams(rgeo.sgd)(0.1, {}, momentum=momentum, nesterov=True)
    theirs = optax.inject_hyperparams(optax.sgd)(0.1, momentum=momentum, nesterov=True)
    states = ours.init(x), theirs.init(x)
    for _ in range(3):
        found, states = zip(
            *(tx.update(grad, s, x) for tx, s in zip((ours, theirs), states, strict=True)),
            strict=True,
        )
        np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_injected_adam_trains_bfloat16_weights(transform):
    x, grad = jnp.array([1, 0], jnp.bfloat16), jnp.array([0, -3], jnp.bfloat16)
    tx = optax.inject_hyperparams(rgeo.adam)(0.125, SPHERE)
    updates = transform(lambda x: tx.update(grad, tx.init(x), x)[0])(x)
    np.testing.assert_allclose(np.float32(updates), [0, 0.125], rtol=1e-2)
