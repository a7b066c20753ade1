"""A point's factors: the parts that adaptive optimisers scale as a whole.

Most points are one factor. A product has those of all its manifolds, along a last axis.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from rgeo.manifolds._derived import derived
from rgeo.manifolds._forms import form
from rgeo.manifolds._operations import FACTORS, POINT, VECTOR
from rgeo.manifolds._packed import Packed, over_batch
from rgeo.manifolds._shapes import axes_of
from rgeo.manifolds.base import Manifold


@derived((POINT, VECTOR), FACTORS, power=2, follows=("inner",))
def factor_squares(manifold: Manifold, x: Array, u: Array) -> Array:
    """The squared length of each factor of `u`."""
    return manifold.inner(x, u, u)


@derived((VECTOR, FACTORS), VECTOR, follows=("inner",))
def scale_factors(manifold: Manifold, u: Array, scales: Array) -> Array:
    """Multiplies each factor of `u` by its number."""
    return u * jnp.expand_dims(scales, axes_of(manifold, u.shape)).astype(u.dtype)


@form(scale_factors, Packed, stands_for=("inner",))
def _scale_packed(packed: Packed, u: Array, scales: Array) -> Array:
    parts, scales = [], scales.reshape(-1, scales.shape[-1])
    for manifold, part in zip(packed._wrapped, packed._parts(u), strict=True):
        own = jax.eval_shape(over_batch(factor_squares, manifold, part), part, part).shape
        mine, scales = jnp.split(scales, [math.prod(own[1:])], -1)
        parts.append(over_batch(scale_factors, manifold, part)(part, mine.reshape(own)))
    return packed._assemble(parts, u.shape)
