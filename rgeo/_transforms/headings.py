"""How an optimiser tells `as_additive` what its updates are made of.

A kernel that knows an update to be a multiple of a buffer, whose sums it has taken already, can
retract without reading the table again. That holds only while every later link says what it does
to the update, so `as_additive` asks only rgeo's own chains, and only if nothing is around them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from rgeo._leaves.assignment import Leaf
from rgeo._leaves.paths import Path
from rgeo._leaves.stacking import settings_of
from rgeo.manifolds._moments import Heading
from rgeo.manifolds.base import Manifold

# The extra argument of `update` that holds the `Headings`.
HEADINGS = "additive_headings"


@dataclasses.dataclass(frozen=True)
class WholeStep:
    """The `update` of a chain whose links all keep the headings true."""

    update: Callable[..., Any]

    def __call__(self, updates: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        return self.update(updates, state, params, **extra)


@dataclasses.dataclass
class Headings:
    """The leaves as `as_additive` has them, and the headings that are known so far."""

    leaves: dict[Path, Leaf]
    found: dict[Path, Heading] = dataclasses.field(default_factory=dict)

    def note(self, path: Path, manifold: Manifold, heading: Heading) -> None:
        """Keeps the heading, unless `as_additive` retracts this leaf on another manifold."""
        if settings_of(manifold) == settings_of(self.leaves[path].manifold):
            self.found[path] = heading


def amend(extra: dict[str, Any], change: Callable[[Path, Heading], Heading]) -> None:
    """Changes each heading as a link has changed the update."""
    if headings := extra.get(HEADINGS):
        headings.found = {path: change(path, old) for path, old in headings.found.items()}
