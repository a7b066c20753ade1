"""Telling values that can be looked at from those that `jit` or `vmap` stands in for."""

from typing import Any

import jax


def is_traced(value: Any) -> bool:
    """Whether any part of `value` is unknown until the computation runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
