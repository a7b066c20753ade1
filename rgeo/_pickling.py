"""Pickles that name a public class by its public name, so that its file is free to move."""

import copyreg
import enum
import functools
import pkgutil
from types import ModuleType
from typing import Any, cast


def publish(*modules: ModuleType) -> None:
    """Covers the classes that these modules export."""
    for module in modules:
        for name in module.__all__:
            if isinstance(public := getattr(module, name), type):
                copyreg.pickle(public, functools.partial(_reduce, f"{module.__name__}:{name}"))


def _restore(name: str, *args: Any) -> Any:
    """Stored pickles call this as `rgeo._restore`, so it may never be renamed."""
    cls = pkgutil.resolve_name(name)
    return cls.__new__(cls, *args)


_restore.__module__ = "rgeo"


def _reduce(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, enum.Enum):
        return _restore, (name, value.value)
    if isinstance(value, tuple):
        return _restore, (name, *cast(Any, value).__getnewargs__())
    return _restore, (name,), vars(value)
