"""What an optimiser keeps."""

from typing import NamedTuple

import jax
import numpy as np
import optax

from rgeo._leaves.paths import PyTree, by_path, is_absent


class Buffer(NamedTuple):
    """One array of an optimiser's state.

    Attributes:
        path: Where it is: the place in the chain, the buffer's name, then the leaf's path.
        shape: Its shape.
        dtype: Its dtype.
        nbytes: Its size in bytes.

    Examples:
        >>> buffer = rgeo.list_buffers(optax.trace(0.9), {"w": jnp.eye(2, 3)})[0]
        >>> buffer.path, buffer.shape, buffer.nbytes
        ('trace/w', (2, 3), 24)
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    nbytes: int


def list_buffers(tx: optax.GradientTransformation, params: PyTree) -> list[Buffer]:
    """The arrays that `tx.init(params)` would make, without making them.

    Args:
        tx: Any optax transformation.
        params: The parameters, which may be `jax.ShapeDtypeStruct`s.

    Returns:
        Each array's `path` in the state, `shape`, `dtype` and `nbytes`.

    Examples:
        >>> table = {"embed": jax.ShapeDtypeStruct((10**9, 64), "float32")}
        >>> for buffer in rgeo.list_buffers(rgeo.adam(0.1, rgeo.Sphere()), table):
        ...     print(buffer.path, buffer.shape, buffer.nbytes)
        2/count/embed () 4
        2/mu/embed (1000000000, 64) 256000000000
        2/nu/embed (1000000000,) 4000000000
    """
    return [
        Buffer("/".join(path), array.shape, array.dtype, array.size * array.dtype.itemsize)
        for path, array in by_path(jax.eval_shape(tx.init, params)).items()
        if not is_absent(array)
    ]
