"""A function of a Hermitian matrix's eigenvalues, with two derivatives from divided differences.

In the basis of the eigenvectors, the first derivative along a is f[i, j] a_ij (Daleckii and Krein).
The second, along a and b, is the sum over k of f[i, k, j] (a_ik b_kj + b_ik a_kj). Neither
differentiates an eigenvector, so both hold at repeated eigenvalues.

It is a primitive because JAX drops a `custom_jvp` that is applied to a tangent, and the second
derivative would go with it. `python -m benchmarks --case primitives` shows that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from rgeo._backend import lapack
from rgeo._backend.dtypes import epsilon, mixing_dtypes
from rgeo._backend.loops import scan
from rgeo._numerics.linalg import adjoint, compose, matmul, weigh
from rgeo._numerics.matrix_functions import Spectrum, quadrature


class EigenvalueMap(NamedTuple):
    """Each field takes eigenvalues and then the map's parameters, entry by entry.

    Attributes:
        value: f(a).
        slope: (f(a) - f(b)) / (a - b), in a form that does not cancel, and f'(a) if a is b.
        bend: f''(a).
        reach: The distance from a over which f'' changes by about its own size.
    """

    value: Callable[..., Array]
    slope: Callable[..., Array]
    bend: Callable[..., Array]
    reach: Callable[..., Array]


def map_eigenvalues(f: EigenvalueMap, x: Array, known: Spectrum, *parameters: Array) -> Array:
    """f(x), for an `x` of this spectrum. Each parameter has the shape `(..., 1, 1)`."""
    return _derivative.bind(x, *known, *parameters, f=f, order=0)


def of_gram(f: Callable[[Array], Array], b: Array) -> Array:
    """f(b b*) for a square `b`, where `f` is smooth above -1."""

    def derivative(g: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda a: jax.jvp(g, (a,), (jnp.ones_like(a),))[1]

    def slope(p: Array, q: Array) -> Array:
        # The quotient cancels for close eigenvalues; there it is the mean slope between them.
        close, (nodes, weights) = jnp.abs(p - q) < (1 + jnp.minimum(p, q)) / 32, quadrature(4)
        slopes = derivative(f)(jnp.stack([p + float(node) * (q - p) for node in nodes]))
        mean = sum(float(weight) * part for weight, part in zip(weights, slopes, strict=True))
        return jnp.where(close, mean, (f(p) - f(q)) / jnp.where(close, 1, p - q))

    vectors, singular, _ = lapack.svd(lax.stop_gradient(b))
    as_map = EigenvalueMap(f, slope, derivative(derivative(f)), lambda a: 1 + a)
    return map_eigenvalues(as_map, matmul(b, adjoint(b)), Spectrum(singular**2, vectors))


# Its operands are x, the spectrum, the parameters, and then one direction for each order.
_derivative = Primitive("eigenvalue_map")


@mixing_dtypes()
def _evaluate(
    x: Array, values: Array, vectors: Array, *rest: Array, f: EigenvalueMap, order: int
) -> Array:
    parameters, directions = rest[: len(rest) - order], rest[len(rest) - order :]
    a, b = values[..., :, None], values[..., None, :]
    if order == 0:
        return compose(vectors, f.value(b, *parameters)[..., 0, :])
    slopes = f.slope(a, b, *parameters)
    if order == 1:
        return weigh(vectors, slopes, *directions)
    middle = (a + b) / 2
    close = epsilon(values) ** (1 / 4) * f.reach(middle, *parameters)
    u, v = (matmul(adjoint(vectors), direction, vectors) for direction in directions)
    second = _second(a - b, slopes, f.bend(middle, *parameters), close, u, v)
    return matmul(vectors, second, adjoint(vectors))


def _second(gaps: Array, slopes: Array, bends: Array, close: Array, u: Array, v: Array) -> Array:
    """The sum over k, one k at a time so that the memory is that of a matrix."""

    def add(total: Array, columns: Sequence[Array]) -> tuple[Array, None]:
        gap_ik, slope_ik, bend_ik, u_ik, v_ik, u_ki, v_ki = (c[..., None] for c in columns)
        # Each pair of the three eigenvalues gives a quotient. The widest counts the most.
        width = jnp.abs(gaps) + jnp.abs(gap_ik) + jnp.abs(gap_ik.mT)
        rise = (
            jnp.sign(gaps) * (slope_ik - slope_ik.mT)
            + jnp.sign(gap_ik) * (slopes - slope_ik.mT)
            + jnp.sign(gap_ik.mT) * (slopes - slope_ik)
        )
        # Where that cancels, it is half the mean of f'' over their triangle.
        weights = jnp.where(width <= close, (bends + bend_ik + bend_ik.mT) / 6, rise / width)
        return total + weights * (u_ik * v_ki.mT + v_ik * u_ki.mT), None

    columns = [jnp.moveaxis(m, -1, 0) for m in (gaps, slopes, bends, u, v, u.mT, v.mT)]
    return scan(add, jnp.zeros_like(u), columns)[0]


@functools.cache
def _along_parameter(f: EigenvalueMap, index: int) -> EigenvalueMap:
    """The derivative of `f` in the parameter at this negative index."""

    def change(g: Callable[..., Array], *args: Array) -> Array:
        before, (at, *after) = args[:index], args[index:]
        return jax.jvp(lambda p: g(*before, p, *after), (at,), (jnp.ones_like(at),))[1]

    value, slope, bend = (functools.partial(change, g) for g in f[:3])
    return EigenvalueMap(value, slope, bend, f.reach)


@mixing_dtypes()
def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, f: EigenvalueMap, order: int) -> Any:
    first_direction, terms = len(primals) - order, []
    for i, change in enumerate(tangents):
        if isinstance(change, ad.Zero) or i in (1, 2):  # The spectrum follows x.
            continue
        if i == 0 and order == 2:
            raise NotImplementedError("A function of eigenvalues has no third derivative.")
        if i == 0:
            terms.append(_derivative.bind(*primals, change, f=f, order=order + 1))
        elif i < first_direction:
            along = _along_parameter(f, i - first_direction)
            terms.append(change * _derivative.bind(*primals, f=along, order=order))
        else:
            operands = *primals[:i], change, *primals[i + 1 :]
            terms.append(_derivative.bind(*operands, f=f, order=order))
    value = _derivative.bind(*primals, f=f, order=order)
    return value, functools.reduce(lax.add, terms) if terms else jnp.zeros_like(value)


def _transpose(cotangent: Any, *operands: Any, **settings: Any) -> list[Array | None]:
    """The trace of c times a derivative is symmetric in c and the directions."""
    cotangent, unknown = ad.instantiate_zeros(cotangent), ad.is_undefined_primal
    found = _derivative.bind(*(cotangent.mT if unknown(a) else a for a in operands), **settings)
    return [found.mT if unknown(a) else None for a in operands]


def _batch(operands: Sequence[Array], axes: Sequence[int | None], **settings: Any) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(a.shape[i] for a, i in pairs if i is not None)
    moved = (lax.broadcast(a, (size,)) if i is None else jnp.moveaxis(a, i, 0) for a, i in pairs)
    return _derivative.bind(*moved, **settings), 0


_derivative.def_impl(jax.jit(_evaluate, static_argnames=("f", "order")))
_derivative.def_abstract_eval(lambda x, *_, **__: x.update(weak_type=False))
mlir.register_lowering(_derivative, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_derivative], ad.primitive_transposes[_derivative] = _jvp, _transpose
batching.primitive_batchers[_derivative] = _batch
