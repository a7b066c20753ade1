import jax
import numpy as np
import pytest
import scipy.linalg

import rgeo
from tests.cases import normal, usually

ROTATIONS, J = rgeo.SpecialOrthogonal(), np.array([[0.0, -1], [1, 0]])


def test_a_skew_matrix_is_tangent_at_the_identity():
    np.testing.assert_array_equal(ROTATIONS.project_tangent(np.eye(2), J), J)


@usually("float32")
def test_log_holds_up_to_and_at_half_turns(dtype):
    eps, eye = np.finfo(dtype).eps, np.eye(5, dtype=dtype)
    shortfalls = [0, eps, 30 * eps, 1e3 * eps, eps**0.5, 0.1, 2]
    angles = np.pi - np.array([(a, b) for a in shortfalls for b in shortfalls])
    bases = np.linalg.qr(normal((len(angles), 5, 5), dtype="float64"))[0]
    bases[0] = eye
    spins = np.array([scipy.linalg.block_diag(a * J, -b * J, 0) for a, b in angles])
    turns = (bases @ scipy.linalg.expm(spins) @ bases.mT).astype(dtype)
    logs = np.float64(ROTATIONS.log(eye, turns))
    np.testing.assert_allclose(scipy.linalg.expm(logs), turns, atol=100 * eps)
    lengths = np.sqrt(2) * np.linalg.norm(angles, axis=1)
    np.testing.assert_allclose(np.linalg.norm(logs, axis=(1, 2)), lengths, rtol=100 * eps)


def test_a_reflection_is_refused_and_projects_to_the_nearest_rotation():
    with pytest.raises(ValueError, match="off SpecialOrthogonal"):
        rgeo.check(np.diag([1.0, -1]), ROTATIONS)
    np.testing.assert_allclose(
        ROTATIONS.project(np.diag([3.0, -2, 1])), np.diag([1, -1, -1]), atol=1e-6
    )


def test_random_rotations_have_the_uniform_trace_moments():
    traces = np.trace(ROTATIONS.random(jax.random.key(0), (4000, 3, 3)), axis1=1, axis2=2)
    np.testing.assert_allclose([traces.mean(), (traces**2).mean()], [0, 1], atol=0.09)


def test_a_huge_step_from_a_rounded_rotation_is_no_reflection():
    m = rgeo.SpecialOrthogonal()
    x = m.random(jax.random.key(0), (50, 3, 3), "bfloat16")
    rgeo.check(m.retract(x, 1e6 * jax.random.normal(jax.random.key(1), x.shape)), m)
