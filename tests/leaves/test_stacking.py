import chex
import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

import rgeo
from tests.cases import normal, on_a_cpu, stepper

MANIFOLDS = {"*/frame": rgeo.Stiefel(), "*/columns": rgeo.Sphere(axis=0)}


def model(blocks):
    params = [dict.fromkeys(("frame", "columns"), jnp.eye(8, 5)) for _ in range(blocks)]
    return params, [
        jax.tree.map(lambda x, i=i: normal(x.shape, i), p) for i, p in enumerate(params)
    ]


def test_stacked_leaves_step_as_they_do_alone():
    (params, grads), tx = model(5), rgeo.adam(0.1, MANIFOLDS)
    step = stepper(tx, MANIFOLDS)
    paused = [{"frame": None, "columns": None}, *grads[1:]]  # So that the counts differ.
    carry = step(params, tx.init(params), paused)
    found, expected = jax.jit(step)(*carry, grads), step(*carry, grads)
    chex.assert_trees_all_close(found, expected, rtol=1e-7, atol=1e-6)


@on_a_cpu
def test_the_geometry_is_compiled_once_and_no_slice_has_a_known_offset():
    tx = rgeo.adam(0.1, MANIFOLDS)
    few, many = (
        jax.jit(stepper(tx, MANIFOLDS)).lower(params, tx.init(params), grads).compile().as_text()
        for params, grads in map(model, (4, 12))
    )
    assert few.count(" dot(") == many.count(" dot(") > 0
    assert few.count(" slice(") == many.count(" slice(")


def test_sharded_rows_send_nothing_when_they_are_stacked():
    sphere, mesh = rgeo.Sphere(), jax.make_mesh((jax.device_count(),), ("rows",))
    rows = NamedSharding(mesh, PartitionSpec("rows"))
    params, tx = [jax.device_put(sphere.origin((8, 3)), rows)] * 4, rgeo.adam(0.1, sphere)
    compiled = jax.jit(stepper(tx, sphere)).lower(params, tx.init(params), params).compile()
    assert not any(word in compiled.as_text() for word in ("all-", "collective"))
    assert all(s.is_equivalent_to(rows, 2) for s in compiled.output_shardings[0])
