"""Tuned forms of operations. Importing a file registers its forms.

Each gives what the formula in the manifold's file gives, and `tests/manifolds/test_kernels.py`
holds the two together.
"""

from rgeo.manifolds._kernels import (
    flat,
    hyperboloid,
    origin,
    orthonormal,
    rows,
    sets,
    sphere,
    steps,
)

__all__ = [
    "flat",
    "hyperboloid",
    "hyperplanes",
    "origin",
    "orthonormal",
    "rows",
    "sets",
    "sphere",
    "steps",
]
