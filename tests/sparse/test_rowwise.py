import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import (
    KINDS_OF_STATE,
    MANIFOLDS,
    OPTIMIZERS,
    ROWS_AND_MATRICES,
    each,
    normal,
    on_a_cpu,
    same_bits,
    stepper,
)

BALL = rgeo.PoincareBall()
TREE = {"embed": rgeo.Exact(rgeo.Sphere()), "frame": rgeo.Sphere(axis=0)}


def sparse_stepper(tx, manifolds):
    def step(params, state, grads, indices):
        updates, state = tx.update(grads, state, params, indices=indices)
        return rgeo.sparse.apply_updates(params, updates, manifolds, indices=indices), state

    return step


def tree():
    params = rgeo.project(
        {"embed": normal((5, 3)), "frame": normal((5, 2)), "bias": normal(())}, TREE
    )
    return params, jax.tree.map(lambda x: normal(x.shape, 1), params)


def assert_close(a, b):
    chex.assert_trees_all_close(a, b, rtol=1e-7, atol=2e-6)


@each("optimizer", OPTIMIZERS, ("adamw", "lift"))
def test_touching_every_row_is_the_dense_step_and_other_rows_keep_their_bits(optimizer):
    (params, grads), dense = tree(), optimizer(optax.linear_schedule(0.1, 0.01, 5), TREE)
    tx, order = rgeo.sparse.rowwise(dense), np.array([3, 0, 4, 1, 2])
    step, dense_step = jax.jit(sparse_stepper(tx, TREE)), jax.jit(stepper(dense, TREE))
    carry, expected = (params, tx.init(params)), (params, dense.init(params))
    shuffled = grads | {"embed": grads["embed"][order]}
    for _ in range(3):
        carry, expected = step(*carry, shuffled, {"embed": order}), dense_step(*expected, grads)
    assert_close(carry[0], expected[0])

    after = step(*carry, shuffled, {"embed": np.array([1, 5, 5, 1, 5])})
    for (path, old), new in zip(
        jax.tree.leaves_with_path(carry), jax.tree.leaves(after), strict=True
    ):
        if "embed" in jax.tree_util.keystr(path):
            assert same_bits(np.delete(old, 1, 0), np.delete(new, 1, 0))
    assert not same_bits(carry[0]["embed"][1], after[0]["embed"][1])


@each("case", MANIFOLDS, ROWS_AND_MATRICES)
def test_repeated_indices_are_summed_on_every_manifold(case):
    m, x, grad = case.manifold, case.point(), normal(case.shape, 0, case.dtype("float32"))
    dense = rgeo.sgd(0.01, m, momentum=0.5)
    tx = rgeo.sparse.rowwise(dense)
    found = jax.jit(sparse_stepper(tx, m))(x, tx.init(x), grad, np.array([1, 1]))[0]
    summed = np.stack([0 * grad[0], grad.sum(0)])
    assert_close(found, m._take_step(x, -0.01 * m.gradient(x, summed)))


@pytest.mark.parametrize("amsgrad", [False, True])
def test_each_row_counts_its_own_steps_and_a_schedule_counts_all(amsgrad, x64):
    tx = rgeo.sparse.rowwise(
        rgeo.adam(lambda step: jnp.where(step > 1002, 0, 0.1), {}, amsgrad=amsgrad)
    )

    def step(carry, row):
        carry = sparse_stepper(tx, {})(*carry, jnp.ones((1, 1)), row[None])
        return carry, carry[0][:, 0]

    table = jnp.zeros((2, 1))
    found = jax.lax.scan(step, (table, tx.init(table)), jnp.array([0] * 1000 + [1] * 4))[1]
    np.testing.assert_allclose(found[:3, 0], [-0.1, -0.2, -0.3], atol=1e-6)
    np.testing.assert_allclose(found[999:, 1], [0, -0.1, -0.2, -0.3, -0.3], atol=1e-6)


def test_groups_clipping_and_strict_work_inside():
    params, grads = tree()
    labels = {"embed": "a", "frame": "b", "bias": "b"}
    groups = optax.partition({"a": rgeo.adam(0.1, TREE), "b": optax.sgd(0.1, 0.9)}, labels)
    dense = rgeo.strict(optax.chain(rgeo.clip_by_global_norm(0.5, TREE), groups))
    tx, padded = (
        rgeo.sparse.rowwise(dense),
        grads | {"embed": np.vstack([grads["embed"], [9, 9, 9]])},
    )
    found = jax.jit(sparse_stepper(tx, TREE))(
        params, tx.init(params), padded, {"embed": np.arange(6)}
    )
    assert_close(found[0], jax.jit(stepper(dense, TREE))(params, dense.init(params), grads)[0])


@on_a_cpu
@each("optimizer", OPTIMIZERS, KINDS_OF_STATE)
def test_a_donated_step_with_its_gradient_needs_nothing_the_size_of_the_table(optimizer):
    tx, table = (
        rgeo.sparse.rowwise(optimizer(0.1, BALL)),
        jax.ShapeDtypeStruct((10**6, 16), "float32"),
    )

    def step(table, state, ids):
        row_grads = jax.grad(lambda rows: BALL.dist(rows[:-1], rows[1:]).sum())(table[ids])
        indices, grads = rgeo.sparse.coalesce(ids, row_grads, len(table))
        return sparse_stepper(tx, BALL)(table, state, grads, indices)

    lowered = jax.jit(step, donate_argnums=(0, 1)).lower(
        table, jax.eval_shape(tx.init, table), np.arange(100)
    )
    assert lowered.compile().memory_analysis().temp_size_in_bytes < len(table)


@pytest.mark.parametrize(
    ("grads", "indices", "message"),
    [
        ({"embed": np.ones((1, 3))}, {"embed": [6]}, "'embed' must be from 0 to 4"),
        ({"embed": np.ones((1, 3))}, {"embed": [-1]}, "Pad with 5"),
        ({}, {"embed": [1]}, "'embed'.*one row for each"),
        ({}, {"embd": [1]}, "Did you mean 'embed'"),
        ({}, [1], "dict from path patterns"),
        ({}, {"bias": [0]}, "'bias' has indices, but no rows"),
        ({"frame": np.ones((1, 2))}, {"frame": [0]}, "'frame'.*parts of a point"),
    ],
)
def test_slips_name_the_leaf(grads, indices, message):
    (params, dense), tx = tree(), rgeo.sparse.rowwise(rgeo.sgd(0.1, TREE))
    with pytest.raises(ValueError, match=message):
        sparse_stepper(tx, TREE)(params, tx.init(params), dense | grads, indices)


def test_the_dense_optimizers_state_is_refused():
    table, dense = jnp.zeros((4, 2)), rgeo.adam(0.1, BALL)
    with pytest.raises(ValueError, match="rowwise optimiser's init"):
        rgeo.sparse.rowwise(dense).update(table[:1], dense.init(table), table, indices=[0])


def test_padding_counts_towards_no_norm():
    links = rgeo.l2_regularization(0.1, {}), rgeo.clip_by_global_norm(1.0, {}), rgeo.sgd(1.0, {})
    tx, table = rgeo.sparse.rowwise(optax.chain(*links)), jnp.array([1.0, 100])
    found = sparse_stepper(tx, {})(table, tx.init(table), jnp.array([0.5, 7, 7]), [0, 2, 2])[0]
    np.testing.assert_allclose(found, [0.4, 100], rtol=1e-6)


def test_an_average_goes_after_rowwise_and_nothing_is_additive():
    table, sgd, average = jnp.zeros(2), rgeo.sgd(1.0, {}), rgeo.exponential_average(0.0, {})
    tx = optax.chain(rgeo.sparse.rowwise(sgd), average)
    step = sparse_stepper(tx, {})
    table, state = step(*step(table, tx.init(table), jnp.ones(1), [0]), jnp.ones(1), [1])
    np.testing.assert_array_equal(rgeo.averaged_params(state, table, {}), [-1, 0])
    for wrong in (rgeo.sparse.rowwise(optax.chain(sgd, average)), rgeo.as_additive(tx, {})):
        with pytest.raises(ValueError, match=r"rgeo\.sparse"):
            wrong.update(table, wrong.init(table), table, indices=[1, 0])


def test_multi_steps_inside_is_refused():
    with pytest.raises(ValueError, match="concatenate"):
        rgeo.sparse.rowwise(optax.MultiSteps(rgeo.sgd(0.1, BALL), 2)).init(jnp.zeros((4, 2)))
