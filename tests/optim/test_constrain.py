import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, VARIANTS, add, descend, each, normal, same_bits

SPHERE, STIEFEL = rgeo.Sphere(), rgeo.Stiefel()


def test_it_goes_where_lift_and_retraction_go_and_has_the_same_state():
    manifolds = {"w": STIEFEL, "e": rgeo.PoincareBall()}
    params = {"w": jnp.eye(5, 2), "e": jnp.zeros((3, 2)), "b": jnp.ones(2)}
    recipe = optax.chain(
        optax.clip_by_global_norm(1.0), optax.scale_by_adam(), optax.scale_by_learning_rate(0.1)
    )
    ours, lifted = rgeo.constrain(recipe, manifolds), rgeo.lift(recipe, manifolds)

    def grad(params, i):
        return jax.tree.map(lambda x: jnp.sin(3 * x + i), params)

    expected = descend(lifted, manifolds, params, grad, 20)
    chex.assert_trees_all_close(add(ours, params, grad, 20), expected, atol=1e-5)
    assert same_bits(ours.init(params), lifted.init(params))


CURVED = {
    name: case for name, case in (MANIFOLDS | VARIANTS).items() if "euclidean" not in name[:9]
}
IN_DTYPES = {
    f"{name}-{kind}": (case, kind)
    for name, case in CURVED.items()
    for kind in ("float32", "bfloat16")[: 1 if case.complex else 2]
}


@each("setting", IN_DTYPES, ("stiefel-float32", "lorentz-bfloat16"))
def test_it_lands_for_any_finite_gradient_and_rate(setting):
    case, kind = setting
    m, x = case.manifold, case.point(dtype=kind)
    noise = jnp.asarray(normal((8, *case.shape), 1, case.dtype("float32")))

    def worst(size, rate):
        tx = rgeo.constrain(optax.sgd(rate, momentum=0.5), m)
        path = add(tx, x, lambda x, i: (size * noise[i]).astype(x.dtype), 8)
        return jax.vmap(lambda x: rgeo.residual(x, m))(path).max()

    sizes, rates = np.meshgrid([0, 1e-20, 1, 50, 1e10, 1e30, 3e37], [1e-3, 1, 1e3, 1e20])
    found = np.vectorize(jax.jit(worst))(sizes, rates)
    np.testing.assert_array_less(found, 1e-4 if kind == "float32" else 2**-6)


def test_a_run_goes_on_after_one_large_gradient():
    x, pull = STIEFEL.random(jax.random.key(0), (16, 4)), normal((16, 4))
    spike = 50 * normal((16, 4), 1)
    tx = rgeo.constrain(optax.sgd(0.01), STIEFEL)
    path = add(tx, x, lambda x, i: jnp.where(i == 5, spike, -pull), 1500)
    left, _, right = np.linalg.svd(pull, full_matrices=False)
    np.testing.assert_allclose(path[-1], left @ right, atol=1e-4)


@each("name", ("simplex", "birkhoff"), ["simplex"])
def test_it_converges_to_an_edge(name):
    m, goal = rgeo.Simplex(), np.float32([0.5, 0.5] + [0] * 48)
    if name == "birkhoff":
        m, goal = rgeo.Birkhoff(), (np.eye(6) + np.roll(np.eye(6), 1, 0)).astype("float32") / 2
    tx = rgeo.constrain(optax.adam(0.01), m)
    path = add(tx, m.origin(goal.shape), lambda x, i: x - goal, 1000)
    assert rgeo.residual(path, m) < 1e-5
    np.testing.assert_allclose(path[-1], goal, atol=5e-3)


@each("case", MANIFOLDS | VARIANTS, ("stiefel", "lorentz"))
def test_weights_with_few_digits_are_brought_back(case):
    m, x = case.manifold, case.point()
    rounded, tx = jnp.round(x, 3), rgeo.constrain(optax.adam(0.1), m)
    found = add(tx, rounded, lambda x, i: 0 * x, 1, tx.init(rounded))[0]
    assert rgeo.residual(found, m) < 1e-5
    np.testing.assert_allclose(found, x, atol=5e-3)


def unit_columns(shape):
    w = normal(shape)
    return w / np.linalg.norm(w, axis=0)


FAR_OFF = {
    "long": (SPHERE, 1.2 * np.eye(3)),
    "short": (SPHERE, 0.02 * normal((4, 64))),
    "scaled": (STIEFEL, 1.2 * np.eye(5, 3)),
    "unit-columns": (STIEFEL, unit_columns((8, 3))),
    # No entry of its Gram matrix is off by 0.1, but its singular values are from 0.7 to 1.3.
    "gaussian": (STIEFEL, unit_columns((4096, 400))),
    "reflection": (rgeo.SpecialOrthogonal(), np.diag([1.0, 1, 1, 1, -1])),
    "lorentz": (rgeo.Lorentz(), np.array([0.5, 0.1, 0.1])),
    "ball": (rgeo.PoincareBall(), np.ones(2)),
    "simplex": (rgeo.Simplex(), np.full(3, 0.5)),
    "asymmetric": (rgeo.SPD(), np.array([[1, 0.5], [0, 1]])),
}


@each("start", FAR_OFF, ("long", "reflection"))
def test_weights_that_are_far_off_are_loud_whenever_they_were_loaded(start):
    m, params = {"w": start[0]}, {"w": jnp.asarray(start[1], "float32")}
    tx, zeros = rgeo.constrain(optax.sgd(0.1), m), jax.tree.map(jnp.zeros_like, params)
    state = jax.jit(tx.init)(params)
    with pytest.raises(ValueError, match=r"'w' is off.*fixed_norm.*hyperball.*rotations"):
        tx.init(params)
    with pytest.raises(ValueError, match="'w' is off"):
        tx.update(zeros, state, params)
    assert np.isnan(jax.jit(tx.update)(zeros, state, params)[0]["w"]).any()


def test_weights_may_be_put_in_place_after_a_compiled_init():
    tx, raw = rgeo.constrain(optax.adam(0.1), STIEFEL), normal((5, 3))
    path = add(tx, STIEFEL.project(raw), lambda x, i: jnp.sin(x), 3, jax.jit(tx.init)(raw))
    assert rgeo.residual(path, STIEFEL) < 1e-6


WRAPPERS = {
    "accumulated": lambda tx: optax.MultiSteps(tx, 2),
    "guarded": lambda tx: optax.apply_if_finite(tx, 3),
}


@each("wrap", WRAPPERS, ["guarded"])
@each("kind", ("float32", "bfloat16"), ["bfloat16"])
def test_optaxs_wrappers_go_inside_or_outside(wrap, kind):
    def manifolds(params):
        return {"c": rgeo.Positive(), "x": rgeo.PoincareBall(params["c"]), "w": SPHERE}

    params = {"c": jnp.ones(()), "x": jnp.full(2, 0.5, kind), "w": SPHERE.origin((3,), kind)}
    params["b"] = jnp.ones(2, kind)

    def grad(params, i):
        return jax.tree.map(lambda x: jnp.cos(x) + (i // 2).astype(x.dtype), params)

    recipe = optax.sgd(0.2)
    inside, outside = (
        add(tx, params, grad, 4)
        for tx in (rgeo.constrain(wrap(recipe), manifolds), wrap(rgeo.constrain(recipe, manifolds)))
    )
    end = jax.tree.map(lambda path: path[-1], inside)
    rgeo.check(end, manifolds(end))
    assert abs(end["c"] - 1) > 0.01
    chex.assert_trees_all_close(inside, outside, atol=1e-5 if kind == "float32" else 0.03)


def test_a_batch_that_is_not_finite_is_skipped():
    tx, x = optax.apply_if_finite(rgeo.constrain(optax.adam(0.1), STIEFEL), 3), jnp.eye(4, 2)
    path = add(tx, x, lambda x, i: jnp.where(i == 1, jnp.nan, jnp.cos(x)), 3)
    assert same_bits(path[0], path[1]) and not same_bits(path[1], path[2])
    rgeo.check(path, STIEFEL)


@each("model", {"ball": rgeo.PoincareBall, "lorentz": rgeo.Lorentz}, ["ball"])
def test_a_learned_curvature_is_learned_curvatures_and_survives_any_gradient(model):
    def manifolds(params):
        return {"c": rgeo.Positive(), "x": model(params["c"])}

    params = {"c": jnp.float32(0.5), "x": model(0.5).random(jax.random.key(0), (4, 3))}
    recipe = optax.adam(0.1)
    ours = rgeo.constrain(recipe, manifolds)
    parts = rgeo.learned_curvature(rgeo.lift(recipe, manifolds(params)), manifolds)

    def grad(params, i):
        return jax.tree.map(lambda x: jnp.sin(x + i), params)

    chex.assert_trees_all_close(add(ours, params, grad, 9), add(parts, params, grad, 9), atol=1e-6)

    def worst(size):
        wild = rgeo.constrain(optax.sgd(size), manifolds)
        path = add(wild, params, lambda p, i: jax.tree.map(lambda g: size * g, grad(p, i)), 9)
        return jax.vmap(lambda p: rgeo.residual(p, manifolds(p)))(path).max()

    np.testing.assert_array_less(np.vectorize(jax.jit(worst))([1.0, 10, 1e3, 1e10, 1e30]), 1e-4)
    broken = add(ours, params, lambda p, i: {"c": jnp.nan * p["c"], "x": p["x"]}, 1)
    assert np.isnan(broken["c"]).all()


def test_slips_name_their_cure():
    with pytest.raises(ValueError, match=r"Sphere\(\)"):
        rgeo.constrain(optax.adam(0.1), rgeo.Sphere)
    with pytest.raises(ValueError, match=r"constrain takes an optimiser"):
        rgeo.constrain(SPHERE, optax.adam(0.1))
    with pytest.raises(ValueError, match=r"twice.*as_additive"):
        rgeo.constrain(rgeo.adam(0.1, SPHERE), SPHERE).init(SPHERE.origin((2,)))
