import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from tests.cases import descend, normal, stepper

M = rgeo.FixedRank((7, 5))
TARGET = normal((7, 5), 1, "float64")


def product(x):
    left, right = M.unpack(x)
    return left @ right.mT


def misfit(x):
    return jnp.sum((product(x) - TARGET) ** 2) / 2


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "method", ["trust_region", pytest.param("lbfgs", marks=pytest.mark.exhaustive)]
)
def test_minimize_finds_the_truncated_svd(method, x64):
    result = rgeo.minimize(misfit, M.random(jax.random.key(0), (12, 2)), M, method)
    left, values, right = np.linalg.svd(TARGET)
    assert result.success
    np.testing.assert_allclose(product(result.x), left[:, :2] * values[:2] @ right[:2], atol=1e-8)


def test_steps_do_not_depend_on_the_factoring(x64):
    x, mix = M.random(jax.random.key(0), (12, 2)), np.array([[30, 1], [2, 0.2]])
    left, right = M.unpack(x)
    starts = jnp.stack([x, M.pack(left @ mix, right @ np.linalg.inv(mix).T)])
    paths = jax.vmap(
        lambda x: descend(rgeo.sgd(0.2, M), M, x, lambda x, i: jax.grad(misfit)(x), 5)
    )(starts)
    np.testing.assert_allclose(*product(paths), atol=1e-8)


def test_a_step_never_forms_the_matrix():
    m, x = rgeo.FixedRank((50_000, 50_000)), jax.ShapeDtypeStruct((100_000, 4), "float32")
    tx, places = rgeo.adamw(0.1, m), np.arange(100)

    def step(x):
        return stepper(tx, m)(
            x, tx.init(x), jax.grad(lambda x: m.entries(x, places, places).sum())(x)
        )

    assert "50000x50000" not in jax.jit(step).lower(x).as_text()


def test_dependent_columns_are_off_until_projected_and_decay_shrinks_the_product():
    x = M.pack(jnp.ones((7, 2)), normal((5, 2)))
    assert M.residual(x) == 1 and M.residual(M.project(x)) == 0
    np.testing.assert_allclose(M.project(x), x, atol=0.02)
    np.testing.assert_allclose(
        product(x + M.decay_update(x, jnp.array(0.1))), 0.9 * product(x), rtol=1e-5
    )


def test_the_full_matrix_is_refused_with_the_cure():
    with pytest.raises(ValueError, match=r"'w'.*12, rank.*pack"):
        rgeo.check({"w": TARGET}, M)


def test_places_broadcast_beside_a_batch_and_none_wraps_around():
    x = normal((2, 12, 2))
    np.testing.assert_allclose(
        M.entries(x, 3, np.array([0, 4])), product(x)[:, 3, [0, 4]], atol=1e-6
    )
    assert np.isnan(M.entries(x, np.array([-1, 7]), 0)).all()
