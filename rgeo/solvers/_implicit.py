"""Derivatives of a minimiser, by the implicit function theorem.

The gradient vanishes at the minimiser whatever the problem's data. So a change of the data, which
pushes on the gradient, is met by a move of the Hessian's inverse times that push. Nothing of the
iteration is kept, and the start has no part in it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._leaves.space import Arrays, Space, add, flat_inner, scale
from rgeo._numerics.arguments import is_traced
from rgeo.manifolds.base import Manifold
from rgeo.solvers._coordinates import size_of
from rgeo.solvers._linear import calibrated, conjugate_gradients, normalized
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._result import Result
from rgeo.solvers._units import balance, scaled, times

_MOST_PRODUCTS = 100_000


def opened(f: Callable[..., Any], *example: Any) -> tuple[Callable[..., Any], list[Array]]:
    """`f` as a function of the traced values that it closes over too, and those values."""
    program, shapes = jax.make_jaxpr(f, return_shape=True)(*example)
    code, structure = program.jaxpr, jax.tree.structure(shapes)
    # A program that kept its constants would hold the tracers among them past their trace.
    code = code.replace(constvars=[], invars=[*code.constvars, *code.invars])
    known = [None if is_traced(value) else value for value in program.consts]

    def call(traced: list[Array], *args: Any) -> Any:
        rest = iter(traced)
        constants = [next(rest) if value is None else value for value in known]
        found = jax.core.eval_jaxpr(code, [], *constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(structure, found)

    return call, [value for value in program.consts if is_traced(value)]


def solve(loop: Any, start: Callable[[], Any]) -> Result:
    """Runs a `Loop` or a `ConstrainedLoop`. The result gets the derivatives of a minimum."""
    run, inputs = opened(jax.jit(lambda: loop.result(loop.finish(start()))))
    result = run(lax.stop_gradient(inputs))
    if inputs and loop.without_derivative:
        result = _refusing_derivatives(loop.without_derivative, result, inputs)
    elif inputs:
        result = _with_derivatives(loop.objective, result)
    return dataclasses.replace(result, x=loop.objective.space.stored(result.x))


def _refusing_derivatives(cause: str, result: Result, inputs: list[Array]) -> Result:
    @jax.custom_jvp
    def found(result: Result, inputs: list[Array]) -> Result:
        return result

    @found.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        raise NotImplementedError(
            f"A solution with {cause} has no derivative in rgeo. To treat it as a constant, put "
            "jax.lax.stop_gradient round what the solve depends on."
        )

    return found(result, inputs)


def _with_derivatives(objective: Objective, result: Result) -> Result:
    differentiate, data = opened(objective.differentiate, result.x)
    precondition, extra = None, list[Array]()
    if objective.preconditioner(result.x):
        precondition, extra = opened(lambda x, u: objective.preconditioner(x)(u), *[result.x] * 2)  # type: ignore[misc]

    def rebuild(x: Arrays, data: list[Array], manifolds: list[Manifold], extra: Any) -> Objective:
        return Objective(
            Space(x, {str(i): manifold for i, manifold in enumerate(manifolds)}),
            lambda x: differentiate(data, x)[0],
            lambda x: [jnp.conj(part) for part in differentiate(data, x)[1]],
            True,
            precondition and (lambda x, u: precondition(extra, x, u)),
        )

    @jax.custom_jvp
    def minimum(found: Any, data: list[Array], manifolds: list[Manifold], extra: Any) -> Any:
        return found

    @minimum.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
        found, (_, data, manifolds, extra) = minimum(*primals), primals
        x = found[0]
        here = rebuild(x, data, manifolds, lax.stop_gradient(extra))

        def held(data: list[Array], manifolds: list[Manifold]) -> tuple[Arrays, Array, Arrays]:
            """With `x` held still, but for following its manifolds as those change."""
            pairs = zip(manifolds, x, strict=True)
            y = [m.project(part) if jax.tree.leaves(m) else part for m, part in pairs]
            (value, _), egrad = differentiate(data, y)
            grad = [m.gradient(*own) for m, *own in zip(manifolds, y, egrad, strict=True)]
            return y, value, here.space.each("project_tangent", x, grad)

        shift, value_change, push = jax.jvp(held, (data, manifolds), tangents[1:3])[1]
        move = add(shift, -1, _inverse_hessian(here, here.evaluate(x), push))
        aux = jax.jvp(lambda *args: differentiate(*args)[0][1], (data, x), (tangents[1], move))[1]
        return found, (move, value_change, aux)

    manifolds = [leaf.manifold for leaf in objective.space.leaves.values()]
    x, value, aux = minimum((result.x, result.value, result.aux), data, manifolds, extra)
    return dataclasses.replace(result, x=x, value=value, aux=aux)


def _inverse_hessian(objective: Objective, at: Point, b: Arrays) -> Arrays:
    """The Hessian's inverse on `b`, with derivatives. NaN where there is none."""
    space, x, hessian = objective.space, at.x, objective.hessian(at)

    def parts(u: Arrays) -> tuple[Arrays, Arrays]:
        along = space.each("project_tangent", x, u)
        return along, add(u, -1, along)

    # Off the tangent space the operator is the identity, so that it has an inverse.
    def operator(u: Arrays) -> Arrays:
        along, across = parts(u)
        return add(across, 1, parts(hessian(along))[0])

    def inverse(_: Any, b: Arrays) -> Arrays:
        (along, across), units = parts(b), balance(objective, at)[0]
        model = scaled(objective, at, units)
        unit, size = normalized(space, x, times(units, along))
        given = model.precondition and calibrated(space, x, model.precondition, unit)[0]
        most, rounding = min(20 * size_of(x) + 20, _MOST_PRODUCTS), 4 * space.epsilon
        found = conjugate_gradients(
            space, x, model.hessian, unit, rounding, most, given, flat=rounding / 2
        )
        size = jnp.where(found.rest <= space.epsilon**0.5, size, jnp.nan)
        return add(across, 1, times(units, scale(size, found.u)))

    def transposed_inverse(_: Any, covector: Arrays) -> Arrays:
        egrad = [jnp.conj(part) for part in covector]
        u = inverse(None, space.each("gradient", x, egrad))

        def form(v: Arrays) -> Array:
            along, across = parts(v)
            return space.inner(x, u, along) + flat_inner(egrad, across)

        return jax.grad(form)(scale(0, u))

    linear = jax.linearize(operator, [jnp.zeros_like(part) for part in x])[1]
    return lax.custom_linear_solve(linear, b, inverse, transposed_inverse)
