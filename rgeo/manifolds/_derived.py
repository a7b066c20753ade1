"""TEMPORARY."""

from typing import Any

from rgeo.manifolds import base
from rgeo.manifolds._operations import OPERATIONS


def has(manifold: base.Manifold, name: str, x: Any = None, *, iterative: bool = False) -> bool:
    name = f"_{name}" if f"_{name}" in OPERATIONS else name
    return base.has(manifold, name, x, iterative=iterative)
