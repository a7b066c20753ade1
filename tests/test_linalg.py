"""The matrix functions, against SciPy and against differences in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from rgeo import linalg
from tests.cases import each, normal

FUNCTIONS = {
    "sqrtm": (linalg.sqrtm, np.sqrt),
    "inv_sqrtm": (linalg.inv_sqrtm, lambda a: a**-0.5),
    "logm": (linalg.logm, np.log),
    "expm": (linalg.expm, np.exp),
    "powm": (functools.partial(linalg.powm, p=-1.7), lambda a: a**-1.7),
    "clip": (
        functools.partial(linalg.clip_eigenvalues, min=0.7, max=2.5),
        lambda a: a.clip(0.7, 2.5),
    ),
}
# Distinct, repeated, all alike, nearly repeated, and flattened by the clip at both ends.
SPECTRA = np.array(
    [[0.5, 1, 2, 3], [1, 1, 2, 2], [2, 2, 2, 2], [1, 1 + 1e-6, 1.003, 1.03], [0.3, 0.3, 3, 4]]
)


def matrices(spectra, dtype="float64"):
    vectors = np.linalg.qr(normal((*spectra.shape, spectra.shape[-1]), dtype=dtype))[0]
    return vectors * spectra[..., None, :] @ vectors.conj().mT


def by_numpy(f, x):
    values, vectors = np.linalg.eigh((x + x.conj().mT) / 2)
    return vectors * f(values)[..., None, :] @ vectors.conj().mT


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def check_derivatives(pair, dtype):
    (ours, scalar), wide = pair, np.promote_types(dtype, "float64")
    x, (u, v, w) = matrices(SPECTRA, wide), normal((3, 5, 4, 4), 1, wide)

    def along(direction, f, step):
        return lambda x: sum(
            weight * (f(x + n * step * direction) - f(x - n * step * direction)) / step
            for n, weight in ((1, 2 / 3), (2, -1 / 12))
        )

    @jax.jit
    def derivatives(x, u, v, w):
        def slope(x):
            return jnp.sum(jax.grad(lambda x: jnp.sum(w * ours(x)).real)(x) * u).real

        backward = jnp.sum(jax.grad(slope)(x) * v).real
        return *jax.jvp(ours, (x,), (u,)), *jax.jvp(slope, (x,), (v,)), backward

    with jax.numpy_dtype_promotion("strict"):
        found = derivatives(*(a.astype(dtype) for a in (x, u, v, w)))
    f = functools.partial(by_numpy, scalar)
    first, second = along(u, f, 1e-3)(x), np.sum(w * along(v, along(u, f, 5e-4), 5e-4)(x)).real
    assert found[0].dtype == dtype
    expected = f(x), first, np.sum(w * first).real, second, second
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, 3e-5 if np.finfo(dtype).bits == 32 else 1e-7)


@each("pair", FUNCTIONS, ["logm", "clip"])
def test_values_and_two_derivatives_hold_at_repeated_eigenvalues(pair):
    check_derivatives(pair, np.dtype("float32"))


@each("pair", FUNCTIONS, ["expm"])
def test_they_hold_on_hermitian_matrices_in_double_precision(pair, x64):
    check_derivatives(pair, np.dtype("complex128"))


def test_the_exponent_and_the_bounds_have_derivatives_that_mix_with_the_matrixs(x64):
    x, w = matrices(SPECTRA), normal((5, 4, 4), dtype="float64")

    def total(numbers, power=linalg.powm, clip=linalg.clip_eigenvalues):
        y = x + numbers[0] * w
        return (w * (power(y, numbers[1]) + clip(y, numbers[2], numbers[3]))).sum()

    plain = functools.partial(
        total,
        power=lambda y, p: by_numpy(lambda a: a**p, y),
        clip=lambda y, *bounds: by_numpy(lambda a: a.clip(*bounds), y),
    )
    at, steps = np.array([0, 1.0, 0.7, 2.5]), 1e-4 * np.eye(4)

    def slopes(f, at):
        return np.array([f(at + step) - f(at - step) for step in steps]) / 2e-4

    assert_close(jax.jit(jax.hessian(total))(at), slopes(lambda a: slopes(plain, a), at), 1e-6)


def test_small_eigenvalues_of_a_covariance_in_unlike_units_are_kept():
    samples = normal((50, 5), dtype="float64") @ (np.eye(5) + 0.3) * [1e-2, 1e2, 1, 1e-2, 30]
    x = np.cov(samples.T).astype("float32")
    assert_close(linalg.logm(x), scipy.linalg.logm(x.astype(float)), 1e-4)


def test_rounding_is_forgiven_and_a_negative_eigenvalue_is_not():
    singular = matrices(np.tile([0, 0, 1, 1e5], (20, 1))).astype("float32")

    def total(x):
        return jnp.sum(linalg.logm(linalg.clip_eigenvalues(x, 1e-4)) + linalg.sqrtm(x))

    assert np.isfinite(jax.jit(jax.grad(total))(singular)).all()
    assert_close(np.linalg.matrix_power(linalg.sqrtm(singular), 2), singular, 1e-5)
    outside = np.float32([np.diag([1, -1e-3]), np.diag([1, 0]), np.eye(2)])
    assert np.isfinite(linalg.logm(outside)).all((1, 2)).tolist() == [False, False, True]


def test_whole_powers_take_any_symmetric_matrix_and_broadcast():
    x = matrices(np.array([-2, -2, 0, 2.0])).astype("float32")
    found, change = jax.jvp(
        lambda x: linalg.powm(x, np.array([1, 2, 3])), (x,), (np.eye(4, dtype="float32"),)
    )
    assert_close(found, [x, x @ x, x @ x @ x], 1e-5)
    assert_close(change, [np.eye(4), 2 * x, 3 * x @ x], 1e-5)


def test_half_precision_is_computed_in_float32():
    found = linalg.sqrtm(jnp.array([[5, 4], [4, 5]], "bfloat16"))
    assert found.dtype == "bfloat16" and found.tolist() == [[2, 1], [1, 2]]


def test_bad_arguments_and_third_derivatives_are_refused():
    with pytest.raises(ValueError, match="logm needs the last two axes to be square"):
        linalg.logm(np.ones((2, 3)))
    with pytest.raises(ValueError, match="at most max"):
        linalg.clip_eigenvalues(np.eye(2), 2, 1)
    with pytest.raises(ValueError, match="one for each matrix"):
        linalg.powm(np.ones((3, 2, 2)), np.ones(2))
    with pytest.raises(NotImplementedError, match="no third"):
        jax.eval_shape(jax.jacfwd(jax.jacfwd(jax.jacfwd(linalg.expm))), np.eye(2))
