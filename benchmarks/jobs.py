"""Whole jobs from a cold start: tracing, compiling and training together.

Each run is a fresh process, `python -m benchmarks.jobs JOB LIBRARY`, which prints its figures. The
clock starts once the libraries are imported and the data is loaded.
"""

import itertools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import ratio, table

RATE = 0.002
NODES, LINKS, FEATURES, HIDDEN, GRAPH_STEPS = 4096, 16_384, 128, 64, 100
DIGIT_STEPS, BATCH, LAYERS = 600, 64, (64, 64, 32)
Step = Callable[[Any], Any]


def report(rounds: int) -> str:
    header = [
        "job",
        "library",
        "in all s",
        "first step s",
        "later step ms",
        "peak MB",
        "final loss",
    ]
    rows = []
    for name, (_, libraries) in JOBS.items():
        runs = np.array([[_spawn(name, it) for it in libraries] for _ in range(min(rounds, 3))])
        for i, library in enumerate(libraries):
            *seconds, memory, loss = runs[:, i].T
            cells = [
                f"{np.median(own) * unit:.1f}" + (f"; rgeo takes {ratio(ours, own)}" if i else "")
                for own, ours, unit in zip(seconds, runs[:, 0].T, (1, 1, 1e3), strict=False)
            ]
            rows.append([name, library, *cells, f"{np.median(memory):.0f}", f"{loss[0]:.3f}"])
    return table(header, rows)


def _spawn(job: str, library: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.jobs", job, library]
    root = Path(__file__).parents[1]
    return json.loads(subprocess.run(command, cwd=root, check=True, capture_output=True).stdout)


def _time(start: Callable[[], Step], batches: Iterable[Any]) -> list[float]:
    marks, losses = [time.perf_counter()], []
    step = start()
    for batch in batches:
        losses.append(float(step(batch)))
        marks.append(time.perf_counter())
    later = np.median(np.diff(marks[1:])) if len(marks) > 2 else np.nan
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return [
        marks[-1] - marks[0],
        marks[1] - marks[0],
        float(later),
        memory,
        float(np.mean(losses[-20:])),
    ]


def _in_jax(loss: Any, params: Any, manifolds: Any, library: str) -> Callable[[], Step]:
    """The textbook's run has no manifolds: plain Adam moves its points."""
    import jax
    import optax

    import rgeo

    tx = rgeo.adam(RATE, manifolds) if library == "rgeo" else optax.adam(RATE)

    @jax.jit
    def update(params: Any, state: Any, batch: Any) -> Any:
        value, grads = jax.value_and_grad(loss)(params, batch)
        updates, state = tx.update(grads, state, params)
        if library == "rgeo":
            return rgeo.apply_updates(params, updates, manifolds), state, value
        return optax.apply_updates(params, updates), state, value

    def start() -> Step:
        carry = [params, tx.init(params)]

        def step(batch: Any) -> Any:
            *carry[:], value = update(*carry, batch)
            return value

        return step

    return start


def graph_network(library: str) -> list[float]:
    """Two Lorentz layers with a learned curvature each, scoring links. Chami and others (2019)."""
    import jax
    import jax.numpy as jnp

    import rgeo
    from benchmarks import textbook

    model: Any = rgeo.Lorentz if library == "rgeo" else textbook.Lorentz
    rng, sizes = np.random.default_rng(0), (FEATURES, HIDDEN, HIDDEN)
    features = np.float32(rng.normal(size=(NODES, 1 + FEATURES)) / FEATURES**0.5)
    sources, offsets = rng.integers(NODES, size=LINKS), rng.integers(1, NODES, (2, LINKS))
    batch = jax.device_put((features, sources, *((sources + offsets) % NODES)))
    layers = [
        {"w": np.float32(rng.normal(size=(m, n)) / n**0.5), "b": np.full((1, 1 + m), 0.01, "f4")}
        for n, m in itertools.pairwise(sizes)
    ]

    def loss(params: Any, batch: Any) -> Any:
        u, sources, targets, strangers = batch
        for layer, log_c in zip(params["layers"], params["log_c"], strict=True):
            space = model(jnp.exp(log_c))
            x = space.mobius_matvec(space.exp_origin(u), layer["w"])
            u = space.log_origin(space.mobius_add(x, space.exp_origin(layer["b"])))
            u = jnp.tanh(u + jax.ops.segment_sum(u[sources], targets, NODES) / 4)
        x = space.exp_origin(u)
        near, far = (space.squared_dist(x[sources], x[ends]) for ends in (targets, strangers))
        return jnp.mean(jax.nn.softplus(near - 2) + jax.nn.softplus(2 - far))

    params = {"layers": layers, "log_c": np.zeros(2, "f4")}
    return _time(_in_jax(loss, params, {}, library), [batch] * GRAPH_STEPS)


def mobius_mlp(library: str) -> list[float]:
    """Two Möbius layers and ten hyperplanes in the ball, on digits. Ganea and others (2018)."""
    from sklearn.datasets import load_digits

    data, rng = load_digits(), np.random.default_rng(0)
    picks = rng.integers(len(data.target), size=(DIGIT_STEPS, BATCH))
    batches = [
        (np.float32(data.data[p] / 64), np.eye(10, dtype="f4")[data.target[p]]) for p in picks
    ]
    shapes = {"w0": LAYERS[1::-1], "w1": LAYERS[:0:-1], "normals": (10, LAYERS[2])}
    params = {name: np.float32(rng.normal(size=s) / s[1] ** 0.5) for name, s in shapes.items()}
    shapes = {"b0": (1, LAYERS[1]), "b1": (1, LAYERS[2]), "points": (10, LAYERS[2])}
    points = {name: np.float32(rng.normal(size=s) / 1000) for name, s in shapes.items()}
    start = (
        _mlp_in_torch(params, points)
        if library == "geoopt"
        else _mlp_in_jax(params, points, library)
    )
    return _time(start, batches)


def _mlp_in_jax(params: Any, points: Any, library: str) -> Callable[[], Step]:
    import jax
    import jax.numpy as jnp

    import rgeo

    ball = rgeo.PoincareBall()

    def loss(p: Any, batch: Any) -> Any:
        u, labels = batch
        for i in "01":
            x = ball.mobius_add(ball.mobius_matvec(ball.exp_origin(u), p["w" + i]), p["b" + i])
            u = jnp.tanh(ball.log_origin(x))
        logits = ball.hyperplane_dist(ball.exp_origin(u)[:, None], p["points"], p["normals"])
        return -jnp.sum(labels * jax.nn.log_softmax(logits)) / BATCH

    return _in_jax(loss, params | points, dict.fromkeys(points, ball), library)


def _mlp_in_torch(params: Any, points: Any) -> Callable[[], Step]:
    import geoopt
    import torch

    def start() -> Step:
        ball = geoopt.PoincareBall()
        p: Any = {name: torch.nn.Parameter(torch.tensor(a)) for name, a in params.items()}
        p |= {name: geoopt.ManifoldParameter(torch.tensor(a), ball) for name, a in points.items()}
        optimizer = geoopt.optim.RiemannianAdam(p.values(), lr=RATE)

        def step(batch: Any) -> Any:
            u, labels = map(torch.from_numpy, batch)
            optimizer.zero_grad()
            for i in "01":
                x = ball.mobius_add(ball.mobius_matvec(p["w" + i], ball.expmap0(u)), p["b" + i])
                u = torch.tanh(ball.logmap0(x))
            logits = ball.dist2plane(
                ball.expmap0(u)[:, None], p["points"], p["normals"], signed=True
            )
            loss = -(labels * logits.log_softmax(-1)).sum() / BATCH
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    return start


def neighbours(library: str) -> list[float]:
    """Ten neighbours of 1,000 queries among a million points of the ball, in 32 dimensions."""
    import jax

    import rgeo

    rng = np.random.default_rng(0)
    sets = jax.device_put([rng.standard_normal((n, 32), np.float32) / 12 for n in (1000, 10**6)])
    ball = rgeo.PoincareBall()
    return _time(lambda: lambda _: rgeo.nearest(ball, sets[0], sets[1], 10)[0].mean(), range(2))


JOBS = {
    "Lorentz graph network": (graph_network, ("rgeo", "textbook")),
    "Möbius MLP": (mobius_mlp, ("rgeo", "geoopt")),
    "nearest": (neighbours, ("rgeo",)),
}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]][0](sys.argv[2])))
