"""Joins like leaves into a few arrays, so that a solve's program does not grow with the leaves."""

import collections
import dataclasses
import math
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._backend.sharding import is_split
from rgeo._leaves.assignment import Leaf, curved_name
from rgeo._leaves.space import Arrays
from rgeo._leaves.stacking import settings_of
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds._core.shapes import takes_batch
from rgeo.manifolds.euclidean import Euclidean

# A block is a copy, so larger leaves stay alone.
_MOST_ENTRIES = 2**16


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Flat leaves of one dtype lie end to end. Curved ones of one manifold and shape are stacked.

    Attributes:
        members: For each block, the places of its leaves.
        is_flat: For each block, whether it is flat.
        shapes: The leaves' shapes.
    """

    members: tuple[tuple[int, ...], ...]
    is_flat: tuple[bool, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, leaves: Sequence[Leaf], kinds: Sequence[Hashable]) -> "Blocks":
        """Leaves of different `kinds` are kept apart."""
        groups = collections.defaultdict(list)
        for place, ((manifold, x), kind) in enumerate(zip(leaves, kinds, strict=True)):
            key: Hashable = place
            if x.size <= _MOST_ENTRIES and not is_split(x):
                if not curved_name(manifold):
                    key = kind, x.dtype
                elif takes_batch(manifold, x.shape):
                    key = kind, jax.typeof(x), settings_of(manifold)
            groups[key].append(place)
        members = tuple(map(tuple, groups.values()))
        is_flat = tuple(not curved_name(leaves[first].manifold) for first, *_ in members)
        return cls(members, is_flat, tuple(leaf.x.shape for leaf in leaves))

    def manifolds(self, leaves: Sequence[Leaf]) -> list[Manifold]:
        pairs = zip(self.members, self.is_flat, strict=True)
        return [Euclidean() if flat else leaves[places[0]].manifold for places, flat in pairs]

    def pack(self, arrays: Arrays) -> Arrays:
        return [self.block(arrays, i) for i in range(len(self.members))]

    def block(self, arrays: Sequence[Array], i: int) -> Array:
        """Block `i` of these arrays, each of which broadcasts to its leaf."""
        parts = [jnp.broadcast_to(arrays[place], self.shapes[place]) for place in self.members[i]]
        if len(parts) == 1:
            return parts[0]
        return jnp.concatenate([p.ravel() for p in parts]) if self.is_flat[i] else jnp.stack(parts)

    def unpack(self, blocks: Arrays) -> Arrays:
        found: dict[int, Array] = {}
        for places, flat, block in zip(self.members, self.is_flat, blocks, strict=True):
            shapes = [self.shapes[place] for place in places]
            parts: Sequence[Array] = [block]
            if len(places) > 1:
                parts = lax.split(block, [math.prod(shape) if flat else 1 for shape in shapes])
            found |= zip(places, map(jnp.reshape, parts, shapes), strict=True)
        return [found[place] for place in range(len(self.shapes))]


def broadcasts_to(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size in (1, wanted) for size, wanted in pairs)
