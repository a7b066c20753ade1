"""Operations that are functions of a manifold, not methods, and the test for having one."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from rgeo.manifolds._calling import with_conventions
from rgeo.manifolds._forms import Function, form_for, overrides
from rgeo.manifolds._operations import (
    CONSTRUCTORS,
    KEY,
    OPERATIONS,
    SHAPED_LIKE_POINTS,
    STATIC,
    WEIGHT,
    Kind,
    Operation,
)
from rgeo.manifolds._wrapper import Wrapper, forward, forwards
from rgeo.manifolds.base import Manifold, defines

# Every derived operation's row and function, by name.
DERIVED: dict[str, tuple[Operation, Callable[..., Any]]] = {}


def derived(
    arguments: tuple[Kind, ...], result: Kind | tuple[Kind, ...], **columns: Any
) -> Callable[[Function], Function]:
    """Declares an operation beside its user, with this row of the table.

    The decorated function is the default, and uses public methods alone. It gets the conventions
    of a method, goes through wrappers as one does, and gives way to a registered form.
    """

    def declare(default: Function) -> Function:
        operation = Operation(default.__name__, arguments, result, **columns)

        @functools.wraps(default)
        def formula(manifold: Manifold, *args: Any) -> Any:
            if forwards(manifold, operation):
                return forward(manifold, operation, function, args)
            return default(manifold, *args)

        function = with_conventions(operation, formula)
        DERIVED[operation.name] = operation, function
        return cast(Function, function)

    return declare


def iterative(method: Function) -> Function:
    """Marks a method that is a search, which is slow and may fail."""
    vars(method)["is_iterative"] = True
    return method


def has(manifold: Manifold, name: str, x: Array | None = None, *, iterative: bool = False) -> bool:
    """Whether the manifold has the method or derived operation of this name.

    Given points `x`, it also finds out an override that only raises `NotImplementedError`.
    What rests on a search counts only with `iterative`, so that no step comes to depend on one.
    """
    if not _is_declared(manifold, name, iterative):
        return False
    try:
        if x is not None and name not in CONSTRUCTORS:
            _attempt.eval_shape(name, manifold, x)
    except NotImplementedError:
        return False
    return True


def _is_declared(manifold: Manifold, name: str, iterative: bool) -> bool:
    if name in DERIVED:
        operation, function = DERIVED[name]
        if form_for(manifold, function):
            return True
        is_default = is_forwarded = True
    else:
        operation = OPERATIONS.get(name, Operation(name, (), ()))
        function, is_default = getattr(type(manifold), name), not defines(manifold, name)
        is_forwarded = not overrides(manifold, Wrapper, (name,))
    if isinstance(manifold, Wrapper) and is_forwarded and forwards(manifold, operation):
        return all(_is_declared(inner, name, iterative) for inner in manifold._wrapped)
    if hasattr(function, "is_missing"):
        return False
    if hasattr(function, "is_iterative") and not iterative:
        # It gives way to a subclass's own formula for what it is made from.
        sources = [getattr(type(manifold), need) for group in operation.needs for need in group]
        return any(not hasattr(source, "is_iterative") for source in sources)
    return not is_default or any(
        all(defines(manifold, need) and _is_declared(manifold, need, iterative) for need in group)
        for group in operation.needs
    )


@jax.jit(static_argnums=0)
def _attempt(name: str, manifold: Manifold, x: Array) -> Any:
    operation, function = DERIVED.get(name) or (OPERATIONS[name], getattr(type(manifold), name))
    examples = dict.fromkeys(SHAPED_LIKE_POINTS, x) | {
        KEY: jax.random.key(0),
        STATIC: x.dtype,
        WEIGHT: jnp.ones((1,) * x.ndim),
    }
    return function(manifold, *(examples.get(kind, 1.0) for kind in operation.arguments))
