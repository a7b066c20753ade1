"""A smooth function plus a weighted sum of magnitudes, as an objective."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._leaves import patterns
from rgeo._leaves.assignment import curved_name
from rgeo._leaves.paths import Path, show
from rgeo._leaves.space import Arrays, Space, add, scale, total
from rgeo._numerics.arguments import is_plain_zero, require_non_negative
from rgeo.manifolds._derived import has
from rgeo.manifolds._moves import take_step
from rgeo.manifolds._shrink import shrink
from rgeo.solvers._objective import Altered, Objective, Point


class Penalized(Altered):
    """A point's `egrad` is the smooth part's, and its `grad` the least subgradient of the whole.

    Attributes:
        weights: For each leaf, an array of its shape, or `None` if it has no penalty.
    """

    def __init__(self, plain: Objective, l1: Any) -> None:
        super().__init__(plain)
        chosen = patterns.choose(patterns.flatten(l1), dict(self.space.leaves))
        self.weights = [
            _weights(self.space, path, chosen.get(path, 0), x)
            for path, x in zip(self.space.leaves, self.space.start, strict=True)
        ]

    def penalty(self, x: Arrays) -> Array:
        pairs = zip(self.weights, x, strict=True)
        terms = [weights * jnp.abs(part) for weights, part in pairs if weights is not None]
        return total([jnp.zeros((), self.space.dtype), *terms])

    def step(self, at: Point, rates: Arrays) -> tuple[Arrays, Arrays]:
        """The proximal step for each unit of rate, and its end."""
        leaves = zip(self.space.leaves.values(), at.x, at.egrad, at.grad, strict=True)
        found = [
            (-grad, take_step(leaf.manifold, x, -rate.astype(x.dtype) * grad))
            if weights is None
            else shrink(leaf.manifold, x, egrad, weights.astype(x.dtype), rate.astype(x.dtype))
            for (leaf, x, egrad, grad), weights, rate in zip(
                leaves, self.weights, rates, strict=True
            )
        ]
        return [step for step, _ in found], [end for _, end in found]

    def _evaluate(self, x: Arrays) -> Point:
        (value, aux), egrad = self.differentiate(x)
        steps = self.step(self.point(x, value, egrad), scale(0, x))[0]
        parts = zip(self.weights, egrad, steps, strict=True)
        least = [plain if weights is None else -step for weights, plain, step in parts]
        # Thresholding would hide a gradient that is not finite.
        least = add(least, 1, [jnp.where(jnp.isfinite(part), 0, part) for part in egrad])
        return self.point(x, value + self.penalty(x), least, aux)._replace(egrad=egrad)


class Face(Objective):
    """The penalised function round `x`, where it is smooth, and constant beyond.

    Zeros are held, and so are penalised leaves that are curved. Other entries stop at 0.

    Attributes:
        held: For each entry, whether it is held.
    """

    def __init__(self, whole: Penalized, x: Arrays) -> None:
        super().__init__(whole.space, whole._fun, whole._grad, whole._has_aux)
        self._whole, self._x = whole, x
        self.held = [
            jnp.zeros_like(part, bool)
            if weights is None
            else ((part == 0) & (weights > 0)) | bool(curved_name(leaf.manifold))
            for leaf, part, weights in zip(
                self.space.leaves.values(), x, whole.weights, strict=True
            )
        ]

    def confined(self, y: Arrays) -> tuple[Arrays, Arrays]:
        """The point that `y` stands for, and which of its entries follow `y`."""
        points, free = [], []
        for part, x, held, weights in zip(y, self._x, self.held, self._whole.weights, strict=True):
            crossed = held if weights is None else (weights > 0) & ~same_side(x, part)
            points.append(jnp.where(held, x, jnp.where(crossed, 0, part)))
            free.append(~held & ~crossed)
        return points, free

    def _differentiate(self, x: Arrays) -> tuple[tuple[Array, Any], Arrays]:
        y, free = self.confined(x)
        (value, aux), egrad = self._whole.differentiate(y)
        penalty, slope = jax.value_and_grad(self._whole.penalty)(y)
        whole = add(egrad, 1, [jnp.conj(part) for part in slope])
        return (value + penalty, aux), [
            jnp.where(*pair, 0) for pair in zip(free, whole, strict=True)
        ]


def same_side(x: Array, y: Array) -> Array:
    """Where two entries have one sign that is not 0; if complex, within a right angle."""
    return (jnp.conj(jnp.sign(x)) * jnp.sign(y)).real > 0


def _weights(space: Space, path: Path, given: Any, x: Array) -> Array | None:
    manifold = space.leaves[path].manifold
    if is_plain_zero(given):
        return None
    require_non_negative(**{f"l1 for leaf {show(path)}": given})
    if not has(manifold, "shrink"):
        raise ValueError(
            f"Leaf {show(path)} is on {manifold}, but an l1 weight needs Euclidean, Stiefel or a "
            "Sphere without a subspace. Give the weight to other leaves alone, as in "
            "l1={'name': 0.1}."
        )
    try:
        return jnp.broadcast_to(jnp.asarray(given, x.real.dtype), x.shape)
    except ValueError:
        raise ValueError(
            f"Leaf {show(path)} has shape {x.shape}, but its l1 weight has shape "
            f"{jnp.shape(given)}. Give one number, or an array that broadcasts to the leaf."
        ) from None
