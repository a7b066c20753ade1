"""Trains a Poincaré embedding: Nickel and Kiela, "Poincaré Embeddings" (2017)."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import rgeo
from hierarchy.graph import Hierarchy

BALL = rgeo.PoincareBall(c=1.0)
BATCH_SIZE = 64
NEGATIVES = 20
LEARNING_RATE = 0.2
# Below 1, the loss is content with smaller gaps between distances. That keeps points
# away from the edge, where float32 cannot tell neighbours apart.
# Cooling then turns its attention to the rivals that are still ahead of an ancestor.
WARM, COLD = 0.5, 0.07


def default_epochs(hierarchy: Hierarchy) -> int:
    """2,500, or fewer for a large hierarchy, so that a run takes minutes."""
    return int(np.clip(40_000_000 // len(hierarchy.pairs), 20, 2500))


def sample_epoch(hierarchy: Hierarchy, rng: np.random.Generator) -> np.ndarray:
    """Batches of rows, each of which holds a node, one of its ancestors and random rivals."""
    pairs, shape = hierarchy.pairs[rng.permutation(len(hierarchy.pairs))], _batches_shape(hierarchy)
    ids = rng.integers(len(hierarchy.names), size=(*shape, 2 + NEGATIVES), dtype=np.int32)
    ids[..., :2] = np.resize(pairs, (*shape, 2))
    return ids


def loss(points: Array, ids: Array, ancestors: Array, temperature: Array) -> Array:
    """The cross-entropy of picking the ancestor by nearness, summed over the batch.

    `points` are the gathered rows `table[ids]`, so the gradient is no larger than the batch.
    """
    distances = BALL.dist(points[:, :1], points[:, 1:])
    # A rival that is the node itself or another of its ancestors does not count.
    related = jnp.any(ids[:, None, 1:] == ancestors[ids[:, 0]][:, :, None], axis=1)
    logits = jnp.where(related.at[:, 0].set(False), -jnp.inf, -distances / temperature)
    return -temperature * jnp.sum(jax.nn.log_softmax(logits)[:, 0])


def temperature_at(epoch: int, epochs: int) -> float:
    """Cools from `WARM` to `COLD` over the last half of the epochs."""
    return WARM * (COLD / WARM) ** max(0, 2 * epoch / epochs - 1)


def initial_points(hierarchy: Hierarchy, dim: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1e-3, 1e-3, (len(hierarchy.names), dim)).astype(np.float32)


def schedule(hierarchy: Hierarchy, epochs: int) -> optax.Schedule:
    """Rises over the first half of the steps, so that branches untangle, and falls back to 0."""
    steps = epochs * _batches_shape(hierarchy)[0]
    return lambda step: LEARNING_RATE * 2 * jnp.minimum(step + 1, steps - step) / steps


def train(hierarchy: Hierarchy, dim: int, epochs: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yields the points and the mean loss of a pair after each epoch."""
    rng = np.random.default_rng(seed)
    tx = rgeo.sparse.rowwise(rgeo.sgd(schedule(hierarchy, epochs), BALL))
    ancestors = jnp.asarray(hierarchy.ancestors)
    Carry = tuple[Array, optax.OptState]

    @jax.jit
    def run_epoch(carry: Carry, batches: Array, temperature: Array) -> tuple[Carry, Array]:
        def step(carry: Carry, ids: Array) -> tuple[Carry, Array]:
            table, state = carry
            value, row_grads = jax.value_and_grad(loss)(table[ids], ids, ancestors, temperature)
            indices, grads = rgeo.sparse.coalesce(ids, row_grads, len(table))
            updates, state = tx.update(grads, state, table, indices=indices)
            table = rgeo.sparse.apply_updates(table, updates, BALL, indices=indices)
            return (table, state), value / len(ids)

        carry, values = jax.lax.scan(step, carry, batches)
        return carry, values.mean()

    table = jnp.asarray(initial_points(hierarchy, dim, rng))
    carry = table, tx.init(table)
    for epoch in range(epochs):
        carry, mean_loss = run_epoch(
            carry, sample_epoch(hierarchy, rng), temperature_at(epoch, epochs)
        )
        yield carry[0], mean_loss


def _batches_shape(hierarchy: Hierarchy) -> tuple[int, int]:
    """How many batches an epoch has, and their size. The last wraps around."""
    size = min(BATCH_SIZE, len(hierarchy.pairs))
    return math.ceil(len(hierarchy.pairs) / size), size
