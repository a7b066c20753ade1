"""What docs/migrating.md says of geoopt."""

from collections.abc import Callable, Iterator
from typing import Any

import geoopt
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
import torch
from geoopt import optim, samplers

import rgeo
from benchmarks.migration.comparing import Pairs, normal, row, sample

T = torch.tensor


def rows() -> Iterator[list[str]]:
    torch.set_default_dtype(torch.float64)
    for title, pair in _manifolds().items():
        yield row(title, _methods(*pair))
    yield row("more of PoincareBall", _conformal(geoopt.PoincareBall(0.7), rgeo.PoincareBall(0.7)))
    for k in (-1.3, 0.6):
        pairs = _conformal(geoopt.Stereographic(k), rgeo.Stereographic(k))
        yield row(f"more of Stereographic({k})", pairs)
    yield row("more of Lorentz", _lorentz())
    yield row("more of ProductManifold", _product())
    yield row("linalg", _linalg())
    yield row("five steps on Euclidean", _optimizers(geoopt.Euclidean(), rgeo.Euclidean()))
    yield row("five steps on Sphere", _optimizers(geoopt.Sphere(), rgeo.Sphere()))
    exact = geoopt.PoincareBallExact(), rgeo.Exact(rgeo.PoincareBall())
    yield row("five steps on PoincareBallExact", _optimizers(*exact))
    yield row("a step of a flat sampler", _samplers())


def _manifolds() -> dict[str, tuple[Any, ...]]:
    basis, spd, exact = normal((5, 3), 0), geoopt.SymmetricPositiveDefinite, rgeo.Exact
    complement = rgeo.Sphere(subspace=scipy.linalg.null_space(basis.T))
    ball, sphere = rgeo.PoincareBall(0.7), rgeo.Sphere()
    below, above = rgeo.Stereographic(-1.3), rgeo.Stereographic(0.6)
    pairs: list[tuple[Any, ...]] = [
        ("Euclidean(1)", geoopt.Euclidean(1), rgeo.Euclidean(1), (2, 3)),
        ("Sphere", geoopt.Sphere(), sphere, (2, 4)),
        ("Sphere(intersection=)", geoopt.Sphere(T(basis)), rgeo.Sphere(subspace=basis), (2, 5)),
        ("Sphere(complement=)", geoopt.Sphere(complement=T(basis)), complement, (2, 5)),
        ("SphereExact", geoopt.SphereExact(), exact(sphere), (2, 4)),
        ("PoincareBall", geoopt.PoincareBall(0.7), ball, (2, 3)),
        ("PoincareBallExact", geoopt.PoincareBallExact(0.7), exact(ball), (2, 3)),
        ("Stereographic", geoopt.Stereographic(-1.3), below, (2, 3)),
        ("StereographicExact", geoopt.StereographicExact(-1.3), exact(below), (2, 3)),
        ("SphereProjection", geoopt.SphereProjection(0.6), above, (2, 3)),
        ("SphereProjectionExact", geoopt.SphereProjectionExact(0.6), exact(above), (2, 3)),
        ("Lorentz", geoopt.Lorentz(2.0), rgeo.Lorentz(0.5), (2, 4)),
        ("EuclideanStiefel", geoopt.EuclideanStiefel(), rgeo.Stiefel(), (5, 2)),
        ("EuclideanStiefelExact", geoopt.EuclideanStiefelExact(), exact(rgeo.Stiefel()), (5, 2)),
        ("CanonicalStiefel", geoopt.Stiefel(), rgeo.Stiefel("canonical"), (5, 2)),
        ("SymmetricPositiveDefinite('AIM')", spd("AIM"), rgeo.SPD(), (3, 3)),
        ("SymmetricPositiveDefinite('LEM')", spd("LEM"), rgeo.SPD("log_euclidean"), (3, 3)),
        ("SymmetricPositiveDefinite('SM')", spd("SM"), rgeo.SPD("stein"), (3, 3)),
        ("BirkhoffPolytope", geoopt.BirkhoffPolytope(1000, 1e-12), rgeo.Birkhoff(), (1, 4, 4)),
        ("UpperHalf", geoopt.UpperHalf(), rgeo.SiegelUpperHalf(), (1, 2, 2), complex),
        ("BoundedDomain", geoopt.BoundedDomain(), rgeo.SiegelDisk(), (1, 2, 2), complex),
        ("ProductManifold", *_products(), (2, 5)),
        ("Scaled", geoopt.Scaled(geoopt.Sphere(), 1.5), rgeo.Scaled(sphere, 1.5), (2, 4)),
    ]
    return {pair[0]: pair[1:] for pair in pairs}


def _products() -> tuple[Any, rgeo.Product]:
    theirs = geoopt.ProductManifold((geoopt.Sphere(), 3), (geoopt.Euclidean(1), 2))
    return theirs, rgeo.Product((rgeo.Sphere(), 3), (rgeo.Euclidean(1), 2))


def _pair(g: Any, name: str, *args: Any, ours: Callable[..., Any], **keywords: Any) -> Pairs:
    def theirs() -> Any:
        return getattr(g, name)(*(T(a) for a in args), **keywords)

    return {name + "".join(f"({key})" for key in keywords): (theirs, lambda: ours(*args))}


def _methods(g: Any, m: rgeo.Manifold, shape: tuple[int, ...], dtype: Any = float) -> Pairs:
    x, y, u, v, a, near = sample(m, shape, dtype)
    renamed: dict[str, tuple[Any, ...]] = {
        "projx": (m.project, near),
        "proju": (m.project_tangent, x, a),
        "egrad2rgrad": (m.gradient, x, a),
        "inner": (m.inner, x, u, v),
        "retr": (m.retract, x, u),
        "expmap": (m.exp, x, u),
        "logmap": (m.log, x, y),
        "dist": (m.dist, x, y),
        "dist2": (m.squared_dist, x, y),
        "transp": (m.transport, x, y, v),
        "retr_transp": (lambda x, u, v: (y := m.retract(x, u), m.transport(x, y, v)), x, u, v),
        "expmap_transp": (
            lambda x, u, v: (y := m.exp(x, u), m.parallel_transport(x, y, v)),
            *(x, u, v),
        ),
    }
    pairs: Pairs = {}
    for name, (ours, *args) in renamed.items():
        pairs |= _pair(g, name, *args, ours=ours)
    point = () if isinstance(g, geoopt.Lorentz) else (T(x),)
    return pairs | {
        "inner(keepdim).real": (
            lambda: g.inner(T(x), T(u), T(v), keepdim=True).real,
            lambda: m.inner(x, u, v),
        ),
        "norm": (lambda: g.norm(*point, T(u)), lambda: m.norm(x, u)),
        "transp as parallel_transport": (
            lambda: g.transp(T(x), T(y), T(v)),
            lambda: m.parallel_transport(x, y, v),
        ),
    }


def _from_origin(g: Any, m: Any, shape: tuple[int, ...]) -> Pairs:
    (x, _, u, *_), o = sample(m, shape), m.origin(shape)
    w = np.array(m.log_origin(x) / 2)
    return {
        "origin": (lambda: g.origin(*shape), lambda: o),
        **_pair(g, "expmap0", w, ours=m.exp_origin),
        **_pair(g, "logmap0", x, ours=m.log_origin),
        **_pair(g, "dist0", x, ours=m.dist_origin),
        **_pair(g, "transp0", x, w, ours=lambda y, u: m.parallel_transport(o, y, u)),
        **_pair(g, "transp0back", x, u, ours=lambda x, u: m.parallel_transport(x, o, u)),
        **_pair(
            g,
            "geodesic_unit",
            0.3,
            x,
            unit := u / np.array(m.norm(x, u))[:, None],
            ours=lambda t, x, _: m.exp(x, t * unit),
        ),
    }


def _conformal(g: Any, m: Any) -> Pairs:
    x, y, u, _, a, _ = sample(m, (4, 3))
    k, matrix, weights = g.k.item(), normal((2, 3), 1) / 2, np.arange(1.0, 5)
    square, length = np.sum(x**2, -1, keepdims=True), np.linalg.norm(a, axis=-1)

    def coadd(x: Any, y: Any) -> Any:
        return m.mobius_add(x, m.gyration(x, -y, y))

    def plane(x: Any, p: Any, a: Any) -> Any:
        return m.hyperplane_dist(x, p, a)

    pairs = _from_origin(g, m, x.shape) | {
        **_pair(g, "mobius_add", x, y, ours=m.mobius_add),
        **_pair(g, "mobius_sub", x, y, ours=lambda x, y: m.mobius_add(x, -y)),
        **_pair(g, "mobius_coadd", x, y, ours=coadd),
        **_pair(g, "mobius_cosub", x, y, ours=lambda x, y: coadd(x, -y)),
        **_pair(g, "mobius_scalar_mul", 0.6, x, ours=lambda r, x: m.mobius_scale(x, r)),
        **_pair(g, "mobius_matvec", matrix, x, ours=lambda w, x: m.mobius_matvec(x, w)),
        **_pair(
            g, "mobius_pointwise_mul", u, x, ours=lambda w, x: m.exp_origin(w * m.log_origin(x))
        ),
        **_pair(g, "gyration", x, y, u, ours=m.gyration),
        **_pair(g, "dist2plane", x, y, a, ours=lambda *args: abs(plane(*args))),
        **_pair(g, "dist2plane", x, y, a, signed=True, ours=plane),
        **_pair(
            g, "dist2plane", x, y, a, scaled=True, ours=lambda *args: abs(plane(*args)) * length
        ),
        **_pair(g, "weighted_midpoint", x, weights, ours=m.midpoint),
        **_pair(g, "geodesic", 0.3, x, y, ours=lambda t, x, y: rgeo.geodesic(m, x, y, t)),
        **_pair(g, "lambda_x", x, ours=lambda _: 2 / (1 + k * square)),
        **_pair(g, "antipode", x, ours=lambda x: -x / (k * square) if k > 0 else -x),
        "mobius_fn_apply": (
            lambda: g.mobius_fn_apply(torch.sin, T(x)),
            lambda: m.exp_origin(jnp.sin(m.log_origin(x))),
        ),
    }
    if k < 0:
        last = np.roll(m.to_model(x, "lorentz"), -1, -1)
        pairs |= _pair(g, "inv_sproj", x, ours=lambda _: last)
        pairs |= _pair(g, "sproj", last, ours=lambda z: m.from_model(np.roll(z, 1, -1), "lorentz"))
    return pairs


def _lorentz() -> Pairs:
    g, m = geoopt.Lorentz(2.0), rgeo.Lorentz(0.5)
    x, _, u, *_ = sample(m, (2, 4))
    return _from_origin(g, m, x.shape) | {
        **_pair(g, "logmap0back", x, ours=lambda x: m.log(x, m.origin(x.shape))),
        **_pair(g, "inner0", u, ours=lambda u: -u[..., 0] / 0.5**0.5),
    }


def _product() -> Pairs:
    g, m = _products()
    x = sample(m, (2, 5))[0]
    return {
        **_pair(g, "pack_point", x[:, :3], x[:, 3:], ours=m.pack),
        **_pair(g, "unpack_tensor", x, ours=m.unpack),
        "take_submanifold_value": (
            lambda: g.take_submanifold_value(T(x), 1),
            lambda: m.unpack(x)[1],
        ),
    }


def _linalg() -> Pairs:
    x = sample(rgeo.SPD(), (3, 3))[0]
    pairs: Pairs = {}
    for name in ("sqrtm", "inv_sqrtm1", "logm", "expm"):
        ours = getattr(rgeo.linalg, name.removesuffix("1"))
        pairs |= _pair(geoopt.linalg, f"sym_{name}", x, ours=ours)
    return pairs


def _optimizers(g: Any, m: rgeo.Manifold) -> Pairs:
    start, target = sample(m, (3, 4))[:2]

    def both(make: Any, tx: optax.GradientTransformation, **settings: Any) -> Any:
        def theirs() -> Any:
            x = geoopt.ManifoldParameter(T(start), manifold=g)
            optimizer = make([x], lr=0.05, **settings)
            for _ in range(5):
                grad = x.detach() - T(target)
                x.grad = grad.to_sparse(1) if "Sparse" in make.__name__ else grad
                optimizer.step()
            return x

        def ours() -> Any:
            x, state, update = start, tx.init(start), jax.jit(tx.update)
            for _ in range(5):
                rows = {"indices": np.arange(3)} if "Sparse" in make.__name__ else {}
                updates, state = update(x - target, state, x, **rows)
                x = rgeo.apply_updates(x, updates, m)
            return x

        return theirs, ours

    def sgd(**settings: Any) -> Any:
        return both(optim.RiemannianSGD, rgeo.sgd(0.05, m, **settings), **settings)

    def adam(**settings: Any) -> Any:
        return both(optim.RiemannianAdam, rgeo.adam(0.05, m, **settings), **settings)

    rowwise, other = rgeo.sparse.rowwise, rgeo.adam(0.05, m, b1=0.5, b2=0.9)
    return {
        "SGD": sgd(),
        "SGD(weight_decay)": sgd(weight_decay=0.1),
        "SGD(momentum, dampening)": sgd(momentum=0.9, dampening=0.1),
        "SGD(nesterov)": sgd(momentum=0.9, nesterov=True),
        "Adam": adam(),
        "Adam(betas)": both(optim.RiemannianAdam, other, betas=(0.5, 0.9)),
        "Adam(eps)": adam(eps=0.1),
        "Adam(weight_decay)": adam(weight_decay=0.1),
        "Adam(amsgrad)": adam(amsgrad=True),
        "sparse SGD": both(optim.SparseRiemannianSGD, rowwise(rgeo.sgd(0.05, m))),
        "sparse Adam": both(optim.SparseRiemannianAdam, rowwise(rgeo.adam(0.05, m))),
    }


def _samplers() -> Pairs:
    """The mean and the spread of a step under a constant force, over very many coordinates."""
    start, epsilon, mcmc = np.zeros(4_000_000), 0.04, rgeo.mcmc

    def both(make: Any, kernel: mcmc.Kernel, steps: int, **settings: Any) -> Any:
        def theirs() -> Any:
            x = torch.nn.Parameter(T(start))
            make([x], epsilon, **settings).step(lambda: 2 * x.sum())
            return np.round([x.mean().item(), x.std().item()], 2)

        def ours() -> Any:
            x = mcmc.sample(jax.random.key(0), kernel, start, 1, thin=steps).positions
            return np.round([x.mean(), x.std()], 2)

        return theirs, ours

    def density(x: Any) -> Any:
        return 2 * x.sum()

    torch.manual_seed(0)
    size = epsilon**0.5
    return {
        "RSGLD": both(samplers.RSGLD, mcmc.sgld(density, {}, epsilon / 2), 1),
        "RHMC": both(samplers.RHMC, mcmc.hmc(density, {}, epsilon, 5), 1, n_steps=5),
        "SGRHMC": both(
            samplers.SGRHMC, mcmc.sghmc(density, {}, size, friction=0.1 / size), 5, n_steps=5
        ),
    }
