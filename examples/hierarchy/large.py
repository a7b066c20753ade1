"""For large hierarchies: a batch shares one pool of rivals, and the start follows the tree.

Among many nodes a random rival is almost never ahead of an ancestor. So a batch holds runs of
relatives, and its pool holds them, all their ancestors and some random nodes. One matrix product
gives every distance from the batch to the pool. That product cancels far out, so it is in float64.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import rgeo
from hierarchy import small
from hierarchy.forest import Forest
from hierarchy.graph import Hierarchy
from hierarchy.training import BALL, Recipe

BATCH_SIZE, RELATIVES, STRANGERS = 256, 32, 256
LEARNING_RATE, LONGEST_STEP, WARM_UP = 0.25, 0.3, 0.05
WARM, COLD = 0.5, 0.07
# The weight of the squared loss: a few ancestors that are far behind make most of the mean rank.
SEVERITY = 2.0


def recipe(hierarchy: Hierarchy, epochs: int | None = None) -> Recipe:
    """By default there are about as many steps in all, whatever the size."""
    forest, size = Forest(hierarchy), len(hierarchy.names)
    count = epochs or int(np.clip(60_000_000 // size, 20, 2500))
    steps = count * math.ceil(size / BATCH_SIZE)
    trial = _batches(forest, np.random.default_rng(0))
    pool_size = min(size, STRANGERS + max(np.unique(hierarchy.ancestors[b]).size for b in trial))

    def rate(step: Array) -> Array:
        rise, fall = (step + 1) / (WARM_UP * steps), (steps - step) / ((1 - WARM_UP) * steps)
        return LEARNING_RATE * jnp.minimum(rise, fall)

    return Recipe(
        epochs=count,
        start=functools.partial(initial_points, forest),
        sample=functools.partial(sample_epoch, hierarchy, forest, pool_size),
        loss=loss,
        temperature=lambda epoch: WARM * (COLD / WARM) ** (epoch / count),
        optimizer=optax.chain(
            rgeo.sgd(rate, BALL), rgeo.clip_by_norm(LONGEST_STEP, BALL, tangent=True)
        ),
    )


def initial_points(forest: Forest, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Each subtree gets a random cone within its parent's: the smaller, the farther out."""
    directions, widths = np.zeros((len(forest.sizes), dim)), np.ones(len(forest.sizes))
    for nodes in forest.levels:
        parents, noise = forest.parents[nodes], _unit(rng.normal(size=(len(nodes), dim)))
        shares = forest.sizes[nodes] / forest.sizes[parents]
        offsets = (widths[parents] * np.sqrt(1 - shares))[:, None] * noise
        # A lone root stays at the centre, so that its children may go any way.
        directions[nodes] = (
            _unit(directions[parents] + offsets)
            * (forest.sizes[nodes] < forest.sizes[-1] - 1)[:, None]
        )
        widths[nodes] = widths[parents] * shares**0.4
    radii = np.log(forest.sizes[-1] / forest.sizes) / 2
    return (directions * np.tanh(radii / 2)[:, None])[:-1]


def random_points(hierarchy: Hierarchy, dim: int, rng: np.random.Generator) -> np.ndarray:
    return small.initial_points(hierarchy, dim, rng).astype(float)


def sample_epoch(
    hierarchy: Hierarchy, forest: Forest, pool_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """For each step: the pool, and the places in it of the batch and of the batch's ancestors."""
    size, steps = len(hierarchy.names), []
    strangers, places = rng.permutation(size), np.full(size, pool_size, np.int32)
    for step, batch in enumerate(_batches(forest, rng)):
        ancestors = hierarchy.ancestors[batch]
        others = strangers.take(step * pool_size + np.arange(pool_size), mode="wrap")
        wanted = np.concatenate([batch, ancestors[ancestors != batch[:, None]], others])
        pool = np.sort(wanted[np.sort(np.unique(wanted, return_index=True)[1])[:pool_size]])
        places[pool] = np.arange(pool_size)
        steps.append((pool, places[batch], places[ancestors]))
        places[pool] = pool_size
    return tuple(np.array(part, np.int32) for part in zip(*steps, strict=True))


def loss(points: Array, temperature: Array, pool: Array, batch: Array, ancestors: Array) -> Array:
    """The cross-entropy of picking each ancestor out of the pool by log cosh of its distance."""
    lorentz = BALL.to_model(points, "lorentz")
    cosh = lorentz[batch].at[:, 1:].multiply(-1) @ lorentz.T
    logits = -jnp.log(jnp.maximum(cosh.astype(jnp.float32), 1)) / temperature
    rows = jnp.arange(len(batch))[:, None]
    related = jnp.zeros(logits.shape, bool).at[rows, ancestors].set(True, mode="drop")
    rivals = jax.nn.logsumexp(jnp.where(related, -1e30, logits), 1, keepdims=True)
    own = jnp.take_along_axis(logits, ancestors, 1, mode="clip")
    losses = temperature * jax.nn.softplus(rivals - own)
    real = (ancestors != batch[:, None]) & (ancestors < len(pool))
    return jnp.sum(jnp.where(real, losses + SEVERITY * losses**2, 0))


def _batches(forest: Forest, rng: np.random.Generator) -> np.ndarray:
    walk = forest.shuffled_walk(rng)
    count = math.ceil(len(walk) / BATCH_SIZE)
    runs = np.resize(np.roll(walk, rng.integers(len(walk))), count * BATCH_SIZE)
    return rng.permutation(runs.reshape(-1, RELATIVES)).reshape(count, BATCH_SIZE)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
