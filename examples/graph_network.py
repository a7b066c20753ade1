"""Flax linen: a hyperbolic graph network predicts links, and learns its curvature.

    python examples/graph_network.py EDGES FEATURES

EDGES has two node numbers a line, and may have a header. Of the edges, 5% are held out to choose
the step whose parameters are kept, and 10% for the score. Only the others pass messages.

After Chami, Ying, Ré and Leskovec, "Hyperbolic Graph Convolutional Neural Networks" (2019).
"""

import argparse
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.training.train_state import TrainState
from jax import Array
from sklearn.metrics import roc_auc_score

import graphs
import rgeo

WIDTH, LAYERS, RATE = 16, 2, 0.01
# In each step this share of the training edges passes no messages, and is predicted. The network
# then never sees the edge that it is asked about, just as in the test.
HIDDEN = 0.3
Space = rgeo.PoincareBall | rgeo.Stereographic
FLAT = rgeo.Stereographic(k=0.0)


class Layer(nn.Module):
    """Maps a node and the mean of its neighbours, adds a bias and applies the activation."""

    space: Space

    @nn.compact
    def __call__(self, x: Array, edges: Array, weights: Array) -> Array:
        u, (source, target) = self.space.log_origin(x), edges.T
        total = jax.ops.segment_sum(weights[:, None] * u[source], target, len(u))
        mean = total / (1 + jax.ops.segment_sum(weights, target, len(u)))[:, None]
        x = self.space.exp_origin(nn.Dense(WIDTH, use_bias=False)(jnp.hstack([u, mean])))
        x = self.space.mobius_add(x, self.param("point", nn.initializers.zeros, (WIDTH,)))
        return self.space.exp_origin(nn.elu(self.space.log_origin(x)))


class Network(nn.Module):
    """Gives the log odds that each pair of nodes is linked, from their distance."""

    euclidean: bool

    @nn.compact
    def __call__(self, features: Array, edges: Array, weights: Array, pairs: Array) -> Array:
        space = (
            FLAT if self.euclidean else rgeo.PoincareBall(self.param("c", nn.initializers.ones, ()))
        )
        x = space.exp_origin(features)
        edges, weights = jnp.vstack([edges, edges[:, ::-1]]), jnp.tile(weights, 2)
        for _ in range(LAYERS):
            x = Layer(space)(x, edges, weights)
        reach = self.param("reach", nn.initializers.constant(2.0), ())
        return reach - space.squared_dist(x[pairs[:, 0]], x[pairs[:, 1]])


def manifolds(params: Any) -> dict[str, rgeo.Manifold]:
    if "c" not in params:
        return {"*/point": FLAT}
    return {"c": rgeo.Positive(), "*/point": rgeo.PoincareBall(params["c"])}


def train(graph: graphs.Graph, seed: int, steps: int, euclidean: bool) -> float:
    """The test AUC of the parameters that did best on the validation edges."""
    edges, validation, test = graphs.split(graph, seed)
    centred = graph.features - graph.features.mean(0)
    features = jnp.asarray(centred / (2 * (centred**2).sum(1).mean() ** 0.5 or 1), "float32")
    model, key, every_edge = Network(euclidean), jax.random.key(seed), jnp.ones(len(edges))
    params = jax.jit(model.init)(key, features, edges, every_edge, edges)["params"]
    tx = rgeo.learned_curvature(rgeo.adam(RATE, manifolds(params)), manifolds)
    state = TrainState.create(apply_fn=jax.jit(model.apply), params=params, tx=tx)

    def loss(params: Any, features: Array, edges: Array, key: Array) -> Array:
        hide, draw = jax.random.split(key)
        hidden = jax.random.bernoulli(hide, HIDDEN, (len(edges),)).astype("float32")
        pairs = jnp.vstack([edges, jax.random.randint(draw, edges.shape, 0, len(features))])
        logits = model.apply({"params": params}, features, edges, 1 - hidden, pairs)
        linked, others = jnp.split(logits, 2)
        return jnp.mean(hidden / HIDDEN * nn.softplus(-linked) + nn.softplus(others)) / 2

    @jax.jit
    def step(state: TrainState, features: Array, edges: Array) -> tuple[TrainState, Array]:
        own_key = jax.random.fold_in(key, state.step)
        value, grads = jax.value_and_grad(loss)(state.params, features, edges, own_key)
        return state.apply_gradients(grads=grads), value

    def auc(params: Any, pairs: graphs.Pairs) -> float:
        logits = state.apply_fn({"params": params}, features, edges, every_edge, jnp.vstack(pairs))
        return roc_auc_score([1] * len(pairs.edges) + [0] * len(pairs.others), logits)

    best = auc(params, validation), params
    for number in range(1, steps + 1):
        state, value = step(state, features, edges)
        if number % 50 == 0 or number == steps:
            score = auc(state.params, validation)
            best = max(best, (score, state.params), key=lambda found: found[0])
            curvature = 0 - state.params.get("c", 0)
            line = f"loss {value:.3f}, curvature {curvature:.3f}, validation {score:.4f}"
            print(f"step {number}: {line}", flush=True)
    return auc(best[1], test)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Predicts links. Without files, in a made-up tree."
    )
    parser.add_argument("edges", nargs="?", type=Path, help="two node numbers a line, from 0")
    parser.add_argument("features", nargs="?", type=Path, help="a row a node: sparse .npz, or .npy")
    parser.add_argument("--seed", type=int, default=0, help="for the split and the training")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--euclidean", action="store_true", help="the same network in flat space")
    args = parser.parse_args(argv)
    if args.edges and not args.features:
        parser.error("give the file of features after that of the edges")
    if args.seed < 0 or args.steps < 1:
        parser.error("--seed must be 0 or more, and --steps 1 or more")
    try:
        graph = graphs.read(args.edges, args.features) if args.edges else graphs.make_tree()
        print(f"{len(graph.features)} nodes, {len(graph.edges)} edges")
        print(f"AUC: {train(graph, args.seed, args.steps, args.euclidean):.4f}")
    except ValueError as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
