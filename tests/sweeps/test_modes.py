"""Every optimiser, solver and sampler, in each of JAX's modes.

Most faults of a mode show while tracing, so most cases are traced and not compiled.
"""

import contextlib
import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import rgeo
from rgeo.manifolds._core.manifold import has
from rgeo.manifolds._core.operations import SHAPED_LIKE_POINTS
from tests.cases import (
    EVERY_OPTIMIZER,
    FAMILIES,
    KINDS_OF_STATE,
    MANIFOLDS,
    OPTIMIZERS,
    SAMPLERS,
    SOLVERS,
    each,
    normal,
    on_a_mesh,
    stepper,
)
from tests.operations import ROWS, call
from tests.problems import METHODS

TREE = {"rows": rgeo.Sphere(), "frame": rgeo.Stiefel(), "ball": rgeo.PoincareBall()}
PARAMS = {
    "rows": np.eye(8, 4, dtype="float32") + np.eye(8, 4, -4, dtype="float32"),
    "frame": np.eye(8, 4, dtype="float32"),
    "ball": normal((8, 4)) / 8,
    "free": normal((8, 4)),
}


def loss(params):
    return sum(jnp.sum(jnp.abs(x - 0.3) ** 2).astype("float32") for x in jax.tree.leaves(params))


def optimize(make, **extra):
    def run(params, number):
        tx = make(number, TREE)
        updates, _ = tx.update(jax.grad(loss)(params), tx.init(params), params, **extra)
        return rgeo.apply_updates(params, updates, TREE)

    return run


def sparse(params, number):
    tx, x = rgeo.sparse.rowwise(rgeo.adamw(number, TREE["ball"])), params["ball"]
    ids, grads = rgeo.sparse.coalesce(np.array([1, 1, 0]), np.ones((3, 4), "float32"), len(x))
    updates, _ = tx.update(grads, tx.init(x), x, indices=ids)
    return params | {"ball": rgeo.sparse.apply_updates(x, updates, TREE["ball"], indices=ids)}


def solve(method):
    return lambda params, number: rgeo.minimize(loss, params, TREE, method, 3, number).x


def solve_fully(solver):
    return lambda params, number: solver(lambda x: number * loss(x), params, TREE, max_steps=3).x


TUNED = rgeo.mcmc.hmc, rgeo.mcmc.nuts


def draw(make):
    def run(params, number):
        kernel, tune = make(lambda x: -loss(x), TREE, number), make in TUNED
        return rgeo.mcmc.sample(jax.random.key(0), kernel, params, 2, 2, tune=tune).state.position

    return run


LINKS = {
    "clip": rgeo.clip_by_norm,
    "global-clip": rgeo.clip_by_global_norm,
    "average": rgeo.exponential_average,
    "window": rgeo.window_average,
    "stabilize": lambda rate, m: rgeo.stabilize(rgeo.sgd(rate, m), m),
    "additive": lambda rate, m: rgeo.as_additive(rgeo.sgd(rate, m), m),
}
JOBS = {name: optimize(make) for name, make in (EVERY_OPTIMIZER | LINKS).items()}
JOBS |= {"line-search": optimize(lambda _, m: rgeo.lbfgs(m), value_fn=loss), "rowwise": sparse}
JOBS |= {method: solve(method) for method in METHODS}
WITH_VERDICTS = ("LBFGS", "CMAES", "constrained", "least_squares", "matrix_free")
JOBS |= {name: solve_fully(SOLVERS[name]) for name in WITH_VERDICTS}
SPARSE = rgeo.solvers.ProximalGradient({"free": 0.1})
JOBS |= {"l1": solve_fully(functools.partial(rgeo.minimize, method=SPARSE))}
JOBS |= {name: draw(make) for name, make in SAMPLERS.items()}
# By default every piece of machinery runs in some mode, and so does every pairing that is hard.
STRICT = ("adamw", "centred-rmsprop", "lift", "dog", "landing", "fixed-norm", "clip", "window")
STRICT += ("LBFGS", "trust_region", "least_squares", "hmc")
PER_DEVICE = ("adamw", "muon", "average", "stabilize", "rowwise", "lbfgs", "hmc")
SPLIT = {
    "rows": ("adamw", "muon", "additive", "rowwise", "sghmc"),
    "columns": ("global-clip", "dog", "lbfgs", "fixed-norm"),
    "members": ("adamw", "line-search", "lbfgs", "hmc"),
}


@contextlib.contextmanager
def strictly():
    gc.freeze()  # The leak checker collects after every trace, and need not walk older objects.
    try:
        with jax.numpy_dtype_promotion("strict"), jax.checking_leaks():
            yield
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("size", [5, 50])
def test_a_costly_function_is_minimised_under_strict_promotion(size):
    def solve(data):
        return rgeo.minimize(lambda w: jnp.sum((data @ w - 1) ** 2), jnp.zeros(size)).x

    with strictly():
        assert jax.eval_shape(solve, np.ones((20_000, size), "float32")).dtype == "float32"


@each("job", JOBS, STRICT)
def test_strict_promotion_and_leak_checking_with_mixed_dtypes(job):
    kind = "float32" if job in (JOBS["fixed-norm"], JOBS["hyperball"]) else "complex64"
    params = PARAMS | {
        "frame": PARAMS["frame"].astype(kind),
        "free": PARAMS["free"].astype(jnp.bfloat16),
    }
    with strictly():
        assert jax.eval_shape(job, params, np.float32(0.1))["frame"].dtype == kind


@each("case", MANIFOLDS, (*FAMILIES, "hermitian", "siegel-disk", "bounded"))
def test_every_operation_under_strict_promotion(case):
    m, x = case.manifold, jax.ShapeDtypeStruct(case.shape, case.dtype("float32"))
    names = [name for name, row in ROWS.items() if set(row.arguments) <= set(SHAPED_LIKE_POINTS)]

    def run(x):
        present = [name for name in names if has(m, name, x, iterative=True)]
        return [call(m, name, [x] * len(ROWS[name].arguments)) for name in present]

    with jax.numpy_dtype_promotion("strict"):
        assert len(jax.eval_shape(run, x)) > 12
        if has(m, "dist", iterative=True):
            assert jax.eval_shape(jax.grad(lambda x: m.dist(x, m.exp(x, x)).sum()), x) == x


@each("job", JOBS, PER_DEVICE)
@on_a_mesh
def test_each_device_runs_its_own_member_under_shard_map(job):
    mesh = jax.make_mesh((2,), ("members",), devices=jax.devices()[:2])

    def member(params):
        return jax.tree.map(lambda x: x[None], job(jax.tree.map(lambda x: x[0], params), 0.1))

    run = jax.shard_map(member, mesh=mesh, in_specs=P("members"), out_specs=P("members"))
    both = jax.tree.map(lambda x: np.stack([x, x]), PARAMS)
    both = jax.device_put(both, NamedSharding(mesh, P("members")))
    assert jax.eval_shape(run, both)["rows"].shape == (2, 8, 4)


@each(
    "job_and_split",
    {f"{split}-{name}": (job, split) for split in SPLIT for name, job in JOBS.items()},
    [f"{split}-{name}" for split, names in SPLIT.items() for name in names],
)
@on_a_mesh
def test_explicit_mesh_axes(job_and_split):
    job, split = job_and_split
    mesh, params = jax.make_mesh((2,), ("i",), devices=jax.devices()[:2]), PARAMS
    if split == "members":
        job, params = jax.vmap(job, (0, None)), jax.tree.map(lambda x: np.stack([x, x]), params)
    layout = P(None, "i") if split == "columns" else P("i")
    params = jax.device_put(params, NamedSharding(mesh, layout))
    # A mesh that is only on the arrays must do as well as one that is set.
    with contextlib.nullcontext() if split == "columns" else jax.set_mesh(mesh):
        if split != "members" and job in (JOBS["CMAES"], JOBS["least_squares"]):
            with pytest.raises(ValueError, match=r"'ball' is split.*Replicate"):
                jax.eval_shape(job, params, 0.1)
            return
        found = jax.eval_shape(job, params, 0.1)
    assert all("i" in x.sharding.spec for x in found.values())


@on_a_mesh
def test_solves_and_chains_that_are_split_over_devices_equal_those_on_one():
    mesh, sphere = jax.make_mesh((2,), ("i",), devices=jax.devices()[:2]), rgeo.Sphere()
    kernel = rgeo.mcmc.hmc(lambda x: 3 * x[1], sphere)

    def run(starts):
        solved = jax.vmap(lambda x: rgeo.minimize(lambda x: x[2], x, sphere, "gd").x)(starts)
        chains = rgeo.mcmc.sample(jax.random.key(0), kernel, jax.vmap(kernel.init)(starts), 3)
        return solved, chains.positions[:, -1]

    starts = np.eye(2, 3, dtype="float32")
    expected = jax.jit(run)(starts)
    with jax.set_mesh(mesh):
        found = jax.jit(run)(jax.device_put(starts, NamedSharding(mesh, P("i"))))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@each("make", {name: make for name, make in OPTIMIZERS.items() if name != "lift"}, KINDS_OF_STATE)
def test_hyperparameters_may_be_injected_beside_complex_leaves(make):
    x, m = jnp.eye(3, 2, dtype="complex64"), rgeo.Stiefel()
    tx = optax.inject_hyperparams(make)(0.1, m)
    assert jax.eval_shape(stepper(tx, m), x, tx.init(x), x)[0].dtype == x.dtype
