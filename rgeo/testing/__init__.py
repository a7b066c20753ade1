"""Numerical checks of a manifold."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from rgeo._backend.dtypes import working_dtype
from rgeo.manifolds._core.manifold import Manifold, Shape
from rgeo.testing import _edges, _identities
from rgeo.testing._probe import Probe

__all__ = ["check_manifold"]


def check_manifold(
    manifold: Manifold, shape: Shape, dtype: DTypeLike | None = None, *, seed: int = 0
) -> None:
    """Raises `AssertionError`, listing what failed, unless `manifold` is consistent.

    Identities and slopes are measured at a few random points, with every method under
    `jit` and `vmap`. So are the edges: the cut locus, half precision, steps that are not finite,
    and what one point of a batch does to the others.
    Checks of operations that the manifold lacks are left out.

    Args:
        manifold: The manifold to check.
        shape: The shape of an array of points, with or without batch axes.
        dtype: float32, float64 or a complex dtype. The default is JAX's default float.
        seed: Chooses the points.

    Raises:
        AssertionError: If a check fails. It lists each one, with its error.
        ValueError: If `dtype` is half precision, or float64 without `jax_enable_x64`.

    Examples:
        >>> rgeo.testing.check_manifold(rgeo.Sphere(), (3,))
    """
    if dtype is not None and working_dtype(dtype) != jax.dtypes.canonicalize_dtype(dtype):
        raise ValueError(
            f"check_manifold cannot work in {jnp.dtype(dtype)}. Use float32, or float64 with "
            "jax_enable_x64 set."
        )
    failures = []
    # The checks need concrete numbers, even if the caller is being traced.
    with jax.core.eval_context(), np.errstate(all="ignore"):
        probe = Probe(manifold, shape, dtype, seed)
        for group, needs in (_identities.GROUPS | _edges.GROUPS).items():
            for claim, (error, allowed) in group(probe) if probe.has(*needs) else ():
                if not error <= allowed:
                    failures.append(f"- {claim}: off by {error:.3g}, not {allowed:.3g} or less")
    if failures:
        raise AssertionError(f"{manifold} on shape {shape} fails these:\n" + "\n".join(failures))
