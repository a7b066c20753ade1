"""Lowering for accelerators, which needs none at hand."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from rgeo.manifolds._core.manifold import has
from tests.cases import EVERY_OPTIMIZER, MANIFOLDS, OWN_STEPS, each, stepper

PLATFORMS = ("cuda", "tpu")


def assert_portable(f, *args):
    text = jax.export.export(jax.jit(f), platforms=PLATFORMS)(*args).mlir_module()
    assert not re.search("lapack|callback", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    return products


@each("case", MANIFOLDS, ("ball", "stiefel"))
def test_every_optimizers_step_lowers_with_full_precision_products(case):
    m, x = case.manifold, jax.ShapeDtypeStruct(case.shape, case.dtype("float32"))
    # These have a test below. On a plain matrix, Muon's products are optax's, not geometry.
    skipped = ("fixed-norm", "hyperball", *["muon"] * (x.ndim == 2))
    optimizers = [make(0.1, m) for name, make in EVERY_OPTIMIZER.items() if name not in skipped]

    def steps(x, grad):
        updates = [tx.update(grad, tx.init(x), x)[0] for tx in optimizers]
        return rgeo.apply_updates(x, sum(updates), m)

    products = assert_portable(steps, x, x)
    assert products or case.shape[1:] not in ((6, 3), (5, 5))


@each("case", MANIFOLDS, OWN_STEPS)
def test_every_manifolds_step_lowers_with_full_precision_products(case):
    m, x = case.manifold, jax.ShapeDtypeStruct(case.shape, case.dtype("float32"))
    tx = rgeo.adamw(0.1, m)
    assert_portable(lambda x, grad: stepper(tx, m)(x, tx.init(x), grad), x, x)


def test_wrappers_and_sparse_steps_lower():
    m, x = rgeo.Stiefel(), jax.ShapeDtypeStruct((100, 6, 5), "float32")
    inner = optax.chain(rgeo.clip_by_global_norm(1.0, m), rgeo.adam(0.1, m))
    dense = optax.chain(rgeo.stabilize(inner, m), rgeo.window_average(0.1, m))
    dense = optax.chain(dense, rgeo.hyperball(rgeo.fixed_norm(optax.identity(), -1), 0.1, -1))
    dense, sparse = rgeo.as_additive(dense, m), rgeo.sparse.rowwise(inner)

    def steps(x):
        indices, grads = rgeo.sparse.coalesce(x[:3, 0, 0].astype(int), x[:3], len(x))
        rows, state = sparse.update(grads, sparse.init(x), x, indices=indices)
        moved = rgeo.sparse.apply_updates(x, rows, m, indices=indices)
        return moved, state, dense.update(jnp.cos(x), dense.init(x), x)

    assert assert_portable(steps, x)


def test_muon_on_rows_lowers():
    tx, x = rgeo.muon(0.1, rgeo.Sphere()), jax.ShapeDtypeStruct((6, 5), "float32")
    step = jax.jit(lambda x: tx.update(x, tx.init(x), x))
    assert jax.export.export(step, platforms=PLATFORMS)(x).platforms == PLATFORMS


@each("case", MANIFOLDS, ["lorentz"])
def test_distances_export_with_symbolic_batches(case):
    m, point = case.manifold, case.shape[1:]
    if not has(m, "dist") or not m.point_axes:
        pytest.skip("Its distances are a search, or there are none between whole rows.")
    x, y = (case._replace(shape=(n, *point)).point(n) for n in (5, 37))
    sizes = jax.export.symbolic_shape("n, m")
    specs = [jax.ShapeDtypeStruct((size, *point), x.dtype) for size in sizes]
    exported = jax.export.export(jax.jit(functools.partial(rgeo.pairwise_dist, m)))(*specs)
    np.testing.assert_allclose(exported.call(x, y), m.dist(x[:, None], y[None]), rtol=2e-5)
