"""What each of rgeo's own JAX primitives buys, beside the same thing in public JAX."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

import rgeo
from benchmarks.timing import Contender, race, ratio, table
from rgeo._backend import sums

Job = Callable[[], Contender]


def report(rounds: int) -> str:
    def against(*plain: str) -> Callable[[Job], tuple[Contender, Contender]]:
        return lambda job: (job(), _without(plain, job))

    lorentz, ball = rgeo.Lorentz(), rgeo.PoincareBall()
    step, dist, log = _step(ball), _loss(ball.dist, ball), _loss(lorentz.log, lorentz)
    pairs = {
        ("row sums", "an Adam step on the ball"): against("_sums", "_spread")(step),
        ("row sums", "`log` on the hyperboloid"): against("_sums", "_spread")(log),
        ("fence", "an Adam step on the sphere"): against("_fence")(_step(rgeo.Sphere())),
        ("fence", "`dist` on the ball"): against("_fence")(dist),
        ("flagged pairs", "`pairwise_dist` on the ball"): _all_pairs(ball),
    }
    rows = []
    for labels, (ours, plain) in pairs.items():
        seconds = race({"ours": ours, "plain": plain}, rounds)
        rows.append([*labels, f"{ratio(seconds['plain'], seconds['ours'])} the time"])
    rows.append(["eigenvalue map", "the Hessian of `logm` at the identity", _second_derivative()])
    return table(["primitive", "job", "without it"], rows)


def _without(names: tuple[str, ...], job: Job) -> Contender:
    plain = {"_sums": sums._plain_sums, "_spread": sums._plain_spread, "_fence": lambda x: x}
    with _fresh_traces(), contextlib.ExitStack() as patches:
        for name in names:
            patches.enter_context(
                mock.patch.object(sums, name, types.SimpleNamespace(bind=plain[name]))
            )
        return job()


@contextlib.contextmanager
def _fresh_traces() -> Iterator[None]:
    jax.clear_caches()
    yield
    jax.clear_caches()


def _points(m: rgeo.Manifold, shape: tuple[int, ...]) -> list[jax.Array]:
    return [m.random(jax.random.key(seed), shape) for seed in (0, 1)]


def _timed(f: Callable[..., Any], *args: Any) -> Contender:
    program = jax.jit(f).lower(*args).compile()
    return Contender(lambda: jax.block_until_ready(program(*args)))


def _with_gradient(f: Callable[..., jax.Array]) -> Callable[..., Any]:
    return jax.value_and_grad(lambda *args: jnp.sum(f(*args) ** 2), (0, 1))


def _loss(f: Callable[..., jax.Array], m: rgeo.Manifold) -> Job:
    points = _points(m, (50_000, 32))
    return lambda: _timed(_with_gradient(f), *points)


def _step(m: rgeo.Manifold) -> Job:
    tx, (start, grad) = rgeo.adam(1e-3, m), _points(m, (100_000, 32))

    def step(x: jax.Array, state: optax.OptState, grad: jax.Array) -> Any:
        updates, state = tx.update(grad, state, x)
        return rgeo.apply_updates(x, updates, m), state

    def job() -> Contender:
        carry = [jnp.copy(start), tx.init(start)]
        program = jax.jit(step, donate_argnums=(0, 1)).lower(*carry, grad).compile()

        def run() -> None:
            carry[:] = jax.block_until_ready(program(*carry, grad))

        return Contender(run)

    return job


def _all_pairs(m: rgeo.Manifold) -> tuple[Contender, Contender]:
    """Without the loop over close pairs, the same digits take every pair's difference."""

    def by_differences(x: jax.Array, y: jax.Array) -> jax.Array:
        return jax.lax.map(jax.checkpoint(lambda row: m.dist(row, y)), x, batch_size=2)

    points = _points(m, (1024, 128))
    ours, plain = functools.partial(rgeo.pairwise_dist, m), by_differences
    return _timed(_with_gradient(ours), *points), _timed(_with_gradient(plain), *points)


def _second_derivative() -> str:
    def by_eigh(x: jax.Array) -> jax.Array:
        values, vectors = jnp.linalg.eigh(x)
        return vectors * jnp.log(values) @ vectors.T

    def bend(logm: Callable[[jax.Array], jax.Array]) -> float:
        swap = jnp.array([[0.0, 1.0], [1.0, 0.0]])
        return float(jax.hessian(lambda t: logm(jnp.eye(2) + t * swap)[0, 0])(0.0))

    np.testing.assert_allclose(bend(rgeo.linalg.logm), -1, rtol=1e-5)
    return f"{bend(by_eigh)} in place of -1"
