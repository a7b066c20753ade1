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
NEGATIVES = 50
LEARNING_RATE = 0.1
# Below 1, the loss is content with smaller gaps between distances. That keeps points
# away from the edge, where float32 cannot tell neighbours apart.
TEMPERATURE = 0.5


def default_epochs(hierarchy: Hierarchy) -> int:
    """1,000, or fewer for a large hierarchy, so that a run takes minutes."""
    return int(np.clip(30_000_000 // len(hierarchy.pairs), 20, 1000))


def sample_epoch(hierarchy: Hierarchy, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Batches of nodes and, for each node, an ancestor followed by random rivals."""
    pairs = hierarchy.pairs[rng.permutation(len(hierarchy.pairs))]
    shape = _batches_shape(hierarchy)
    pairs = np.resize(pairs, (*shape, 2))
    candidates = rng.integers(len(hierarchy.names), size=(*shape, 1 + NEGATIVES), dtype=np.int32)
    candidates[..., 0] = pairs[..., 1]
    return pairs[..., 0], candidates


def loss(points: Array, nodes: Array, candidates: Array, ancestors: Array) -> Array:
    """The cross-entropy of picking the ancestor by nearness, summed over the batch."""
    distances = BALL.dist(points[nodes, None], points[candidates])
    # A rival that is the node itself or another of its ancestors does not count.
    related = jnp.any(candidates[:, None, :] == ancestors[nodes][:, :, None], axis=1)
    logits = jnp.where(related.at[:, 0].set(False), -jnp.inf, -distances / TEMPERATURE)
    return -TEMPERATURE * jnp.sum(jax.nn.log_softmax(logits)[:, 0])


def initial_points(hierarchy: Hierarchy, dim: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1e-3, 1e-3, (len(hierarchy.names), dim)).astype(np.float32)


def schedule(hierarchy: Hierarchy, epochs: int) -> optax.Schedule:
    """Warms up over the first tenth of the steps and decays to 0 over the last half."""
    steps = epochs * _batches_shape(hierarchy)[0]
    return lambda step: (
        LEARNING_RATE * jnp.minimum(1, jnp.minimum(10 * (step + 1), 2 * (steps - step)) / steps)
    )


def train(hierarchy: Hierarchy, dim: int, epochs: int, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yields the points and the mean loss of a pair after each epoch."""
    rng = np.random.default_rng(seed)
    tx = rgeo.sgd(schedule(hierarchy, epochs), BALL)
    ancestors = jnp.asarray(hierarchy.ancestors)
    Carry = tuple[Array, optax.OptState]

    def step(carry: Carry, batch: tuple[Array, Array]) -> tuple[Carry, Array]:
        points, state = carry
        value, grads = jax.value_and_grad(loss)(points, *batch, ancestors)
        updates, state = tx.update(grads, state, points)
        return (rgeo.apply_updates(points, updates, BALL), state), value

    @jax.jit
    def run_epoch(carry: Carry, batches: tuple[Array, Array]) -> tuple[Carry, Array]:
        carry, values = jax.lax.scan(step, carry, batches)
        return carry, values.sum() / batches[0].size

    points = jnp.asarray(initial_points(hierarchy, dim, rng))
    carry = points, tx.init(points)
    for _ in range(epochs):
        carry, mean_loss = run_epoch(carry, sample_epoch(hierarchy, rng))
        yield carry[0], mean_loss


def _batches_shape(hierarchy: Hierarchy) -> tuple[int, int]:
    """How many batches an epoch has, and their size. The last wraps around."""
    size = min(BATCH_SIZE, len(hierarchy.pairs))
    return math.ceil(len(hierarchy.pairs) / size), size
