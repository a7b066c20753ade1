import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg

import rgeo
from rgeo._backend import lapack
from tests.cases import MANIFOLDS, VARIANTS, each, normal

STIEFEL = rgeo.Stiefel()
CASES = {name: MANIFOLDS[name] for name in ("stiefel", "canonical", "grassmann", "rotations")}
CASES |= {name: VARIANTS[name] for name in ("stiefel-wide", "stiefel-complex")}


def spectral_step(m, x, grad, tolerance=0.01, **options):
    tx = rgeo.muon(1.0, m, tolerance=tolerance, **options)
    return -np.asarray(jax.jit(lambda x: tx.update(grad, tx.init(x), x)[0])(x))


def best_slope(m, x, grad):
    """The convex problem, by a barrier method: the most slope with no singular value above 1."""
    units = np.eye(x.size).reshape(-1, *x.shape)
    units = np.concatenate([units, 1j * units]) if np.iscomplexobj(x) else units
    span = np.asarray(m.project_tangent(x, units))
    basis = np.tensordot(
        scipy.linalg.orth(span.reshape(len(span), -1).view(float), 1e-8).T, span, 1
    )
    slopes = np.real(np.conj(grad) * basis).sum((1, 2))

    def newton(z, weight):
        """A damped step on -slope / weight - log det(I - u*u), which cannot leave the set."""
        u = np.tensordot(z, basis, 1)
        inverse = np.linalg.inv(np.eye(x.shape[1]) - u.conj().T @ u)
        growth = inverse @ (u.conj().T @ basis + basis.conj().mT @ u)
        fall = slopes / weight - np.einsum("iaa->i", growth).real
        hessian = np.einsum("iab,jba->ij", growth, growth)
        hessian += 2 * np.einsum("iab,jab->ij", basis @ inverse, basis.conj())
        step = np.linalg.solve(hessian.real, fall)
        return z + step / (1 + np.sqrt(step @ fall))

    z = np.zeros(len(basis))
    for weight in np.repeat(3.0 ** -np.arange(12), 20):
        z = newton(z, weight)
    return slopes @ z


@each("case", CASES, ("grassmann", "stiefel-complex"))
def test_the_spectral_direction_is_the_convex_problems_solution(case, x64):
    m, x = case.manifold, np.asarray(case.point(dtype="float64")).reshape(-1, *case.shape[-2:])[0]
    grad = normal(x.shape, 1, x.dtype)
    best = best_slope(m, x, grad)
    for tolerance, options in [(1e-2, {}), (3e-4, {"tolerance": 1e-4, "max_steps": 2000})]:
        u = spectral_step(m, x, grad, **options)
        np.testing.assert_allclose(m.project_tangent(x, u), u, atol=1e-12)
        np.testing.assert_allclose(np.linalg.norm(u, 2), 1, atol=1e-6)
        np.testing.assert_allclose(np.vdot(grad, u).real, best, rtol=tolerance)


@each("case", CASES, ("stiefel-wide", "rotations"))
def test_the_default_direction_keeps_most_of_the_best_slope(case, x64):
    m, x = case.manifold, np.asarray(case.point(dtype="float64")).reshape(-1, *case.shape[-2:])[0]
    grad = normal(x.shape, 1, x.dtype)
    u = spectral_step(m, x, grad, None)
    np.testing.assert_allclose(m.project_tangent(x, u), u, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(u, 2), 1, atol=0.1)
    assert np.vdot(grad, u).real / np.linalg.norm(u, 2) > 0.85 * best_slope(m, x, grad)


@each("shape", [(128, 32), (50, 40)], ["(50, 40)"])
def test_so_it_does_on_larger_matrices_with_decaying_spectra_of_any_size(shape):
    left, _, right = np.linalg.svd(normal(shape), full_matrices=False)
    spectra = np.arange(1, shape[1] + 1) ** -np.array([0, 0.5, 1, 2, 1, 1.0])[:, None]
    grads = np.float32(left * spectra[:, None] @ right)
    x = STIEFEL.random(jax.random.key(0), grads.shape)
    sizes = np.float32([1, 1, 1, 1, 1e-30, 1e30])[:, None, None]
    u, best = (spectral_step(STIEFEL, x, sizes * grads, tolerance) for tolerance in (None, 0.01))
    norms = np.linalg.norm(u, 2, axis=(1, 2))
    np.testing.assert_allclose(norms, 1, atol=0.1)
    assert np.all((grads * u).sum((1, 2)) / norms > 0.87 * (grads * best).sum((1, 2)))
    np.testing.assert_array_equal(spectral_step(STIEFEL, x, 0 * grads, None), 0)


def test_the_spectral_direction_takes_zero_tiny_huge_and_rank_one_gradients():
    x, grad = STIEFEL.origin((5, 6, 3)), normal((6, 3))
    rank_one = np.outer([0, 0, 0, 0.6, 0.8, 0], [0.6, 0, 0.8])
    u = spectral_step(STIEFEL, x, np.float32([0 * grad, rank_one, grad, 1e-30 * grad, 1e30 * grad]))
    np.testing.assert_allclose(u[:2], [0 * grad, rank_one], atol=1e-3)
    np.testing.assert_allclose(u[3:], [u[2], u[2]], atol=1e-4)


@pytest.mark.parametrize("make", [rgeo.muon, rgeo.landing])
def test_boxed_and_reshaped_frames_are_frames(make):
    import flax.linen as nn

    x, grad = STIEFEL.origin((6, 2)), normal((6, 2))
    params = {"w": nn.Partitioned(x.reshape(2, 3, 2), (None,) * 3), "b": jnp.ones(2), "n": 3}
    grads = {"w": params["w"].replace_boxed(grad.reshape(2, 3, 2)), "b": jnp.ones(2), "n": None}
    tx, plain = make(0.1, {"w": rgeo.Reshaped(STIEFEL, (6, 2))}), make(0.1, STIEFEL)
    found = jax.jit(lambda: tx.update(grads, tx.init(params), params)[0])()["w"].value
    expected = plain.update(grad, plain.init(x), x)[0]
    np.testing.assert_allclose(found.reshape(6, 2), expected, atol=1e-6)


def land(tx, x, grad, steps):
    def step(carry, i):
        updates, state = tx.update(grad(carry[0], i), carry[1], carry[0])
        y = optax.apply_updates(carry[0], updates)
        return (y, state), y

    return np.asarray(jax.lax.scan(step, (x, tx.init(x)), np.arange(steps))[1])


def test_a_landing_step_is_the_papers(x64):
    x, grad = np.eye(4) + normal((4, 4), 0, "float64") / 50, normal((4, 4), 1, "float64")
    field = (grad @ x.T - x @ grad.T) / 2 @ x + 3 * (x @ x.T - np.eye(4)) @ x
    found = land(rgeo.landing(0.01, STIEFEL, attraction=3.0), x, lambda x, i: grad, 1)[0]
    np.testing.assert_allclose(found, x - 0.01 * field, atol=1e-14)


@each("name", ["stiefel", "stiefel-wide", "stiefel-complex"], ["stiefel-wide"])
def test_landing_stays_near_under_any_gradient_and_lands_on_the_optimum(name):
    x = CASES[name].point()
    pull, noise = normal(x.shape, 1, x.dtype), jnp.asarray(normal((30, *x.shape), 2, x.dtype))

    def grad(x, i):
        return jnp.where(i < 30, noise[i % 30] * 10.0 ** (i % 30), -pull)

    path = land(rgeo.landing(0.2, STIEFEL, max_defect=0.3), x, grad, 600)
    defects = np.linalg.norm(np.linalg.svdvals(path) ** 2 - 1, axis=-1)
    assert 0.1 < defects.max() <= 0.3 + 1e-5
    left, _, right = np.linalg.svd(pull, full_matrices=False)
    np.testing.assert_allclose(path[-1], left @ right, atol=1e-4)


def test_landing_needs_products_alone_and_a_start_nearby():
    tx, x = rgeo.landing(0.1, STIEFEL), STIEFEL.origin((8, 5))
    program = jax.jit(tx.update).lower(x, tx.init(x), x).as_text()
    assert "custom_call" not in program and "while" not in program
    with pytest.raises(ValueError, match=r"rgeo\.project"):
        tx.init(2 * x)


@each("dtype", {name: name for name in ("float32", "float64", "complex64")}, ["float32"])
def test_the_largest_eigenvalue_is_numpys(dtype, x64):
    a = normal((40, 40), 0, dtype)
    turn = np.linalg.qr(a)[0]
    spectra = [np.ones(40), np.zeros(40), np.arange(40) == 3, 1 + 1e-4 * np.arange(40)]
    grams = [turn * sizes @ turn.conj().T for sizes in spectra]
    grams = np.array([*grams, a @ a.conj().T, np.diag(np.arange(40)), np.nan * a], dtype)
    found = lapack.largest_eigenvalue(grams)
    expected = np.linalg.eigvalsh(grams[:-1].astype(complex))[:, -1]
    np.testing.assert_allclose(found, [*expected, np.nan], rtol=20 * np.finfo(dtype).eps)


@each("shape", {"square": (41, 41), "tall": (90, 40)}, ["square"])
def test_a_large_spectral_direction_has_norm_1_and_the_polar_factors_slope(shape):
    x, grad = np.eye(*shape, dtype="f"), normal(shape)
    grad[: shape[1]] = grad[: shape[1]] - grad[: shape[1]].T if shape[0] == shape[1] else 0
    u = spectral_step(STIEFEL, x, grad)
    np.testing.assert_allclose(np.linalg.norm(u, 2), 1, atol=2e-6)
    np.testing.assert_allclose(np.vdot(grad, u), np.linalg.norm(grad, "nuc"), rtol=1e-3)


def test_a_square_direction_leaves_out_what_the_gradient_lacks():
    x, grad = STIEFEL.origin((3, 6, 6)), np.zeros((3, 6, 6), "f")
    grad[1:, 0, 1], grad[2, 2, 3] = 1e20, 1e18
    expected, turn = np.sign(grad - grad.mT), np.linalg.qr(normal((6, 6)))[0]
    found = spectral_step(STIEFEL, x, turn @ grad @ turn.T)
    np.testing.assert_allclose(found, turn @ expected @ turn.T, atol=3e-4)
