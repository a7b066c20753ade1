"""Mends an indefinite table of correlations, and checks the result against a published one.

The case and its answer are from Higham, "Computing the nearest correlation matrix - a problem from
finance" (2002).
"""

import jax
import jax.numpy as jnp
import numpy as np

import rgeo

GIVEN = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], float)
PUBLISHED = np.array([[1, 0.7607, 0.1573], [0.7607, 1, 0.7607], [0.1573, 0.7607, 1]])


def main() -> None:
    manifold = rgeo.Correlation()
    with jax.enable_x64(True):  # float32 would leave the fourth digit in doubt.
        result = rgeo.minimize(lambda x: jnp.sum((x - GIVEN) ** 2), np.eye(3), manifold)
        result = jax.device_get(result)
    print(f"least eigenvalue of the given matrix: {np.linalg.eigvalsh(GIVEN)[0]:.4f}")
    print(f"the nearest correlation matrix, {np.sqrt(result.value):.4f} away:")
    print(np.round(result.x, 4))

    assert result.success
    np.testing.assert_allclose(result.x, PUBLISHED, atol=5e-5)


if __name__ == "__main__":
    main()
