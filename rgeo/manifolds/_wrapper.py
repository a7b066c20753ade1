"""A base class for manifolds that pass their work on to others, as the table says."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.typing import DTypeLike

from rgeo._numerics.sums import Axes
from rgeo.manifolds._calling import with_conventions
from rgeo.manifolds._forms import overrides
from rgeo.manifolds._operations import OPERATIONS, Kind, Operation
from rgeo.manifolds.base import Manifold, Shape, defines

# An operation as a function of the manifold and the arguments.
Call = Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Wrapper(Manifold):
    """A subclass gives `_wrapped`, and says how arrays change on the way in and out."""

    @property
    def _wrapped(self) -> tuple[Manifold, ...]:
        raise NotImplementedError

    def _enter(self, kind: Kind, argument: Any) -> Any:
        return argument

    def _leave(self, operation: Operation, kind: Kind, result: Array) -> Array:
        return result

    def _forward(self, operation: Operation, call: Call, args: Sequence[Any]) -> list[Array]:
        """The operation's results, from the wrapped manifold's."""
        (inner,) = self._wrapped
        found = as_results(operation, call(inner, *map(self._enter, operation.arguments, args)))
        return list(map(functools.partial(self._leave, operation), operation.results, found))

    @property
    def point_axes(self) -> Axes:
        return self._wrapped[0].point_axes

    def _axes(self, shape: Shape) -> Axes:
        return self._wrapped[0]._axes(shape)

    @property
    def _default_dtype(self) -> DTypeLike:
        return self._wrapped[0]._default_dtype

    @property
    def _has_boundary(self) -> bool:
        return any(manifold._has_boundary for manifold in self._wrapped)

    def validate(self, shape: Shape, dtype: DTypeLike) -> None:
        self._wrapped[0].validate(shape, dtype)

    def random(self, key: Array, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self._wrapped[0].random(key, shape, dtype)

    def origin(self, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        return self._wrapped[0].origin(shape, dtype)


def as_results(operation: Operation, found: Any) -> Sequence[Array]:
    return found if isinstance(operation.result, tuple) else [found]


def forwards(manifold: Manifold, operation: Operation) -> bool:
    """Whether the operation's answer comes from the manifolds that `manifold` wraps."""
    return isinstance(manifold, Wrapper) and not overrides(manifold, Wrapper, operation.follows)


def forward(manifold: Manifold, operation: Operation, call: Call, args: Sequence[Any]) -> Any:
    assert isinstance(manifold, Wrapper)
    results = manifold._forward(operation, call, args)
    return tuple(results) if isinstance(operation.result, tuple) else results[0]


def own_transports(manifold: Manifold) -> list[Call]:
    """Each `transport` in use that is not the default. The default needs no earlier point."""
    if isinstance(manifold, Wrapper) and not overrides(manifold, Wrapper, ("transport",)):
        return [found for inner in manifold._wrapped for found in own_transports(inner)]
    return [type(manifold).transport] if defines(manifold, "transport") else []


def _forwarding_method(operation: Operation) -> Call:
    default = getattr(Manifold, operation.name)

    def method(self: Wrapper, *args: Any, **options: Any) -> Any:
        if not forwards(self, operation):
            return default(self, *args, **options)
        return forward(
            self, operation, lambda m, *a: getattr(m, operation.name)(*a, **options), args
        )

    signature = inspect.signature(default)
    options = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
    method.__doc__, method.__qualname__ = default.__doc__, default.__qualname__
    vars(method)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), options]
    )
    return with_conventions(operation, method)


for _operation in OPERATIONS.values():
    setattr(Wrapper, _operation.name, _forwarding_method(_operation))
