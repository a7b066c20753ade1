"""Calls any operation by its row in the table."""

import jax
import jax.numpy as jnp

from rgeo.manifolds._core import operations as table
from rgeo.manifolds._core.shapes import axes_of, batch_axes
from tests.cases import normal

ROWS = table.OPERATIONS


def call(m, name, args):
    return getattr(m, name)(*args)


def arguments(m, shape, name, dtype="float32"):
    """Seeded arguments. Vectors are tangent at the first point."""
    row, dtype = (ROWS | table.GYROSPACE_OPERATIONS)[name], jnp.dtype(dtype)
    real, batch = jnp.finfo(dtype).dtype, [shape[i] for i in batch_axes(m, shape)]

    def make(kind, seed):
        free = jnp.asarray(normal(shape, seed, dtype)) / 4
        match kind:
            case table.POINT:
                return m.project(m.origin(shape, dtype) + free)
            case table.VECTOR:
                return m.project_tangent(make(table.POINT, 0), free)
            case table.COORDINATES:
                return m.to_frame(make(table.POINT, 0), make(table.VECTOR, seed))
            case table.COVECTOR:
                return free
            case table.FACTORS:
                factors = jax.eval_shape(m._factor_squares, free, free)
                return jnp.asarray(normal(factors.shape, seed, real))
            case table.WEIGHT:
                return jnp.expand_dims(normal(batch, seed, real), axes_of(m, shape))
            case table.SCALAR:
                return jnp.asarray(0.3, real)
            case table.KEY:
                return jax.random.key(seed)
            case table.STATIC:
                return dtype

    return [make(kind, seed) for seed, kind in enumerate(row.arguments)]
