import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import EVERY_OPTIMIZER, each, normal, same_bits

MODELS = {
    "ball": rgeo.PoincareBall,
    "lorentz": rgeo.Lorentz,
    "stereographic": lambda c: rgeo.Stereographic(-c),
}


def on(model):
    return lambda params: {"c": rgeo.Positive(), "x": model(params["c"])}


def added(tx):
    def step(params, state, grads, **extra):
        updates, state = tx.update(grads, state, params, **extra)
        return optax.apply_updates(params, updates), state

    return step


@each("model", MODELS, ["lorentz"])
def test_a_step_is_plain_descent_on_the_curvature_with_points_held_at_their_distances(model, x64):
    x = model(1.0).from_model(normal((4, 2), dtype="float64") / 3, "ball")
    params, u, weights = {"c": jnp.array(1.0), "x": x}, model(1.0).log_origin(x), normal(x.shape, 1)

    def loss(params):
        return params["c"] ** 2 + jnp.sum(weights * params["x"])

    rates = {"c": rgeo.sgd(0.1, on(model)(params)), "x": optax.set_to_zero()}
    tx = rgeo.learned_curvature(optax.partition(rates, {"c": "c", "x": "x"}), on(model))
    found = jax.jit(added(tx))(params, tx.init(params), jax.grad(loss)(params))[0]
    low, high = (loss({"c": c, "x": model(c).exp_origin(u)}) for c in (1 - 1e-6, 1 + 1e-6))
    c = rgeo.Positive().retract(1.0, -0.1 * (high - low) / 2e-6)
    np.testing.assert_allclose(found["c"], c, 1e-8)
    np.testing.assert_allclose(found["x"], model(c).exp_origin(u), 1e-8)


def test_a_stereographic_model_crosses_zero_and_finds_the_curvature_in_one_trace():
    def manifolds(params):
        return {"x": rgeo.Stereographic(params["k"])}

    def distances(params):
        return manifolds(params)["x"].squared_dist(params["x"][:, None], params["x"][None])

    points = normal((8, 2)) / 3
    target, params = distances({"k": 0.8, "x": points}), {"k": jnp.float32(-0.5), "x": points}
    rate = optax.cosine_decay_schedule(0.03, 1500)
    tx = rgeo.learned_curvature(rgeo.adam(rate, manifolds(params)), manifolds)

    @jax.jit
    @chex.assert_max_traces(1)
    def step(params, state):
        return added(tx)(
            params, state, jax.grad(lambda p: jnp.mean((distances(p) - target) ** 2))(params)
        )

    state = tx.init(params)
    for _ in range(1500):
        params, state = step(params, state)
    np.testing.assert_allclose(params["k"], 0.8, 1e-2)


def exact(c):
    return rgeo.Exact(rgeo.PoincareBall(c))


def averaged(rate, manifolds):
    averages = rgeo.exponential_average(0.9, manifolds), rgeo.window_average(0.5, manifolds)
    return optax.chain(rgeo.adam(rate, manifolds), *averages)


OTHERS = {
    "averaged": averaged,
    "strict": lambda *args: rgeo.strict(rgeo.adam(*args)),
    "additive": lambda rate, m: rgeo.as_additive(rgeo.adam(rate, m), m),
    "stabilize": lambda rate, m: rgeo.stabilize(rgeo.adam(rate, m), m, every=2),
    "accumulated": lambda *args: optax.MultiSteps(rgeo.adam(*args), 2),
}
CURVED = {k: make for k, make in EVERY_OPTIMIZER.items() if k not in ("fixed-norm", "hyperball")}


@each("make", CURVED | OTHERS, ["averaged"])
def test_points_and_stored_points_stay_inside_a_ball_that_shrinks_past_them(make):
    params = {"c": jnp.float32(1), "x": jnp.float32([[0.999, 0], [0, -0.9]])}
    grads = {"c": jnp.float32(-1), "x": normal((2, 2)) / 100}
    tx = rgeo.learned_curvature(make(0.05, on(exact)(params)), on(exact))
    step, state = jax.jit(added(tx)), tx.init(params)
    for _ in range(8):
        params, state = step(params, state, grads)
        rgeo.check(params, on(exact)(params))
    assert params["c"] > 1.1
    for keys, leaf in jax.tree.leaves_with_path(state):
        assert np.isfinite(leaf).all()
        if jax.tree_util.keystr(keys).endswith(tuple(f"{name}['x']" for name in POINTS)):
            assert (
                exact(params["c"]).dist(params["x"][1], leaf[1]) < 2
                and params["c"] * leaf[0] @ leaf[0] < 1
            )


POINTS = ".point", ".average", ".current", ".last", ".start"
WRAPPED = {
    "product": (lambda c: rgeo.Product((rgeo.Lorentz(c), 3), (rgeo.Sphere(radius=c), 2)), (2, 5)),
    "transposed": (lambda c: rgeo.Transposed(rgeo.Scaled(rgeo.Lorentz(c), c), 0), (3, 2)),
}


@each("pair", WRAPPED, ["transposed"])
def test_points_follow_inside_wrappers(pair):
    model, shape = pair
    params = {"c": jnp.float32(1), "x": model(1.0).random(jax.random.key(0), shape)}
    tx = rgeo.learned_curvature(rgeo.adam(0.5, on(model)(params)), on(model))
    params, _ = jax.jit(added(tx))(params, tx.init(params), {"c": -9.0, "x": normal(shape)})
    assert params["c"] > 1.4
    rgeo.check(params, on(model)(params))


@each("model", MODELS, ["ball"])
@each("dtype", ["bfloat16", "float16", "float32"], ["bfloat16"])
def test_far_points_keep_their_dtype_and_a_zero_gradient_keeps_their_bits(model, dtype):
    m = model(1.0)
    x = m.exp_origin(
        30 * m.log_origin(m.from_model(np.tanh(normal((50, 3))) / 8, "ball")).astype(dtype)
    )
    params = {"c": jnp.float32(1), "x": x}
    tx = rgeo.learned_curvature(rgeo.sgd(0.1, on(model)(params)), on(model))
    step, state = jax.jit(added(tx)), tx.init(params)
    assert same_bits(step(params, state, {"c": 0.0, "x": 0 * x})[0], params)
    for push in (-1.0, -1.0, 1.0, -1.0):
        params, state = step(params, state, {"c": push, "x": 0 * x})
        rgeo.check(params, on(model)(params))
    assert params["x"].dtype == dtype


def test_a_line_search_finds_the_curvature():
    manifolds, points = on(rgeo.PoincareBall), np.tanh(normal((6, 2))) / 2.5

    def distances(params):
        return manifolds(params)["x"].squared_dist(params["x"][:, None], params["x"][None])

    def loss(params):
        return jnp.mean((distances(params) - distances({"c": 2.0, "x": points})) ** 2)

    params = {"c": jnp.float32(0.5), "x": points}
    tx = rgeo.learned_curvature(rgeo.lbfgs(manifolds(params)), manifolds)
    step = jax.jit(lambda p, s: added(tx)(p, s, jax.grad(loss)(p), value=loss(p), value_fn=loss))
    state = tx.init(params)
    for _ in range(150):
        params, state = step(params, state)
    np.testing.assert_allclose(params["c"], 2, 1e-2)


def test_sparse_rows_step_as_dense_ones_do():
    manifolds, rows = on(rgeo.PoincareBall), normal((4, 2))
    params = {"c": jnp.float32(1), "x": normal((5, 2), 1) / 4}
    sgd, dense = rgeo.sgd(0.1, manifolds(params)), np.zeros((5, 2), "float32")
    dense[[1, 3]] = rows[1], rows[0] + rows[2]

    @jax.jit
    def step(grad, indices):
        tx = rgeo.learned_curvature(rgeo.sparse.rowwise(sgd) if indices else sgd, manifolds)
        return added(tx)(params, tx.init(params), {"c": -1.0, "x": grad}, indices=indices)[0]

    found, expected = step(rows, {"x": np.array([3, 1, 3, 5])}), step(dense, None)
    chex.assert_trees_all_close(found, expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"Leaf 'x'.*a gradient row for each index"):
        step(dense, {"x": np.array([3, 1])})


def test_fixed_manifolds_are_refused():
    with pytest.raises(ValueError, match="needs a function"):
        rgeo.learned_curvature(rgeo.sgd(0.1, rgeo.PoincareBall()), rgeo.PoincareBall())
