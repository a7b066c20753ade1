"""Lets a wrapper see which manifolds the optimiser inside it works on."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from rgeo._leaves.paths import Path

# Gets a leaf's path, and its manifold's name, or `None` if that is flat.
Observer = Callable[[Path, str | None], None]

_observers: contextvars.ContextVar[tuple[Observer, ...]] = contextvars.ContextVar(
    "observers", default=()
)


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def announce(path: Path, name: str | None) -> None:
    for observer in _observers.get():
        observer(path, name)
