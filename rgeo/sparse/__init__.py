"""Steps on only those rows of a table that a batch touched.

Gather the rows, differentiate with respect to them, and pass their indices:

    >>> sphere, ids = rgeo.Sphere(), jnp.array([2, 0, 2])
    >>> table, tx = sphere.origin((1000, 2)), rgeo.sparse.rowwise(rgeo.adam(0.1, sphere))
    >>> row_grads = jax.grad(lambda rows: -rows[:, 1].sum())(table[ids])
    >>> indices, grads = rgeo.sparse.coalesce(ids, row_grads, len(table))
    >>> updates, state = tx.update(grads, tx.init(table), table, indices=indices)
    >>> table = rgeo.sparse.apply_updates(table, updates, sphere, indices=indices)
    >>> jnp.nonzero(table[:, 1])[0].tolist()
    [0, 2]
"""

from rgeo.sparse._indices import coalesce
from rgeo.sparse._rowwise import apply_updates, rowwise

__all__ = ["apply_updates", "coalesce", "rowwise"]
