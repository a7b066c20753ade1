"""A whole tree as one point of one manifold, for solvers and samplers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rgeo._leaves.assignment import assign, curved_name, describe
from rgeo._leaves.paths import PyTree, by_path, is_absent, mirror, replace
from rgeo._leaves.patterns import Manifolds
from rgeo._numerics.dtypes import common_dtype, epsilon, widen, working_dtype
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.sums import real_product
from rgeo.manifolds._bounce import has_tips, held_back, is_closed, transport_along
from rgeo.manifolds._moves import take_step
from rgeo.manifolds._shapes import rounded

# A point or a tangent vector: one array, in float32 or wider, for each leaf that can move.
Arrays = list[Array]


class Space:
    """The product of a tree's manifolds. Leaves without floating-point numbers stay fixed.

    Attributes:
        start: The tree's own point.
        dtype: The real dtype of lengths and values: the widest among the leaves.
        epsilon: The rounding of the narrowest leaf, once it is widened.
    """

    def __init__(self, tree: PyTree, manifolds: Manifolds) -> None:
        self._tree, self.leaves = tree, assign(tree, manifolds)
        if not self.leaves:
            raise ValueError(
                f"There are no floating-point numbers to move in {tree!r}. Write 1.0 for 1, or "
                "cast arrays to a dtype such as float32."
            )
        self.start = [widen(x) for _, x in self.leaves.values()]
        self.dtype = jnp.finfo(common_dtype(*self.start)).dtype
        self.epsilon = max(map(epsilon, self.start))

    @property
    def is_curved(self) -> bool:
        """Whether any leaf is not Euclidean."""
        return any(curved_name(leaf.manifold) for leaf in self.leaves.values())

    def arrays(self, tree: PyTree) -> Arrays:
        """The entries of a tree that mirrors this one, with zeros where it has none."""
        found = by_path(tree)
        return [
            jnp.zeros_like(widen(x))
            if is_absent(found.get(path))
            else jnp.asarray(found[path], working_dtype(x.dtype))
            for path, (_, x) in self.leaves.items()
        ]

    def tree(self, x: Arrays) -> PyTree:
        """The tree at the point `x`, in the working dtypes."""
        return replace(self._tree, dict(zip(self.leaves, x, strict=True)))

    def stored(self, x: Arrays) -> PyTree:
        """The tree at the point `x`, in its own dtypes."""
        pairs = zip(self.leaves.values(), x, strict=True)
        return self.tree([rounded(manifold, part, own.dtype) for (manifold, own), part in pairs])

    def mirror(self, u: Arrays) -> PyTree:
        """A tree like a gradient: `u`, with `None` for the leaves that are fixed."""
        return mirror(self._tree, dict(zip(self.leaves, u, strict=True)))

    def number(self, value: Any) -> Array:
        """What a user's function returned, if it is one real number."""
        if jnp.shape(value) != () or jnp.iscomplexobj(value):
            raise ValueError(
                f"The function must return one real number, but it returns {describe(value)}. "
                "Sum it, or use jax.vmap for several problems."
            )
        return jnp.asarray(value, self.dtype)

    def each(self, method: str, *arguments: Arrays) -> list[Any]:
        """Calls a method of each leaf's manifold."""
        parts = zip(self.leaves.values(), *arguments, strict=True)
        return [getattr(leaf.manifold, method)(*own) for leaf, *own in parts]

    def inner(self, x: Arrays, u: Arrays, v: Arrays) -> Array:
        return total(self.each("inner", x, u, v)).astype(self.dtype)

    def largest(self, u: Arrays) -> Array:
        """The largest magnitude among all the entries."""
        each = (jnp.max(jnp.abs(part), initial=0).astype(self.dtype) for part in u)
        return functools.reduce(jnp.maximum, each)

    def norm(self, x: Arrays, u: Arrays) -> Array:
        """The length of `u`, even where its square is out of range."""
        size = self.largest(lax.stop_gradient(self.each("to_frame", x, u)))
        unit = scale(safe_reciprocal(size), u)
        return size * jnp.sqrt(self.inner(x, unit, unit))

    def retract(self, x: Arrays, u: Arrays) -> Arrays:
        return list(map(take_step, (leaf.manifold for leaf in self.leaves.values()), x, u))

    def transport(self, x: Arrays, y: Arrays, u: Arrays) -> Arrays:
        return self.each("transport", x, y, u)

    def transport_along(self, x: Arrays, u: Arrays, y: Arrays, v: Arrays) -> Arrays:
        """Moves `v` to `y`, the end of the step `u`, which may have bounced off an edge."""
        manifolds = (leaf.manifold for leaf in self.leaves.values())
        return list(map(transport_along, manifolds, x, u, y, v))

    @property
    def is_closed(self) -> bool:
        """Whether any leaf has a bound that a step may stop on."""
        return any(is_closed(leaf.manifold) for leaf in self.leaves.values())

    @property
    def has_tips(self) -> bool:
        """Whether any leaf has corners at which its metric is not smooth."""
        return any(has_tips(leaf.manifold) for leaf in self.leaves.values())

    def held_back(self, x: Arrays, u: Arrays, y: Arrays) -> Arrays | None:
        """What bounds kept of the step `u` that ended at `y`, if any leaf has bounds."""
        manifolds = [leaf.manifold for leaf in self.leaves.values()]
        return list(map(held_back, manifolds, x, u, y)) if self.is_closed else None


def scale(factor: ArrayLike, u: Arrays) -> Arrays:
    return [jnp.asarray(factor).astype(part.dtype) * part for part in u]


def add(u: Arrays, factor: ArrayLike, v: Arrays) -> Arrays:
    """u + factor · v."""
    return [a + b for a, b in zip(u, scale(factor, v), strict=True)]


def total(numbers: Arrays) -> Array:
    return functools.reduce(
        jnp.add, (jnp.sum(part).astype(common_dtype(*numbers)) for part in numbers)
    )


def flat_inner(u: Arrays, v: Arrays) -> Array:
    """The Euclidean inner product."""
    return total(list(map(real_product, u, v)))


def overlap(u: Arrays, v: Arrays) -> Array:
    """`flat_inner` of the entries' magnitudes, which its rounding error follows."""
    return flat_inner(*([jnp.abs(part) for part in arrays] for arrays in (u, v)))


def select(condition: ArrayLike, chosen: Any, otherwise: Any) -> Any:
    """One of two whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
