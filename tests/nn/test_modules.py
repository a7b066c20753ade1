"""The NNX modules, in the transformations and the training loops that users put them in."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import rgeo
from tests.cases import each, normal, on_a_mesh

SIZE, IDS = 4, np.arange(24).reshape(4, 6) % 5
EDGES = np.array([[0, 1], [1, 2], [3, 2], [0, 3]])
SIGNALS = normal((4, 3, 9))


class Block(nnx.Module):
    def __init__(self, rngs, **options):
        self.norm = rgeo.nnx.LorentzNorm(SIZE, **options, rngs=rngs)
        self.attention = rgeo.nnx.LorentzAttention(SIZE, 2, **options, rngs=rngs)
        self.linear = rgeo.nnx.LorentzLinear(SIZE, SIZE, nnx.gelu, **options, rngs=rngs)

    def __call__(self, space, x):
        x = rgeo.nn.residual(space, x, self.attention(space, self.norm(space, x)))
        return rgeo.nn.residual(space, x, self.linear(space, x))


class Network(nnx.Module):
    """Each of four sequences is a node, which is to be told by its number."""

    def __init__(self, rngs, **options):
        self.curvature = rgeo.nnx.Curvature(0.5)
        start = rgeo.initializers.random(rgeo.Lorentz())
        self.embed = rgeo.nnx.LorentzEmbed(5, SIZE, embedding_init=start, **options, rngs=rngs)
        self.attention = rgeo.nnx.LorentzAttention(SIZE, 2, **options, rngs=rngs)
        self.norm = rgeo.nnx.LorentzNorm(SIZE, **options, rngs=rngs)
        self.graph = rgeo.nnx.LorentzGraphConv(SIZE, SIZE, nnx.elu, **options, rngs=rngs)
        self.head = rgeo.nnx.LorentzClassifier(SIZE, 4, **options, rngs=rngs)

    def __call__(self, ids):
        space = self.curvature()
        x = self.embed(space, ids)
        x = self.norm(space, rgeo.nn.residual(space, x, self.attention(space, x))[:, 0])
        return self.head(space, self.graph(space, x, EDGES))


class Covariances(nnx.Module):
    def __init__(self, rngs):
        self.bimap, self.norm = rgeo.nnx.BiMap(3, 2, rngs=rngs), rgeo.nnx.SPDBatchNorm(2)

    def __call__(self, signals):
        return rgeo.linalg.logm(self.norm(self.bimap(signals @ signals.mT))).reshape(-1, 4)


def loss(model, inputs):
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(model(inputs).astype("float32")) * np.eye(4), 1))


@nnx.jit
def step(model, optimizer, inputs):
    value, grads = nnx.value_and_grad(loss)(model, inputs)
    optimizer.update(model, grads)
    return value


def optimizer_for(model):
    tx = rgeo.constrain(optax.adam(0.05), rgeo.nnx.manifolds(model))
    return nnx.Optimizer(model, tx, wrt=nnx.Param)


@each("dtype", ("float32", "bfloat16"), ["bfloat16"])
def test_a_network_trains_with_its_table_and_curvature(dtype):
    model = Network(nnx.Rngs(0), dtype=dtype)
    assert rgeo.nnx.manifolds(model) == {"embed/embedding": rgeo.Lorentz()}
    optimizer = optimizer_for(model)
    losses = [step(model, optimizer, IDS) for _ in range(80)]
    assert losses[-1] < 0.1 * losses[0] and abs(model.curvature().c - 0.5) > 0.01
    assert nnx.eval_shape(lambda model: model(IDS), model).dtype == dtype
    rgeo.check(nnx.state(model, nnx.Param), rgeo.nnx.manifolds(model))


def test_a_scan_over_24_blocks_is_finite_and_passes_gradients_back():
    blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 24))

    @nnx.jit
    @nnx.value_and_grad(argnums=(0, 1, 2), has_aux=True)
    def run(blocks, c, features):
        space = rgeo.Lorentz(c)
        through = nnx.scan(
            lambda x, block: block(space, x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry
        )
        y = through(rgeo.nn.to_points(space, features), blocks)
        return y[:, 1].sum(), space.residual(y).max()

    for c in np.float32([1e-4, 1, 1e2]):
        for length in (0, 1, 1e4):
            (_, residual), grads = run(blocks, c, length * jnp.asarray(normal((6, SIZE))) / 2)
            chex.assert_tree_all_finite(grads)
            assert residual < 1e-6 and abs(grads[2]).max() > 0


@each("job", {"hyperbolic": (Network, IDS), "spd": (Covariances, SIGNALS)}, ["spd"])
def test_each_member_of_an_ensemble_equals_its_solo_run(job):
    (make, inputs), keys = job, jax.random.split(jax.random.key(0), 2)
    members = nnx.vmap(lambda key: make(nnx.Rngs(key)))(keys)
    found = nnx.jit(nnx.vmap(lambda model: model(inputs)))(members)
    solo = nnx.jit(lambda model: model(inputs))(make(nnx.Rngs(keys[1])))
    np.testing.assert_allclose(found[1], solo, atol=1e-4)


@each("job", {"hyperbolic": (Network, IDS), "spd": (Covariances, SIGNALS)}, ["hyperbolic"])
@each("kind", {"auto": AxisType.Auto, "explicit": AxisType.Explicit}, ["explicit"])
@on_a_mesh
def test_a_batch_may_be_split_over_a_mesh(job, kind):
    (make, inputs), mesh = job, jax.make_mesh((4,), ("batch",), (kind,))
    gradient = nnx.jit(nnx.grad(lambda model, inputs: jnp.sin(model(inputs)).sum()))
    expected = gradient(make(nnx.Rngs(0)), inputs)
    with jax.set_mesh(mesh):
        found = gradient(make(nnx.Rngs(0)), jax.device_put(inputs, NamedSharding(mesh, P("batch"))))
    chex.assert_trees_all_close(*jax.device_get((found, expected)), rtol=1e-3, atol=1e-4)


@on_a_mesh
def test_initialisers_may_say_how_to_shard():
    def split(init):
        return nnx.with_partitioning(init, ("rows", None))

    with jax.set_mesh(jax.make_mesh((4,), ("rows",), (AxisType.Auto,))):
        start = split(rgeo.initializers.random(rgeo.Lorentz()))
        table = rgeo.nnx.LorentzEmbed(8, SIZE, embedding_init=start, rngs=nnx.Rngs(0))
        layer = rgeo.nnx.LorentzLinear(
            SIZE, 2, kernel_init=split(nnx.initializers.ones), rngs=nnx.Rngs(0)
        )
        y = nnx.jit(lambda t, f: f(rgeo.Lorentz(), t(rgeo.Lorentz(), IDS)))(table, layer)
    assert not (table.embedding[...].is_fully_replicated or layer.kernel[...].is_fully_replicated)
    assert rgeo.nnx.manifolds(table) == {"embedding": rgeo.Lorentz()}
    np.testing.assert_allclose(
        y[..., 1], np.asarray(table.embedding[...])[IDS, 1:].sum(-1), atol=1e-5
    )


def test_the_running_mean_is_saved_with_the_model_and_used_in_evaluation(tmp_path):
    model = Covariances(nnx.Rngs(0))
    optimizer = optimizer_for(model)
    losses = [step(model, optimizer, SIGNALS) for _ in range(20)]
    assert losses[-1] < losses[0] and model.norm.count[...] == 20
    rgeo.check(model.bimap.kernel[...], rgeo.Stiefel())
    other = Covariances(nnx.Rngs(1))
    later = optimizer_for(other)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", nnx.state((model, optimizer)))
        checkpointer.wait_until_finished()
        nnx.update(
            (other, later), checkpointer.restore(tmp_path / "run", nnx.state((other, later)))
        )
    assert step(other, later, SIGNALS) == step(model, optimizer, SIGNALS)
    other.eval()
    predict = nnx.jit(lambda model, signals: model(signals))
    frozen = nnx.view(model, use_running_average=True)
    np.testing.assert_allclose(predict(other, SIGNALS[:1]), predict(frozen, SIGNALS)[:1], atol=1e-5)
    assert other.norm.count[...] == 21


def test_slips_name_the_module():
    with pytest.raises(ValueError, match=r"LorentzAttention cannot split 5.*time"):
        rgeo.nnx.LorentzAttention(5, 2, rngs=nnx.Rngs(0))
    with pytest.raises(
        ValueError, match=r"LorentzNorm.*Curvature module gives one when it is called"
    ):
        rgeo.nnx.LorentzNorm(2)(rgeo.nnx.Curvature(), jnp.eye(3))
    with pytest.raises(ValueError, match="c must be"):
        rgeo.nnx.Curvature(-1.0)


def test_the_functions_need_no_flax():
    code = "import sys; sys.modules['flax'] = None; import rgeo; rgeo.nn.linear"
    subprocess.run([sys.executable, "-c", code], check=True)
