"""Finds principal components that each use only a few variables, and are still orthogonal.

The made-up data have three hidden factors, each of which drives five of forty variables. Plain PCA
gives every variable a weight in every component. An l1 penalty finds the three groups.
"""

import jax.numpy as jnp
import numpy as np

import rgeo


def main() -> None:
    rng = np.random.default_rng(0)
    planted = np.repeat(np.eye(8, 3), 5, axis=0)
    data = rng.normal(size=(500, 3)) * [1.6, 1.3, 1.0] @ planted.T + rng.normal(size=(500, 40))
    covariance = np.cov(data.T).astype("float32")
    plain = np.linalg.eigh(covariance)[1][:, :-4:-1]

    def variance(x: jnp.ndarray) -> jnp.ndarray:
        return jnp.sum(x * (covariance @ x))

    method = rgeo.solvers.ProximalGradient(l1=2.0)
    result = rgeo.minimize(lambda x: -variance(x), plain, rgeo.Stiefel(), method)
    for name, x in {"plain": plain, "sparse": result.x}.items():
        print(f"{name:>6}: variance {variance(x):.2f}, with {np.count_nonzero(x)} weights")
    for column in result.x.T:
        print("a component uses the variables", *np.flatnonzero(column))

    assert result.success
    np.testing.assert_array_equal(result.x != 0, planted != 0)
    np.testing.assert_allclose(result.x.T @ result.x, np.eye(3), atol=1e-5)


if __name__ == "__main__":
    main()
