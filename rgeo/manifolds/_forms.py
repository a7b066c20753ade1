"""TEMPORARY."""

from rgeo.manifolds.base import overrides

__all__ = ["overrides"]
