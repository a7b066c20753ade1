"""Finds a principal subspace on the Grassmann manifold, and checks it against NumPy's SVD."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import rgeo

COMPONENTS, STEPS = 3, 600


def main() -> None:
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    data = rng.normal(size=(500, 20)) * 0.8 ** np.arange(20) @ rotation
    data -= data.mean(axis=0)

    def loss(basis: jax.Array) -> jax.Array:
        return -jnp.mean(jnp.sum((data @ basis) ** 2, axis=1))

    grassmann = rgeo.Grassmann()
    tx = rgeo.adam(optax.cosine_decay_schedule(0.1, STEPS), grassmann)

    @jax.jit
    def step(basis: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState]:
        updates, state = tx.update(jax.grad(loss)(basis), state, basis)
        return rgeo.apply_updates(basis, updates, grassmann), state

    basis = grassmann.random(jax.random.key(0), (20, COMPONENTS))
    state = tx.init(basis)
    for _ in range(STEPS):
        basis, state = step(basis, state)

    top = jnp.asarray(np.linalg.svd(data, full_matrices=False).Vh[:COMPONENTS].T)
    print(f"variance kept: {-loss(basis):.5f} (SVD: {-loss(top):.5f})")
    print(f"distance to the SVD's subspace: {grassmann.dist(basis, top):.1e}")
    np.testing.assert_allclose(np.inner(basis, basis), np.inner(top, top), atol=1e-4)


if __name__ == "__main__":
    main()
