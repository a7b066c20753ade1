"""The frameworks' stock layers and training loops, against rgeo's own loop on plain arrays."""

import subprocess
import sys

import chex
import equinox as eqx
import flax
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from jax.sharding import AxisType, PartitionSpec

import rgeo
from tests.cases import add, descend, normal, on_a_mesh

STIEFEL, SPHERE, INPUT = rgeo.Stiefel(), rgeo.Sphere(), normal(8)
INIT, SGD = rgeo.initializers.random(STIEFEL), optax.sgd(1.2)


def loss(output):
    return jnp.sum((output - 1) ** 2)


def additive(manifolds):
    return rgeo.constrain(optax.adam(0.1), manifolds)


def assert_three_steps(start, found, manifold=STIEFEL):
    grad = jax.grad(lambda w: loss(INPUT @ w))
    tx = rgeo.lift(optax.adam(0.1), manifold)
    expected = descend(tx, manifold, np.asarray(start), lambda w, i: grad(w), 3)
    np.testing.assert_allclose(found, expected[-1], atol=1e-6)
    assert rgeo.residual(found, manifold) < 1e-6


@pytest.mark.parametrize("boxed", [False, True], ids=["plain", "partitioned"])
def test_linen_train_state(boxed):
    init = nn.with_partitioning(INIT, ("rows", None)) if boxed else INIT
    model = nn.Dense(3, use_bias=False, kernel_init=init)
    params = model.init(jax.random.key(0), INPUT)
    state = TrainState.create(
        apply_fn=model.apply, params=params, tx=additive({"**/kernel": STIEFEL})
    )
    grad = jax.grad(lambda params: loss(model.apply(params, INPUT)))
    step = jax.jit(lambda state: state.apply_gradients(grads=grad(state.params)))
    state = step(step(step(state)))
    assert_three_steps(*jax.tree.leaves((params, state.params)))
    specs = jax.tree.leaves(nn.get_partition_spec(state.opt_state))
    assert specs == [PartitionSpec(), *[PartitionSpec(*["rows", None] * boxed)] * 2]


@pytest.mark.parametrize("form", ["pattern", "metadata", pytest.param("sharded", marks=on_a_mesh)])
def test_nnx_optimizer(form):
    manifold = SPHERE if form == "sharded" else STIEFEL
    declared = {"pattern": {}, "metadata": {"manifold": manifold}}
    metadata = declared.get(form, {"manifold": manifold, "out_sharding": ("rows", None)})
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Auto,)) if form == "sharded" else None
    with jax.set_mesh(mesh):
        init = nnx.with_metadata(rgeo.initializers.random(manifold), **metadata)
        model = nnx.Linear(8, 3, use_bias=False, kernel_init=init, rngs=nnx.Rngs(0))
        start = model.kernel[...]
        manifolds = rgeo.split(nnx.state(model, nnx.Param))[1] if metadata else {"kernel": manifold}
        assert manifolds == {"kernel": manifold}
        optimizer = nnx.Optimizer(model, additive(manifolds), wrt=nnx.Param)
        step = nnx.jit(lambda m, o: o.update(m, nnx.grad(lambda m: loss(m(INPUT)))(m)))
        for _ in range(3):
            step(model, optimizer)
    assert_three_steps(start, np.asarray(model.kernel[...]), manifold)
    count, *buffers = jax.tree.leaves(optimizer.opt_state)
    assert count == 3
    assert all(buffer.is_fully_replicated != (form == "sharded") for buffer in buffers)


def test_a_box_adds_nothing_to_a_path():
    tree = {"value": {"kernel": nnx.Param(jnp.ones(4))}, "query": nnx.Param(jnp.ones(4))}
    for pattern in ("**/value", "value/kernel", "value/kernel/value"):
        found = rgeo.project(tree, {pattern: SPHERE})
        assert [found["value"]["kernel"][0], found["query"][0]] == [0.5, 1]


def test_haiku():
    @hk.without_apply_rng
    @hk.transform
    def model(x):
        def init(shape, dtype):
            return INIT(hk.next_rng_key(), shape, dtype)

        return hk.nets.MLP([3], with_bias=False, w_init=init)(x)

    params, manifolds = model.init(jax.random.key(0), INPUT), {"mlp/**/w": STIEFEL}
    grad = jax.grad(lambda params: loss(model.apply(params, INPUT)))
    found = add(additive(manifolds), params, lambda p, i: grad(p), 3)
    assert_three_steps(jax.tree.leaves(params)[0], jax.tree.leaves(found)[0][-1])


@pytest.mark.parametrize("filtered", [False, True], ids=["whole", "filtered"])
def test_equinox(filtered):
    manifolds, tx = {"layers/0/weight": STIEFEL}, additive({"layers/0/weight": STIEFEL})
    start = eqx.nn.MLP(8, 3, 0, 0, use_final_bias=False, key=jax.random.key(0))
    model = start = rgeo.project(start, manifolds)
    params = (lambda model: eqx.filter(model, eqx.is_array)) if filtered else (lambda model: model)

    @eqx.filter_jit
    def step(model, state):
        grads = eqx.filter_grad(lambda model: loss(model(INPUT)))(model)
        updates, state = tx.update(grads, state, params(model))
        return eqx.apply_updates(model, updates), state

    model, _ = step(*step(*step(model, tx.init(params(model)))))
    assert_three_steps(start.layers[0].weight.T, model.layers[0].weight.T)


def reshaped(*shape):
    return rgeo.Reshaped(STIEFEL, shape)


ATTENTION = {"query": (8, -1), "key": (8, -1), "value": (8, -1), "out": (-1, 8)}
# Each layer, and the matrix that each of its kernels stands for.
LAYERS = {
    "dense": (nn.Dense(4), {"kernel": (8, 4)}),
    "convolution": (nn.Conv(4, (3,)), {"kernel": (-1, 4)}),
    "attention": (nn.MultiHeadAttention(2), {f"{k}/kernel": v for k, v in ATTENTION.items()}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_stock_layers_kernel_trains_as_one_orthonormal_map_with_no_wrapper(name):
    (layer, shapes), x = LAYERS[name], normal((2, 16, 8))
    manifolds = {path: reshaped(*shape) for path, shape in shapes.items()}
    start, goal = (
        jax.jit(lambda key: rgeo.project(layer.init(key, x)["params"], manifolds))(
            jax.random.key(seed)
        )
        for seed in (0, 1)
    )

    def error(params):
        return jnp.mean(
            (layer.apply({"params": params}, x) - layer.apply({"params": goal}, x)) ** 2
        )

    def step(state, _):
        return state.apply_gradients(grads=jax.grad(error)(state.params)), error(state.params)

    tx = rgeo.lift(optax.adamw(optax.cosine_decay_schedule(0.02, 300)), manifolds)
    state, errors = jax.lax.scan(
        step, TrainState.create(apply_fn=None, params=start, tx=tx), length=300
    )
    assert errors[-1] < errors[0] / 5
    for path, kernel in flax.traverse_util.flatten_dict(state.params, sep="/").items():
        if path in shapes:
            np.testing.assert_allclose(
                np.linalg.svdvals(kernel.reshape(shapes[path])), 1, atol=1e-5
            )


@pytest.mark.parametrize("name", ["adamw", "adadelta"])
def test_a_mask_that_mirrors_a_model_is_not_called(name):
    model = eqx.nn.Linear(3, 2, key=jax.random.key(0))
    mask = jax.tree.map(lambda leaf: leaf.ndim > 1, model)
    options = {"weight_decay": 0.5, "mask" if name == "adamw" else "weight_decay_mask": mask}
    ours, theirs = getattr(rgeo, name)(0.1, {}, **options), getattr(optax, name)(0.1, **options)
    found, expected = (tx.update(model, tx.init(model), model)[0] for tx in (ours, theirs))
    chex.assert_trees_all_close(found, expected, rtol=1e-5)


def test_importing_rgeo_imports_no_framework():
    names = {"flax", "haiku", "equinox", "orbax", "sklearn", "arviz"}
    code = f"import sys, rgeo; sys.exit(sorted({names} & sys.modules.keys()) or None)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_function_that_reads_metadata_is_refused_where_update_would_see_none():
    model = nnx.Dict(c=nnx.Param(jnp.ones(()), manifold=rgeo.Positive()))
    declared = rgeo.split(nnx.state(model))[1]
    for wrap, tx in ((rgeo.learned_curvature, rgeo.sgd(1.2, declared)), (rgeo.constrain, SGD)):
        with pytest.raises(ValueError, match=r"'c' has Positive\(\) in its metadata.*split"):
            nnx.Optimizer(model, wrap(tx, lambda p: rgeo.split(p)[1]), wrt=nnx.Param)


def test_nnx_learns_a_curvature_under_constrain():
    model = nnx.Dict(c=nnx.Param(jnp.ones(())), x=nnx.Param(jnp.zeros(2)))
    tx = rgeo.constrain(SGD, lambda p: {"c": rgeo.Positive(), "x": rgeo.PoincareBall(p["c"])})
    step = nnx.jit(lambda m, o: o.update(m, nnx.grad(lambda m: m.c[...] + 0 * m.x.sum())(m)))
    step(model, nnx.Optimizer(model, tx, wrt=nnx.Param))
    np.testing.assert_allclose(model.c[...], np.exp(-1.2), rtol=1e-6)
