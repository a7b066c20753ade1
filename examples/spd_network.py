"""Flax linen: an SPD network classifies covariances, beside a linear model on their raw entries.

Huang and Van Gool, "A Riemannian Network for SPD Matrix Learning" (2017).
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training.train_state import TrainState
from jax import Array
from jax.typing import ArrayLike

import digits
import rgeo

SIZES, FLOOR = (14, 12), 0.03


def covariances(images: Array) -> Array:
    """Takes an image's 8 rows and 8 columns for 16 signals. The result is always singular."""
    signals = jnp.concatenate([images, images.mT], -2)
    signals -= signals.mean(-1, keepdims=True)
    return signals @ signals.mT / signals.shape[-1]


class Network(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for layer, size in enumerate(SIZES):
            w = self.param(f"map_{layer}", rgeo.Stiefel().random, (x.shape[-1], size))
            x = rgeo.linalg.clip_eigenvalues(w.T @ x @ w, min=FLOOR)
        return nn.Dense(10)(rgeo.linalg.logm(x).reshape(len(x), -1))


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(10)(x.reshape(len(x), -1))


def fit(model: nn.Module, manifolds: dict[str, Any], rate: float, steps: int) -> digits.Scores:
    train, held_out = digits.load()

    def logits(params: Any, images: ArrayLike) -> Array:
        return model.apply({"params": params}, covariances(jnp.asarray(images)))

    @jax.jit
    def step(state: TrainState, batch: digits.Batch) -> TrainState:
        grads = jax.grad(lambda p: digits.cross_entropy(logits(p, batch.images), batch))
        return state.apply_gradients(grads=grads(state.params))

    params = jax.jit(model.init)(jax.random.key(0), jnp.eye(16)[None])["params"]
    adam = rgeo.lift(optax.adam(optax.cosine_decay_schedule(rate, steps)), manifolds)
    state = TrainState.create(apply_fn=None, params=params, tx=rgeo.as_additive(adam, manifolds))
    for batch in digits.batches(train, steps):
        state = step(state, batch)
    print(f"{type(model).__name__}:", end=" ")
    found = jax.jit(logits)(state.params, held_out.images)
    return digits.report(found, held_out, rgeo.residual(state.params, manifolds))


def main(steps: int = 600) -> digits.Scores:
    fit(Linear(), {}, 0.3, steps)
    return fit(Network(), {f"map_{i}": rgeo.Stiefel() for i in range(len(SIZES))}, 0.03, steps)


if __name__ == "__main__":
    main()
