"""What the tuned retractions of row manifolds share."""

import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics.dtypes import epsilon

# Sums of a step's entries times this do not overflow.
DAMPING = 2.0**-20


def damped_size(u: Array) -> Array:
    """Terms whose sum is 0 only for a zero step, and finite for a finite one."""
    return jnp.abs(u * DAMPING)


def overflow_guard(size: Array, radius: Array) -> Array:
    """A factor, usually 1, that makes a step of this damped size safe to square.

    It cuts only steps so long that the starting point is lost in their rounding.
    """
    return lax.stop_gradient(jnp.minimum(1, radius * (128 * DAMPING / epsilon(size)) / size))
