"""The seam where one kernel serves a whole step: gradient, moments, rate and retraction.

Optimisers with momentum ask for `accumulate`, which is what their links would do in turn. Under
`as_additive` they also keep what its kernel has learned, so that `follow` needs no sums of its own.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._numerics.dtypes import mixing_dtypes
from rgeo._numerics.sharding import mesh_of
from rgeo._numerics.shortcuts import is_large, shortcut
from rgeo.manifolds._factors import factor_squares
from rgeo.manifolds._forms import form_for
from rgeo.manifolds._moves import additive_step
from rgeo.manifolds.base import Manifold

# A kernel for `accumulate` skips all of these.
MOMENT_METHODS = ("gradient", "project_tangent", "inner", "to_frame", "from_frame", "carry")


class Mix(NamedTuple):
    """The weights of the old buffer and the new gradient. Each is one number, or one a row."""

    old: ArrayLike
    new: ArrayLike

    def __call__(self, buffer: Array, gradient: Array) -> Array:
        return self.old * buffer + self.new * gradient


class Wanted(NamedTuple):
    """Which of the optional fields of `Moments` a rule will read."""

    squares: bool = True
    sums: bool = False


class Sums(NamedTuple):
    """Over each row of the points x and the new buffer m. `mm` is good to a rounding of `bound`."""

    xx: Array
    xm: Array
    mm: Array
    bound: Array


class Moments(NamedTuple):
    """What optimisers build their steps from. XLA drops the arrays that a rule leaves unused.

    Attributes:
        buffer: The new buffer, in frame coordinates.
        velocity: The tangent vector that it stands for.
        gradient: The Riemannian gradient.
        squares: The gradient's `factor_squares`, if they were wanted.
        sums: What `follow` needs, if that was wanted and the manifold has a kernel for it.
    """

    buffer: Array
    velocity: Array
    gradient: Array
    squares: Any = None
    sums: Sums | None = None


class Heading(NamedTuple):
    """An update, as `scales` times the buffer's velocity plus `decay_update(x, fraction)`."""

    buffer: Array
    sums: Sums
    scales: Array
    fraction: Array | None = None


def accumulate(
    manifold: Manifold, x: Array, egrad: Array, buffer: Array, mix: Mix, wanted: Wanted
) -> Moments:
    """Carries `buffer` to `x`, and mixes in the Riemannian gradient, from the Euclidean one.

    The arrays have one shape and one dtype, which is float32 or wider. Kernels get real ones.
    """
    kernel = form_for(manifold, accumulate)
    # On explicit mesh axes each operation has to say how its result is split, as methods do.
    is_split = mesh_of((x, egrad, buffer)).explicit_axes
    if kernel is None or is_split or jnp.iscomplexobj(x) or not is_large(x):
        return _by_methods(manifold, x, egrad, buffer, mix, wanted._replace(sums=False))
    wanted = wanted._replace(sums=wanted.sums and form_for(manifold, follow) is not None)
    return _by_kernel(kernel, wanted, manifold, x, egrad, buffer, mix)


def mix_in(
    manifold: Manifold, x: Array, u: Array, buffer: Array, mix: Mix, wanted: Wanted
) -> Moments:
    """`accumulate`, for a tangent vector and a buffer that is at `x` already."""
    buffer = mix(buffer, manifold.to_frame(x, u))
    squares = factor_squares(manifold, x, u) if wanted.squares else None
    return Moments(buffer, manifold.from_frame(x, buffer), u, squares)


@jax.jit
@mixing_dtypes()
def follow(manifold: Manifold, x: Array, u: Array, heading: Heading) -> Array:
    """`additive_step` for the update `u`, which `heading` describes."""

    def plain(manifold: Manifold, x: Array, u: Array, heading: Heading) -> Array:
        return additive_step(manifold, x, u, x.dtype)

    return shortcut(form_for(manifold, follow) or plain, plain, manifold, x, u, heading)


def _by_methods(
    manifold: Manifold, x: Array, egrad: Array, buffer: Array, mix: Mix, wanted: Wanted
) -> Moments:
    found = mix_in(manifold, x, manifold.gradient(x, egrad), manifold.carry(x, buffer), mix, wanted)
    if not wanted.sums:
        return found
    # Where this stands in for a kernel, `follow` has no kernel to read the sums either.
    return found._replace(sums=Sums(*[jnp.full_like(x[..., :1], jnp.nan)] * 4))


@jax.jit(static_argnums=(0, 1))
@mixing_dtypes()
def _by_kernel(
    kernel: Any, wanted: Wanted, manifold: Manifold, x: Array, egrad: Array, buffer: Array, mix: Mix
) -> Moments:
    mix = Mix(*(jnp.asarray(weight).astype(x.dtype) for weight in mix))
    quick, plain = (functools.partial(f, wanted=wanted) for f in (kernel, _by_methods))
    return shortcut(quick, plain, manifold, x, egrad, buffer, mix)
