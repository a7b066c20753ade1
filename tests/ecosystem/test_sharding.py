"""Steps on 4 simulated devices, against the same steps on one."""

import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import rgeo
from tests.cases import MANIFOLDS, each, normal, on_a_cpu, stepper

ROWS, BALL = 400, rgeo.PoincareBall()
COLLECTIVE = re.compile(
    r"= (.*?) (?:all-\w+|collective-\w+|reduce-scatter|all-to-all)(?:-start)?\("
)

pytestmark = on_a_cpu


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return jax.make_mesh((4,), ("rows",), (request.param,))


def split(tree, mesh):
    return jax.device_put(tree, NamedSharding(mesh, P("rows")))


def most_sent(compiled):
    """The entries in the largest array that passes between devices."""
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(COLLECTIVE.findall(compiled.as_text())))
    return max((math.prod(map(int, filter(None, s.split(",")))) for s in shapes), default=0)


def assert_close(found, expected):
    chex.assert_trees_all_close(found, expected, rtol=1e-7, atol=5e-6)


def run_both(step, tx, x, inputs, mesh):
    """Takes two steps with and without the mesh, and gives the sharded program."""
    step, sharded = jax.jit(step), split(x, mesh)
    expected = step(*step(x, tx.init(x), *inputs), *inputs)
    carry, inputs = (sharded, tx.init(sharded)), split(inputs, mesh)
    compiled = step.lower(*carry, *inputs).compile()
    found = compiled(*compiled(*carry, *inputs), *inputs)
    assert_close(found, expected)
    for leaf in jax.tree.leaves((carry, found)):
        assert leaf.shape[:1] != (ROWS,) or leaf.sharding.shard_shape(leaf.shape)[0] == ROWS // 4
    return compiled


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("sphere", 0),
        pytest.param("lorentz", 0, marks=pytest.mark.exhaustive),
        pytest.param("product", 0, marks=pytest.mark.exhaustive),
        pytest.param("exact-ball", 0, marks=pytest.mark.exhaustive),
        ("stiefel", 1),
        pytest.param("affine", 1, marks=pytest.mark.exhaustive),
    ],
)
def test_a_dense_table_sends_at_most_a_flag(name, sent, mesh):
    m, shape = MANIFOLDS[name].manifold, (ROWS, *MANIFOLDS[name].shape[1:])
    x, tx = np.asarray(m.random(jax.random.key(0), shape)), rgeo.adamw(0.1, m)
    assert most_sent(run_both(stepper(tx, m), tx, x, (normal(shape) / 8,), mesh)) == sent


def test_a_sparse_table_sends_only_the_touched_rows(mesh):
    tx, ids = rgeo.sparse.rowwise(rgeo.adam(0.1, BALL)), np.array([399, 7, 150, 7, ROWS, 0, 201, 9])

    def step(x, state, ids, grads):
        indices, grads = rgeo.sparse.coalesce(ids, grads, ROWS)
        updates, state = tx.update(grads, state, x, indices=indices)
        return rgeo.sparse.apply_updates(x, updates, BALL, indices=indices), state

    compiled = run_both(step, tx, normal((ROWS, 3)) / 8, (ids, normal((8, 3))), mesh)
    assert most_sent(compiled) == 8 * 3


def test_a_tall_stiefel_matrix_sends_only_gram_matrices(mesh):
    m, x = rgeo.Stiefel(), np.linalg.qr(normal((ROWS, 5))).Q
    tx = optax.chain(rgeo.clip_by_global_norm(1.0, m), rgeo.adam(0.5, m))
    assert most_sent(run_both(stepper(tx, m), tx, x, (normal(x.shape, 1),), mesh)) == 5 * 5


@pytest.mark.parametrize("manual", [False, True], ids=["jit", "shard_map"])
def test_data_parallel_steps(manual, mesh):
    manifolds = {"frame": rgeo.Stiefel(), "centre": BALL}
    params = {"frame": np.eye(6, 3, dtype="float32"), "centre": np.full(3, 0.1, "float32")}
    tx, batch = rgeo.adam(0.1, manifolds), normal((16, 6)) / 4

    def loss(params, batch):
        return BALL.dist(BALL.exp_origin(batch @ params["frame"]), params["centre"]).sum()

    def step(params, state, batch):
        return stepper(tx, manifolds)(params, state, jax.grad(loss)(params, batch))

    expected = jax.jit(step)(params, tx.init(params), batch)
    if manual:  # The gradient of a replicated parameter is summed over the devices.
        step = jax.shard_map(step, mesh=mesh, in_specs=(P(), P(), P("rows")), out_specs=P())
    with jax.set_mesh(mesh):
        assert_close(jax.jit(step)(params, tx.init(params), split(batch, mesh)), expected)


def test_under_shard_map_a_batch_of_matrices_sends_nothing():
    manifolds = {"frames": rgeo.Stiefel(), "spd": rgeo.SPD(), "rows": rgeo.Sphere()}
    params = {name: m.origin((8, 5, 5)) for name, m in manifolds.items()}
    tx, mesh = rgeo.sgd(0.1, manifolds), jax.make_mesh((4,), ("rows",))

    def step(params):
        return stepper(tx, manifolds)(params, tx.init(params), jax.tree.map(jnp.cos, params))[0]

    local = jax.shard_map(step, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
    compiled = jax.jit(local).lower(split(params, mesh)).compile()
    assert_close(compiled(split(params, mesh)), jax.jit(step)(params))
    assert most_sent(compiled) == 0


def test_an_ensemble_may_be_split_over_devices(mesh):
    m, rates = rgeo.Stiefel(), np.linspace(0.1, 0.4, 4, dtype="float32")

    @jax.jit
    @jax.vmap
    def step(x, rate):
        tx = rgeo.adam(rate, m)
        return stepper(tx, m)(x, tx.init(x), jnp.cos(x))[0]

    x = np.linalg.qr(normal((4, 6, 2))).Q
    assert_close(step(*split((x, rates), mesh)), step(x, rates))


def test_sets_of_points_may_be_split_over_devices(mesh):
    @jax.jit
    def summarise(x):
        return rgeo.frechet_mean(BALL, x), BALL.midpoint(x), rgeo.pairwise_dist(BALL, x)

    x = normal((8, 2)) / 8
    assert_close(summarise(split(x, mesh)), summarise(x))


def test_constrained_steps_on_a_mesh_equal_those_on_one_device(mesh):
    m, x = rgeo.Stiefel(), np.linalg.qr(normal((ROWS, 5))).Q
    tx = rgeo.constrain(optax.adam(0.01), m)

    def step(x, state, grad):
        updates, state = tx.update(grad, state, x)
        return optax.apply_updates(x, updates), state

    assert most_sent(run_both(step, tx, x, (normal(x.shape, 1),), mesh)) == 5 * 5
    found = jax.jit(lambda x: rgeo.diagnose(x, rgeo.Sphere(), grads=x))(split(x, mesh))
    assert found["worst"] == np.argmin(np.linalg.norm(x, axis=1))


@pytest.mark.parametrize(
    "tx",
    [
        rgeo.lift(optax.adam(0.01), rgeo.Stiefel()),
        rgeo.fixed_norm(optax.adam(0.01), (-2, -1)),
        rgeo.hyperball(optax.adam(0.01), 0.01, 0),
    ],
    ids=["lift", "fixed-norm", "hyperball"],
)
def test_a_point_that_shard_map_cuts_into_pieces_is_loud(tx):
    x, mesh = np.linalg.qr(normal((256, 16))).Q, jax.make_mesh((4,), ("rows",))
    state = tx.init(x)
    specs = jax.tree.map(lambda a: P("rows") if a.shape == x.shape else P(), state)
    step = jax.shard_map(
        lambda x, state: tx.update(jnp.cos(x), state, x)[0],
        mesh=mesh,
        in_specs=(P("rows"), specs),
        out_specs=P("rows"),
    )
    placed = jax.device_put(state, jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs))
    assert np.isnan(jax.jit(step)(split(x, mesh), placed)).all()


@each("layout", {"rows": P("i"), "columns": P(None, "i")}, ["columns"])
def test_fisher_draws_and_densities_on_explicit_axes_equal_those_on_one_device(layout):
    @jax.jit
    def run(means):
        x = rgeo.distributions.von_mises_fisher(jax.random.key(0), means, 3.0, (3, 4, 6))
        return x, rgeo.distributions.von_mises_fisher_log_prob(means, 3.0, x)

    means = normal((4, 6))
    expected = run(means)
    with jax.set_mesh(jax.make_mesh((2,), ("i",), devices=jax.devices()[:2])):
        found = run(jax.device_put(means, layout))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
