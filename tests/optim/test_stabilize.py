import jax
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, ROWS_AND_MATRICES, descend, each, normal, stepper

CURVED = {name: MANIFOLDS[name] for name in ("sphere", "ball", "stiefel", "simplex", "exact-ball")}


@each("case", CURVED, ROWS_AND_MATRICES)
def test_a_resting_point_is_put_back_on_the_third_step(case):
    m = case.manifold
    tx = rgeo.stabilize(rgeo.adam(0.1, m), m, every=3)
    edge = m.retract(case.point(), 100 * case.tangent(case.point()))
    carry, step = (1.01 * edge, tx.init(edge)), jax.jit(stepper(tx, m))
    off = []
    for _ in range(3):
        carry = step(*carry, 0 * edge)
        off.append(rgeo.residual(carry[0], m) > 1e-6)
    assert off == [True, True, False]
    np.testing.assert_allclose(carry[0], edge, atol=1e-4)


def test_iterates_on_the_manifold_are_unchanged():
    case = MANIFOLDS["sphere"]
    m, tx, grad = case.manifold, rgeo.adam(0.1, case.manifold), normal(case.shape)
    plain, stable = (
        descend(each, m, case.point(), lambda x, i: grad, 10)
        for each in (tx, rgeo.stabilize(tx, m, every=2))
    )
    np.testing.assert_allclose(stable, plain, atol=1e-6)


def test_buffers_become_tangent_at_the_projected_point():
    sphere, x = rgeo.Sphere(), np.array([0.6, 0.8], "float32")
    tx = rgeo.stabilize(rgeo.adam(0.1, sphere), sphere, every=1)
    _, state = tx.update(np.ones(2, "float32"), tx.init(x), 2 * x)
    mu = optax.tree.get(state, "mu")
    assert abs(mu @ x) < 1e-7 < np.linalg.norm(mu)


@pytest.mark.parametrize("every", [0, -1, 2.5])
def test_every_must_be_a_positive_whole_number(every):
    with pytest.raises(ValueError, match="every"):
        rgeo.stabilize(rgeo.sgd(0.1, {}), {}, every=every)
