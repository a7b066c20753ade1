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


# By the operation's name and the class.
FORMS: dict[tuple[str, type], Form] = {}


def form(
    operation: Callable[..., Any], *classes: type, stands_for: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Registers a function as the form of a method or a derived operation on these classes."""

    def register(function: Function) -> Function:
        for cls in classes:
            FORMS[operation.__name__, cls] = Form(function, stands_for)
        return function

    return register


def form_for(manifold: object, operation: Callable[..., Any]) -> Callable[..., Any] | None:
    """The form that serves `manifold`, if there is one."""
    name = operation.__name__
    for cls in type(manifold).__mro__:
        found = FORMS.get((name, cls))
        # An override that calls super() reaches the form of the method that it calls.
        if found and getattr(cls, name, operation) is operation:
            return None if overrides(manifold, cls, found.stands_for) else found.function
    return None


def overrides(manifold: object, cls: type, methods: tuple[str, ...]) -> bool:
    """Whether `manifold` has another version than `cls` of one of these methods."""
    return any(getattr(type(manifold), name) is not getattr(cls, name) for name in methods)
