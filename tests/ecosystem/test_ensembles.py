import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from tests.cases import MANIFOLDS, OPTIMIZERS, descend, normal

pytestmark = pytest.mark.usefixtures("x64")


def pull(params, i):
    return jax.tree.map(lambda x: jnp.sin(3 * x + i) - normal(x.shape, 0, "float64"), params)


def test_each_member_equals_its_solo_run():
    def train(key, start, rate, c):
        manifolds = {"ball": rgeo.PoincareBall(c), "lorentz": rgeo.Lorentz(c)}
        manifolds |= {"frame": rgeo.Stiefel(), "spd": rgeo.SPD()}
        params = {name: manifolds[name].random(key, (5, 3)) for name in ("ball", "lorentz")}
        params |= {"frame": start, "spd": jnp.eye(2) * c}
        return descend(rgeo.adamw(rate, manifolds), manifolds, params, pull, 5)

    # The rates span the short and the long Stiefel step.
    members = (
        jax.random.split(jax.random.key(0), 3),
        np.linalg.qr(normal((3, 6, 2), 0, "float64")).Q,
    )
    members += np.array([1e-7, 0.1, 0.7]), np.array([0.3, 1.0, 4.0])
    together, solo = jax.jit(jax.vmap(train))(*members), jax.jit(train)
    for i in range(3):
        for name, expected in solo(*(member[i] for member in members)).items():
            np.testing.assert_allclose(together[name][i], expected, atol=1e-11, err_msg=name)


@pytest.mark.parametrize(
    ("geometry", "optimizer"),
    [
        pytest.param("sphere", "amsgrad", marks=pytest.mark.exhaustive),
        pytest.param("ball", "adamw", marks=pytest.mark.exhaustive),
        pytest.param("lorentz", "nesterov", marks=pytest.mark.exhaustive),
        ("stiefel", "adam"),
        pytest.param("affine", "centred-rmsprop", marks=pytest.mark.exhaustive),
        pytest.param("simplex", "adagrad", marks=pytest.mark.exhaustive),
    ],
)
def test_a_gradient_through_several_steps_matches_finite_differences(geometry, optimizer):
    case = MANIFOLDS[geometry]
    start = case.point(dtype="float64")
    heading = case.tangent(start)

    def outcome(settings):
        rate, shift, stretch = settings
        m = jax.tree.map(lambda c: c * stretch, case.manifold)
        x = m.project(start + shift * heading)
        return jnp.sum(descend(OPTIMIZERS[optimizer](rate, m), m, x, pull, 4)[-1] * heading)

    settings, run = np.array([0.02, 0.0, 1.0]), jax.jit(jax.value_and_grad(outcome))
    slopes = [(run(settings + h)[0] - run(settings - h)[0]) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(run(settings)[1], slopes, rtol=1e-6, atol=1e-8)
