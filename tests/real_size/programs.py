"""Jobs at real sizes. `test_real_size.py` runs each in a fresh process, with XLA's own flags."""

import resource
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

import rgeo
from tests.cases import normal, stepper


def matrices():
    """Independent batched factorisations, in a loss and across a tree, once deadlocked."""
    spd, roots = rgeo.SPD(), normal((2, 509, 16, 32))
    x, y = roots @ roots.mT / 32
    loss = jax.jit(jax.value_and_grad(lambda x, y: jnp.sum(spd.dist(x, y) ** 2), (0, 1)))
    for _ in range(20):
        value, grads = jax.block_until_ready(loss(x, y))
    expected = sum(
        np.sum(np.log(scipy.linalg.eigvalsh(a, b)) ** 2) for a, b in zip(x, y, strict=True)
    )
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    np.testing.assert_allclose(
        jnp.sum(spd.norm(x, spd.gradient(x, grads[0])) ** 2), 4 * expected, rtol=1e-4
    )

    # Each member is too small to be cut up by itself.
    factorize = jax.jit(jax.vmap(lambda *leaves: [spd.retract(x, x / 8) for x in leaves]))
    for _ in range(20):
        found = jax.block_until_ready(factorize(x, y, x[:, 1:, 1:]))
    np.testing.assert_allclose(found[0], x * (1 + 1 / 8 + 1 / 128), atol=1e-5)


def eager_loop():
    """A line search outside `jit` once compiled, and kept, a program in every step."""
    sphere, matrix = rgeo.Sphere(), jnp.asarray(normal((200, 200)))
    x, tx, peaks = sphere.project(normal(200)), rgeo.cg(sphere), []
    state = tx.init(x)
    for _ in range(60):
        loss = lambda x: jnp.sum((matrix @ x) ** 2)  # noqa: E731
        updates, state = tx.update(jax.grad(loss)(x), state, x, value_fn=loss)
        x = rgeo.apply_updates(x, updates, sphere)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert peaks[-1] < 1.05 * peaks[5], peaks
    assert loss(x) < 1


def tables():
    """All pairs, once 500 times too slow, and a step on a table."""
    ball, x = rgeo.PoincareBall(), normal((4000, 128)) / 16
    slope = jax.jit(jax.grad(lambda x: rgeo.pairwise_dist(ball, x, squared=True).sum()))
    for _ in range(5):
        grads = jax.block_until_ready(slope(x))
    expected = -4 * ball.log(x[0], x).sum(0)
    np.testing.assert_allclose(
        ball.gradient(x[0], grads[0]), expected, atol=1e-5 * abs(expected).max()
    )

    x, tx = np.tile(x, (25, 1)), rgeo.adam(0.01, ball)
    y = jax.jit(stepper(tx, ball))(x, tx.init(x), x[::-1])[0]
    np.testing.assert_allclose(ball.dist(x, y), 0.01, rtol=1e-2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
