"""Forms of an operation that serve one class in place of its plain formula.

A form skips methods that the formula calls, so it is used only while a subclass overrides none of
those.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Form(NamedTuple):
    function: Callable[..., Any]
    stands_for: tuple[str, ...]
    when: Callable[[Any], bool]


# By the operation's name and the class.
FORMS: dict[tuple[str, type], Form] = {}
# For a class, a function that gives an equal manifold with shorter formulas, or the same one. It
# runs before `jit`, while parameters are still known. It does not serve subclasses.
SIMPLER: dict[type, Callable[[Any], Any]] = {}


def form(
    operation: Callable[..., Any],
    *classes: type,
    stands_for: tuple[str, ...] = (),
    when: Callable[[Any], bool] = lambda _: True,
) -> Callable[[Function], Function]:
    """Registers a function as the form of a method or a derived operation on these classes.

    `when` says from a manifold's static settings whether the form serves it.
    """

    def register(function: Function) -> Function:
        for cls in classes:
            FORMS[operation.__name__, cls] = Form(function, stands_for, when)
        return function

    return register


def form_for(manifold: object, operation: Callable[..., Any]) -> Callable[..., Any] | None:
    """The form that serves `manifold`, if there is one."""
    name = operation.__name__
    for cls in type(manifold).__mro__:
        found = FORMS.get((name, cls))
        # An override that calls super() reaches the form of the method that it calls.
        if found and getattr(cls, name, operation) is operation:
            serves = found.when(manifold) and not overrides(manifold, cls, found.stands_for)
            return found.function if serves else None
    return None


def overrides(manifold: object, cls: type, methods: tuple[str, ...]) -> bool:
    """Whether `manifold` has another version than `cls` of one of these methods."""
    return any(getattr(type(manifold), name) is not getattr(cls, name) for name in methods)
