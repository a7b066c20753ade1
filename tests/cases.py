"""The lists that drive the shared tests, and the helpers that they share."""

import functools
import re
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest

import rgeo


class Case(NamedTuple):
    manifold: rgeo.Manifold
    shape: tuple[int, ...]
    complex: bool = False

    def dtype(self, real):
        return np.promote_types(real, "complex64") if self.complex else real

    def point(self, seed=0, dtype="float32"):
        return self.manifold.random(jax.random.key(seed), self.shape, self.dtype(dtype))

    def tangent(self, x, seed=0):
        return self.manifold.project_tangent(x, normal(self.shape, seed, x.dtype))


def normal(shape, seed=0, dtype="float32"):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "c":
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
    return rng.normal(size=shape).astype(dtype)


# One of each geometry.
MANIFOLDS = {
    "euclidean": Case(rgeo.Euclidean(), (2, 3)),
    "sphere": Case(rgeo.Sphere(), (2, 4)),
    "ball": Case(rgeo.PoincareBall(c=0.7), (2, 3)),
    "stiefel": Case(rgeo.Stiefel(), (2, 6, 3)),
    "lorentz": Case(rgeo.Lorentz(c=0.7), (2, 4)),
    "stereographic": Case(rgeo.Stereographic(k=0.6), (2, 3)),
    "canonical": Case(rgeo.Stiefel("canonical"), (2, 6, 3)),
    "grassmann": Case(rgeo.Grassmann(), (2, 6, 3)),
    "rotations": Case(rgeo.SpecialOrthogonal(), (2, 5, 5)),
    "affine": Case(rgeo.SPD(), (2, 5, 5)),
    "log-euclidean": Case(rgeo.SPD("log_euclidean"), (2, 5, 5)),
    "log-cholesky": Case(rgeo.SPD("log_cholesky"), (2, 5, 5)),
    "bures-wasserstein": Case(rgeo.SPD("bures_wasserstein"), (2, 5, 5)),
    "stein": Case(rgeo.SPD("stein"), (2, 5, 5)),
    "positive": Case(rgeo.Positive(), (2, 3)),
    "simplex": Case(rgeo.Simplex(), (2, 4)),
    "birkhoff": Case(rgeo.Birkhoff(), (2, 5, 5)),
    "siegel-half": Case(rgeo.SiegelUpperHalf(), (2, 2, 2), complex=True),
    "siegel-disk": Case(rgeo.SiegelDisk(), (2, 2, 2), complex=True),
    "product": Case(rgeo.Product((rgeo.Sphere(), 3), (rgeo.Positive(), 2)), (2, 5)),
    "scaled": Case(rgeo.Scaled(rgeo.Sphere(), 1.5), (2, 4)),
    "reshaped": Case(rgeo.Reshaped(rgeo.Sphere(axis=0), (4, 3)), (2, 2, 2, 3)),
    "fixed-rank": Case(rgeo.FixedRank((4, 3)), (2, 7, 2)),
    "generalized": Case(rgeo.GeneralizedStiefel(np.eye(6) + 0.2), (2, 6, 3)),
    "motions": Case(rgeo.SpecialEuclidean(), (2, 4, 4)),
    "exact-ball": Case(rgeo.Exact(rgeo.PoincareBall(c=0.7)), (2, 3)),
    "hermitian": Case(rgeo.SPD(), (2, 3, 3), complex=True),
    "psd": Case(rgeo.FixedRankPSD(), (2, 5, 2)),
    "correlation": Case(rgeo.Correlation(), (2, 5, 5)),
    "symmetric": Case(rgeo.Symmetric(), (2, 3, 3)),
    "skew": Case(rgeo.Skew(), (2, 3, 3)),
    "special-linear": Case(rgeo.SpecialLinear(), (2, 5, 5)),
    "bounded": Case(rgeo.BoundedSpectrum(0.5, 2.0), (2, 5, 3)),
}
# Other settings and shapes of the same geometries.
VARIANTS = {
    "euclidean-rows": Case(rgeo.Euclidean(ndim=1), (2, 3)),
    "sphere-axes": Case(rgeo.Sphere(axis=(0, 2), radius=2.5), (2, 3, 4)),
    "sphere-subspace": Case(rgeo.Sphere(subspace=normal((5, 3))), (5,)),
    "stiefel-wide": Case(rgeo.Stiefel(), (3, 5)),
    "stiefel-square": Case(rgeo.Stiefel(), (3, 3)),
    "stiefel-complex": Case(rgeo.Stiefel(), (5, 3), complex=True),
    "canonical-complex-wide": Case(rgeo.Stiefel("canonical"), (3, 5), complex=True),
    "grassmann-complex-wide": Case(rgeo.Grassmann(), (2, 5), complex=True),
    "stereographic-flat": Case(rgeo.Stereographic(k=0.0), (2, 3)),
    "stereographic-negative": Case(rgeo.Stereographic(k=-1.3), (2, 3)),
    "exact-sphere": Case(rgeo.Exact(rgeo.Sphere()), (2, 4)),
    "transposed": Case(rgeo.Transposed(rgeo.Lorentz(c=0.7), -2), (2, 4, 3)),
    "exact-stiefel": Case(rgeo.Exact(rgeo.Stiefel()), (2, 6, 3)),
    **{
        f"hermitian-{metric}": Case(rgeo.SPD(metric.replace("-", "_")), (3, 3), complex=True)
        for metric in ("log-euclidean", "log-cholesky", "bures-wasserstein", "stein")
    },
    "psd-complex": Case(rgeo.FixedRankPSD(), (4, 2), complex=True),
    "skew-complex": Case(rgeo.Skew(), (3, 3), complex=True),
    "bounded-complex-wide": Case(rgeo.BoundedSpectrum(0.0, 1.5), (2, 4), complex=True),
}
_NO_LOG = ("log", "dist", "parallel_transport")
LACKS = {
    **{
        name: ("parallel_transport",)
        for name in MANIFOLDS | VARIANTS
        if re.search("stiefel|canonical|generalized|bures|psd", name)
    },
    **dict.fromkeys(("stein", "hermitian-stein"), ("log",)),
    **dict.fromkeys(
        ("birkhoff", "fixed-rank", "bounded", "bounded-complex-wide"), ("exp", *_NO_LOG)
    ),
    "special-linear": _NO_LOG,
}
# What a costly test runs on by default, from the most cases to the fewest.
# The geometries whose steps are not made of another one's.
OWN_STEPS = MANIFOLDS.keys() - {
    *("canonical", "grassmann", "generalized", "motions", "stein", "log-cholesky", "hermitian"),
    *("siegel-half", "skew", "scaled", "reshaped", "exact-ball"),
}
# A manifold of each family.
FAMILIES = ("sphere", "ball", "lorentz", "stiefel", "affine", "simplex", "product", "fixed-rank")
# For code that treats all manifolds alike: points that are rows, and points that are matrices.
ROWS_AND_MATRICES = ("ball", "stiefel")
# An optimiser of each kind of state.
KINDS_OF_STATE = (
    "nesterov",
    "adamw",
    "centred-rmsprop",
    "lift",
    "dog",
    "muon",
    "landing",
    "fixed-norm",
)
REAL = {name: case for name, case in MANIFOLDS.items() if not case.complex}
OPTIMIZERS = {
    "sgd": rgeo.sgd,
    "momentum": functools.partial(rgeo.sgd, momentum=0.8, dampening=0.1),
    "nesterov": functools.partial(rgeo.sgd, momentum=0.8, nesterov=True),
    "adam": rgeo.adam,
    "amsgrad": functools.partial(rgeo.adam, amsgrad=True),
    "nadam": rgeo.nadam,
    "adamw": rgeo.adamw,
    "adamax": rgeo.adamax,
    "adagrad": rgeo.adagrad,
    "decayed-adagrad": rgeo.decayed_adagrad,
    "adadelta": functools.partial(rgeo.adadelta, eps=0.1),
    "rmsprop": rgeo.rmsprop,
    "centred-rmsprop": functools.partial(rgeo.rmsprop, centered=True, momentum=0.5),
    "lift": lambda learning_rate, manifolds: rgeo.lift(optax.rmsprop(learning_rate), manifolds),
    "dog": lambda learning_rate, manifolds: rgeo.dog(
        manifolds, initial_distance=0.5, curvature=-0.5, learning_rate=learning_rate
    ),
    "muon": functools.partial(rgeo.muon, beta=0.5),
}
# With those whose updates are for adding, which share the tests of the plumbing.
EVERY_OPTIMIZER = OPTIMIZERS | {
    "constrain": lambda learning_rate, manifolds: rgeo.constrain(
        optax.rmsprop(learning_rate), manifolds
    ),
    "landing": functools.partial(rgeo.landing, momentum=0.5),
    "fixed-norm": lambda learning_rate, manifolds: rgeo.fixed_norm(
        optax.rmsprop(learning_rate), jax.tree.map(lambda _: -1, manifolds, is_leaf=_is_manifold)
    ),
    "hyperball": lambda learning_rate, manifolds: rgeo.hyperball(
        optax.rmsprop(0.1),
        learning_rate,
        jax.tree.map(lambda _: -1, manifolds, is_leaf=_is_manifold),
    ),
}


SAMPLERS = {name: getattr(rgeo.mcmc, name) for name in ("nuts", "hmc", "sgld", "sghmc")}
# Each takes an objective, a start and its manifolds.
SOLVERS = {
    type(method).__name__: functools.partial(rgeo.minimize, method=method)
    for method in (
        rgeo.solvers.GradientDescent(),
        rgeo.solvers.Nesterov(),
        rgeo.solvers.ConjugateGradient(),
        rgeo.solvers.LBFGS(),
        rgeo.solvers.TrustRegion(),
        rgeo.solvers.CMAES(),
        rgeo.solvers.ProximalGradient({"sphere": 0.1, "stiefel": 0.1, "euclidean": 0.1}),
    )
} | {
    "constrained": lambda f, *rest, **options: rgeo.minimize(
        f, *rest, inequality=lambda x: 1 - f(x), **options
    ),
    "least_squares": functools.partial(rgeo.least_squares, matrix_free=False),
    "matrix_free": functools.partial(rgeo.least_squares, matrix_free=True),
}


def _is_manifold(node):
    return isinstance(node, rgeo.Manifold)


def having(operation, cases=MANIFOLDS):
    """The cases whose manifolds have this operation."""
    return {name: case for name, case in cases.items() if operation not in LACKS.get(name, ())}


# The tests simulate four CPU devices, which JAX passes over if it finds a GPU.
on_a_mesh = pytest.mark.skipif("jax.device_count() < 4", reason="needs four devices")
on_a_cpu = pytest.mark.skipif('jax.default_backend() != "cpu"', reason="pins how a CPU compiles")


def each(name, table, always=None, indirect=False):
    """Runs a test on each entry. If `always` names some, the others need `--exhaustive`."""
    if not isinstance(table, dict):
        table = {str(value): value for value in table}
    marks = {
        key: () if always is None or key in always else pytest.mark.exhaustive for key in table
    }
    values = [pytest.param(value, id=key, marks=marks[key]) for key, value in table.items()]
    return pytest.mark.parametrize(name, values, indirect=indirect)


def usually(dtype):
    """For a costly test with the `dtype` fixture: the other dtype needs `--exhaustive`."""
    return each("dtype", ["float32", "float64"], [dtype], indirect=True)


def stepper(tx, manifolds):
    def step(params, state, grads):
        updates, state = tx.update(grads, state, params)
        return rgeo.apply_updates(params, updates, manifolds), state

    return step


def descend(tx, manifolds, params, grad, steps):
    """The iterates after each step, stacked. `grad` takes the parameters and the step."""

    def body(carry, i):
        carry = stepper(tx, manifolds)(*carry, grad(carry[0], i))
        return carry, carry[0]

    return jax.lax.scan(body, (params, tx.init(params)), np.arange(steps))[1]


def add(tx, params, grad, steps, state=None):
    """`descend`, with the updates added."""

    def step(carry, i):
        updates, state = tx.update(grad(carry[0], i), carry[1], carry[0])
        params = optax.apply_updates(carry[0], updates)
        return (params, state), params

    start = params, tx.init(params) if state is None else state
    return jax.lax.scan(step, start, np.arange(steps))[1]


def same_bits(a, b):
    (a, first), (b, second) = jax.tree.flatten(a), jax.tree.flatten(b)
    return first == second and all(
        np.asarray(p).tobytes() == np.asarray(q).tobytes() for p, q in zip(a, b, strict=True)
    )
