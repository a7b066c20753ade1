"""Everything that has to compile for an accelerator, from the lists in `tests/cases.py`.

A program is a function from a real dtype to a function and its arguments.
"""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np

import rgeo
from rgeo.manifolds._core.manifold import has
from rgeo.manifolds._core.operations import GYROSPACE_OPERATIONS, OPERATIONS
from rgeo.manifolds.hyperbolic.gyrospace import Gyrospace
from tests.cases import EVERY_OPTIMIZER, MANIFOLDS, SAMPLERS, SOLVERS, VARIANTS, normal, stepper
from tests.operations import arguments, call

CASES = MANIFOLDS | VARIANTS
TREE = {name: MANIFOLDS[name] for name in ("euclidean", "sphere", "lorentz", "stiefel", "affine")}


def _unknown(x):
    """Keeps a compiler from working out results beforehand."""
    return jax.lax.optimization_barrier(x) if isinstance(x, jax.Array) else x


def _fresh(manifold):
    """JAX remembers a NumPy array's float32 form, and gives that under `jax.enable_x64` too."""
    return copy.deepcopy(manifold)


def operations(case, real):
    """Every method of the manifold, with `random` and the gradient of a squared distance."""
    m, dtype = _fresh(case.manifold), case.dtype(real)
    x = jax.ShapeDtypeStruct(case.shape, dtype)
    table = OPERATIONS | (GYROSPACE_OPERATIONS if isinstance(m, Gyrospace) else {})
    names = [name for name in table if name not in OPERATIONS or has(m, name, x)]
    if not has(m, "dist"):  # As for `dist`, a search is left out.
        names = [name for name in names if not name.startswith("_pair_")]

    def run(key):
        given = {name: arguments(m, case.shape, name, dtype) for name in names}
        given = jax.tree.map(_unknown, given)
        found = {name: call(m, name, args) for name, args in given.items()}
        if "squared_dist" in given:
            total = lambda x, y: jnp.sum(m.squared_dist(x, y))  # noqa: E731
            found["gradient of squared_dist"] = jax.grad(total)(*given["squared_dist"])
        return found, m.random(jax.random.wrap_key_data(key), case.shape, dtype)

    return run, (np.zeros(2, "uint32"),)


def step(case, real):
    """Two steps, of AdamW where it can run: one by `apply_updates`, one under `as_additive`."""
    m, dtype = _fresh(case.manifold), case.dtype(real)
    has_momentum = not isinstance(m, rgeo.Exact) or has(m, "parallel_transport")
    tx = (rgeo.adamw if has_momentum else rgeo.adagrad)(0.1, m)

    def run(start, grad):
        x = m.project(m.origin(case.shape, dtype) + start / 4)
        x, state = stepper(tx, m)(x, tx.init(x), grad)
        return x + rgeo.as_additive(tx, m).update(grad, state, x)[0]

    return run, (normal(case.shape, 0, dtype), normal(case.shape, 1, dtype))


def _on_tree(f, real):
    manifolds = {name: case.manifold for name, case in TREE.items()}
    free = {name: normal(case.shape, 0, real) for name, case in TREE.items()}

    def run(free):
        def height(x):
            return sum(jnp.sum((x[name] - free[name]) ** 2) for name in x)

        x = {name: case.manifold.origin(case.shape, real) for name, case in TREE.items()}
        return f(height, jax.tree.map(_unknown, x), manifolds)

    return run, (free,)


def optimizer(make, real):
    def run(height, x, manifolds):
        tx = make(0.1, manifolds)
        x = rgeo.project(jax.tree.map(lambda p: p + 0.1, x), manifolds)  # No row has a norm of 0.
        return tx.update(jax.grad(height)(x), tx.init(x), x)

    return _on_tree(run, real)


def solver(solve, real):
    """A few steps, since two platforms' long runs drift apart."""
    return _on_tree(lambda *problem: solve(*problem, max_steps=3).x, real)


def sampler(make, real):
    def run(height, x, manifolds):
        kernel = make(lambda x: -height(x), manifolds)
        return rgeo.mcmc.sample(jax.random.key(0), kernel, x, 4).positions

    return _on_tree(run, real)


def sparse(real):
    ball = rgeo.PoincareBall()
    tx = rgeo.sparse.rowwise(rgeo.adam(0.1, ball))

    def run(table, ids, row_grads):
        indices, grads = rgeo.sparse.coalesce(ids, row_grads, len(table))
        updates, state = tx.update(grads, tx.init(table), table, indices=indices)
        return rgeo.sparse.apply_updates(table, updates, ball, indices=indices), state

    return run, (np.zeros((100, 32), real), np.int32([7, 2, 7]), normal((3, 32), 0, real))


# These are large enough for the kernels that serve only large leaves.
LARGE = {
    f"large-{name}": MANIFOLDS[name]._replace(shape=shape)
    for name, shape in {
        "sphere": (512, 32),
        "ball": (512, 32),
        "lorentz": (512, 33),
        "stiefel": (1024, 16),
        "affine": (256, 8, 8),
    }.items()
}
PROGRAMS = {
    f"{program.__name__}-{name}": functools.partial(program, entry)
    for program, table in [
        (operations, CASES),
        (step, CASES | LARGE),
        (optimizer, EVERY_OPTIMIZER),
        (solver, SOLVERS),
        (sampler, SAMPLERS | {"nuts": functools.partial(rgeo.mcmc.nuts, max_depth=3)}),
    ]
    for name, entry in table.items()
} | {"sparse": sparse}
# A TPU has no complex128, so complex points are for single precision alone.
COMPLEX = {
    f"{kind}-{name}" for kind in ("operations", "step") for name in CASES if CASES[name].complex
}
REAL = {name: program for name, program in PROGRAMS.items() if name not in COMPLEX}
