"""What docs/migrating.md says of pymanopt."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pymanopt
import scipy.linalg
from pymanopt import manifolds, optimizers

import rgeo
from benchmarks.migration.comparing import Pairs, normal, row, sample

_RULES = {
    "FletcherReeves": "fletcher_reeves",
    "PolakRibiere": "polak_ribiere",
    "HestenesStiefel": "hestenes_stiefel",
    "HagerZhang": "hager_zhang",
    "LiuStorey": "liu_storey",
}


def rows() -> Iterator[list[str]]:
    basis = normal((5, 3), 0)
    complement = rgeo.Sphere(subspace=scipy.linalg.null_space(basis.T))
    pairs: list[tuple[Any, ...]] = [
        (manifolds.Sphere(3, 2), rgeo.Sphere((0, 1)), (3, 2)),
        (manifolds.Oblique(3, 2), rgeo.Sphere(0), (3, 2)),
        (manifolds.Elliptope(4, 3), rgeo.Sphere(), (4, 3)),
        (manifolds.SphereSubspaceIntersection(basis), rgeo.Sphere(subspace=basis), (5,)),
        (manifolds.SphereSubspaceComplementIntersection(basis), complement, (5,)),
        (manifolds.Stiefel(5, 2, k=2), rgeo.Stiefel(), (2, 5, 2)),
        (manifolds.UnitaryGroup(3), rgeo.Stiefel(), (3, 3), complex),
        (manifolds.ComplexCircle(3), rgeo.Stiefel(), (3, 1, 1), complex),
        (manifolds.Grassmann(5, 2), rgeo.Grassmann(), (5, 2)),
        (manifolds.ComplexGrassmann(5, 2), rgeo.Grassmann(), (5, 2), complex),
        (manifolds.SpecialOrthogonalGroup(3), rgeo.SpecialOrthogonal(), (3, 3)),
        (manifolds.SymmetricPositiveDefinite(3), rgeo.SPD(), (3, 3)),
        (manifolds.HermitianPositiveDefinite(3), rgeo.SPD(), (3, 3), complex),
        (manifolds.Euclidean(3), rgeo.Euclidean(), (3,)),
        (manifolds.ComplexEuclidean(3), rgeo.Euclidean(), (3,), complex),
        (manifolds.Positive(3, 2), rgeo.Positive(), (3, 2)),
        (manifolds.PoincareBall(3), rgeo.PoincareBall(), (3,)),
        (manifolds.Symmetric(3), rgeo.Symmetric(), (3, 3)),
        (manifolds.SkewSymmetric(3), rgeo.Skew(), (3, 3)),
        (manifolds.PSDFixedRank(5, 2), rgeo.FixedRankPSD(), (5, 2)),
        (manifolds.PSDFixedRankComplex(5, 2), rgeo.FixedRankPSD(), (5, 2), complex),
    ]
    for p, *ours in pairs:
        yield row(type(p).__name__, _methods(p, *ours))
    yield row("the minimum that is found", _solvers() | _fixed_rank() | _complex_gradient())


def _methods(p: Any, m: rgeo.Manifold, shape: tuple[int, ...], dtype: Any = float) -> Pairs:
    x, y, u, v, a, _ = sample(m, shape, dtype)
    is_group = isinstance(p, manifolds.SpecialOrthogonalGroup | manifolds.UnitaryGroup)
    X, Y, U, V, A = map(np.squeeze, (x, y, u, v, a))
    if is_group:
        U, V = x.conj().T @ u, x.conj().T @ v

    def at(point: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return point @ vector if is_group else vector

    return {
        "projection": (lambda: at(x, p.projection(X, A)), lambda: m.project_tangent(x, a)),
        "gradient": (
            lambda: at(x, p.euclidean_to_riemannian_gradient(X, A)),
            lambda: m.gradient(x, a),
        ),
        "inner_product": (lambda: p.inner_product(X, U, V), lambda: m.inner(x, u, v).sum()),
        "retraction": (lambda: p.retraction(X, U), lambda: m.retract(x, u)),
        "exp": (lambda: p.exp(X, U), lambda: m.exp(x, u)),
        "log": (lambda: at(x, p.log(X, Y)), lambda: m.log(x, y)),
        "dist": (lambda: p.dist(X, Y), lambda: m.squared_dist(x, y).sum() ** 0.5),
        "transport": (lambda: at(y, p.transport(X, Y, V)), lambda: m.transport(x, y, v)),
    }


def _problem(manifold: Any, cost: Any, **more: Any) -> Any:
    return pymanopt.Problem(manifold, pymanopt.function.jax(manifold)(cost), **more)


def _solvers() -> Pairs:
    weights, start = np.arange(1.0, 5), np.full(4, 0.5)

    def cost(x: Any) -> Any:
        return jnp.sum(weights * x**2)

    def both(make: Any, method: Any, settings: dict[str, Any] | None = None, **more: Any) -> Any:
        def theirs() -> Any:
            np.random.seed(0)
            at = {} if method == "cma_es" else {"initial_point": start}
            problem = _problem(manifolds.Sphere(4), cost, **more)
            result = make(verbosity=0, **settings or {}).run(problem, **at)
            return result.cost, np.round(abs(result.point), 2)

        def ours() -> Any:
            gtol = None if method == "cma_es" else 1e-6
            result = rgeo.minimize(cost, start, rgeo.Sphere(), method, gtol=gtol, **more)
            return result.value, np.round(abs(result.x), 2)

        return theirs, ours

    cg = optimizers.ConjugateGradient
    return {
        "SteepestDescent": both(optimizers.SteepestDescent, "gd"),
        "TrustRegions": both(optimizers.TrustRegions, "trust_region"),
        "preconditioner": both(cg, "cg", preconditioner=lambda x, u: 2 * u),
        "NelderMead": both(optimizers.NelderMead, "cma_es"),
        "ParticleSwarm": both(optimizers.ParticleSwarm, "cma_es"),
    } | {
        theirs: both(cg, rgeo.solvers.ConjugateGradient(ours), {"beta_rule": theirs})
        for theirs, ours in _RULES.items()
    }


def _fixed_rank() -> Pairs:
    target, m = normal((5, 4), 0), rgeo.FixedRank((5, 4))

    def theirs() -> Any:
        np.random.seed(0)
        problem = _problem(
            manifolds.FixedRankEmbedded(5, 4, 2),
            lambda u, s, vt: jnp.sum((u * s @ vt - target) ** 2),
        )
        return optimizers.ConjugateGradient(verbosity=0).run(problem).cost

    def cost(x: Any) -> Any:
        left, right = m.unpack(x)
        return jnp.sum((left @ right.T - target) ** 2)

    return {
        "FixedRankEmbedded": (theirs, lambda: rgeo.minimize(cost, sample(m, (9, 2))[0], m).value)
    }


def _complex_gradient() -> Pairs:
    target, start, flat = np.array([1 + 2j]), np.zeros(1, complex), manifolds.ComplexEuclidean(1)

    def cost(z: Any) -> Any:
        return jnp.sum((z - target) * jnp.conj(z - target)).real

    def gradient(z: Any) -> Any:
        return 2 * (z - target)

    def theirs() -> Any:
        plain = pymanopt.function.numpy(flat)
        problem = pymanopt.Problem(flat, plain(cost), euclidean_gradient=plain(gradient))
        return optimizers.ConjugateGradient(verbosity=0).run(problem, initial_point=start).point

    def ours() -> Any:
        return rgeo.minimize(cost, start, {}, gtol=1e-6, grad=lambda z: jnp.conj(gradient(z))).x

    return {"a complex euclidean_gradient": (theirs, ours)}
