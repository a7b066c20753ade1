import jax
import numpy as np
import pytest
import scipy.linalg

import rgeo
from tests.cases import descend, each, normal, same_bits

STIEFEL = rgeo.Stiefel()


def test_a_zero_step_flips_no_column():
    x = -np.eye(4, 2, dtype="float32")
    assert same_bits(STIEFEL.retract(x, 0 * x), x)


def test_random_square_matrices_are_uniform():
    x = np.asarray(STIEFEL.random(jax.random.key(0), (4000, 3, 3)))
    assert np.abs(x.mean(0)).max() < 4 * np.sqrt(1 / 3 / 4000)
    assert abs(np.mean(np.linalg.det(x) > 0) - 0.5) < 4 * np.sqrt(0.25 / 4000)


def test_ten_thousand_float32_steps_do_not_drift():
    x, grads = STIEFEL.random(jax.random.key(0), (20, 5)), jax.numpy.array(normal((10_000, 20, 5)))
    last = np.float64(
        descend(rgeo.adam(1e-2, STIEFEL), STIEFEL, x, lambda x, i: grads[i], 10_000)[-1]
    )
    assert np.abs(last.T @ last - np.eye(5)).max() < 1e-6


@each("shape", [(12, 5), (5, 12), (6, 6), (3, 3)], ("(5, 12)", "(3, 3)"))
def test_retraction_is_the_polar_factor_of_the_tangent_step(shape, dtype):
    x = np.asarray(STIEFEL.random(jax.random.key(0), shape, dtype))
    wide, eps = np.float64(x), np.finfo(dtype).eps
    for size in 10.0 ** np.arange(-8, 2.1, 0.5):
        u = (normal(shape) * size).astype(dtype)
        if shape[0] >= shape[1]:
            tangent = u - wide @ (wide.T @ u + u.T @ wide) / 2
        else:
            tangent = u - (u @ wide.T + wide @ u.T) @ wide / 2
        expected = scipy.linalg.polar(wide + tangent)[0]
        np.testing.assert_allclose(STIEFEL.retract(x, u), expected, atol=10 * eps * (1 + size))


def test_a_huge_step_of_rank_one_lands():
    x, u = np.eye(6, 3, dtype="float32"), np.zeros((6, 3), "float32")
    u[3:] = 2.0**100
    assert STIEFEL.residual(STIEFEL.retract(x, u)) < 1e-6


def test_under_vmap_short_and_long_steps_equal_their_solo_runs():
    x = STIEFEL.random(jax.random.key(0), (6, 3))
    u = np.stack([normal((6, 3)) * np.float32(size) for size in (0, 1e-4, 10)])
    solo = [STIEFEL.retract(x, step) for step in u]
    np.testing.assert_allclose(jax.vmap(STIEFEL.retract, (None, 0))(x, u), solo, atol=1e-6)


@pytest.mark.parametrize("size", [0.3, 30])
def test_exp_matches_scipy(size, x64):
    x = np.asarray(STIEFEL.random(jax.random.key(0), (7, 3)))
    u = np.asarray(STIEFEL.project_tangent(x, size * normal((7, 3), dtype="float64")))
    spin = x.T @ u
    flow = scipy.linalg.expm(np.block([[spin, -u.T @ u], [np.eye(3), spin]]))
    expected = np.hstack([x, u]) @ flow[:, :3] @ scipy.linalg.expm(-spin)
    np.testing.assert_allclose(STIEFEL.exp(x, u), expected, atol=1e-10)


def test_an_unknown_metric_is_refused():
    with pytest.raises(ValueError, match="'euclidean'"):
        rgeo.Stiefel("frobenius")


@each("shape", [(70, 40), (40, 70), (40, 40)], ["(40, 70)", "(40, 40)"])
def test_a_large_step_of_any_length_ends_at_the_polar_factor_of_its_tangent_part(shape):
    m = rgeo.Stiefel()
    x = m.random(jax.random.key(0), shape)
    tangent = np.asarray(m.project_tangent(x, normal(shape)))
    one = np.diag(np.float32(np.arange(40) == 0))  # A normal part that stretches one direction.
    outward = x @ one if shape[0] > shape[1] else one @ x
    for size in (1e-5, 1e-3, 1e-2, 0.3):
        for u in (size * tangent, size * (tangent + outward / 10)):
            a, b = (np.float64(z if shape[0] >= shape[1] else z.T) for z in (x, u))
            expected = scipy.linalg.polar(a + b - a @ (a.T @ b + b.T @ a) / 2)[0]
            expected = expected if shape[0] >= shape[1] else expected.T
            np.testing.assert_allclose(m.retract(x, u), expected, atol=2e-7)
