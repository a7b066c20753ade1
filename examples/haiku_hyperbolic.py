"""Haiku: a classifier of hyperplanes in the Poincaré ball, whose curvature is learned too.

Ganea, Bécigneul and Hofmann, "Hyperbolic Neural Networks" (2018).
"""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import optax

import digits
import rgeo

DIM = 8


class Hyperplanes(hk.Module):
    def __call__(self, features: jax.Array) -> jax.Array:
        ball = rgeo.PoincareBall(hk.get_parameter("c", (), init=jnp.ones))
        start = rgeo.initializers.near_origin(ball)
        points = hk.get_parameter("points", (10, DIM), init=lambda *a: start(hk.next_rng_key(), *a))
        normals = hk.get_parameter("normals", (10, DIM), init=hk.initializers.RandomNormal())
        distances = ball.hyperplane_dist(ball.exp_origin(features)[:, None], points, normals)
        return distances * jnp.linalg.norm(normals, axis=-1)[None]


@hk.without_apply_rng
@hk.transform
def network(images: jax.Array) -> jax.Array:
    features = hk.nets.MLP([64, DIM])(images.reshape(len(images), -1))
    return Hyperplanes()(features / 4)


def manifolds(params: Any) -> dict[str, rgeo.Manifold]:
    ball = rgeo.PoincareBall(params["hyperplanes"]["c"])
    return {"hyperplanes/c": rgeo.Positive(), "hyperplanes/points": ball}


def main(steps: int = 1000) -> digits.Scores:
    train, held_out = digits.load()
    params = jax.jit(network.init)(jax.random.key(0), train.images[:1])
    adam = rgeo.lift(optax.adam(optax.cosine_decay_schedule(0.01, steps)), manifolds(params))
    tx = rgeo.learned_curvature(adam, manifolds)

    def loss(params: Any, batch: digits.Batch) -> jax.Array:
        return digits.cross_entropy(network.apply(params, batch.images), batch)

    @jax.jit
    def step(params: Any, state: optax.OptState, batch: digits.Batch) -> tuple[Any, Any]:
        updates, state = tx.update(jax.grad(loss)(params, batch), state, params)
        return optax.apply_updates(params, updates), state

    state = tx.init(params)
    for batch in digits.batches(train, steps):
        params, state = step(params, state, batch)
    print(f"the curvature went from -1 to {-params['hyperplanes']['c']:.3f}")
    logits = jax.jit(network.apply)(params, held_out.images)
    return digits.report(logits, held_out, rgeo.residual(params, manifolds(params)))


if __name__ == "__main__":
    main()
