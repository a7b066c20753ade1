"""Derivatives of a solution, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from tests.cases import normal
from tests.problems import frame, matrix


def test_the_start_has_no_part_in_the_derivative():
    def height(t, start):
        return rgeo.minimize(lambda x: -x[0] - t * x[1], start, rgeo.Sphere()).x[1]

    starts = np.float32([[1, 0], [0, 1], [-0.6, -0.8]])
    in_t, in_start = jax.vmap(jax.jacfwd(height, (0, 1)), (None, 0))(0.0, starts)
    np.testing.assert_allclose(in_t, 1, rtol=1e-5)
    assert not in_start.any()


def test_the_derivative_of_a_fit_is_the_numerical_one_or_nan_if_it_failed(x64):
    t, y = np.linspace(0, 4, 9), np.exp(-np.linspace(0, 4, 9)) + normal(9, 0, "float64") / 10

    def solved(power, max_steps):
        fit = rgeo.least_squares(
            lambda p: p[0] * jnp.exp(-p[1] * (1 + t) ** power) - y, np.ones(2), max_steps=max_steps
        )
        return fit.x[1] + fit.value + fit.residuals[0]

    both = jax.jit(jax.value_and_grad(solved))
    difference = (both(1.2 + 1e-5, 1000)[0] - both(1.2 - 1e-5, 1000)[0]) / 2e-5
    np.testing.assert_allclose(both(1.2, 1000)[1], difference, rtol=1e-7)
    value, slope = both(1.2, 2)
    assert np.isfinite(value) and np.isnan(slope)


def test_a_subspace_its_value_and_aux_have_the_derivatives_of_eigh(x64):
    weights = normal((8, 8), 3, "float64")

    def score(x, value, aux):
        return jnp.sum(weights * (x @ x.T)) + 2 * value + aux

    def solved(a):
        def fun(x, a):
            return -jnp.trace(x.T @ a @ x), jnp.sum((a @ x) ** 2)

        found = rgeo.minimize(
            fun, frame((8, 3), 1), rgeo.Grassmann(), args=(a + a.T,), has_aux=True
        )
        return score(found.x, found.value, found.aux)

    def exact(a):
        values, vectors = jnp.linalg.eigh(a + a.T)
        return score(vectors[:, -3:], -values[-3:].sum(), jnp.sum(values[-3:] ** 2))

    np.testing.assert_allclose(jax.grad(solved)(matrix()), jax.grad(exact)(matrix()), atol=1e-7)


def test_a_badly_scaled_fit_has_two_derivatives_and_keeps_no_steps(x64):
    a, b = normal((9, 3), 0, "float64") * [1e5, 1, 1e-5], normal(9, 1, "float64")

    def solved(w, max_steps=1000):
        def residuals(x):
            return (a @ x - b) * w ** np.arange(9.0)

        return rgeo.least_squares(residuals, np.zeros(3), {}, max_steps=max_steps).x[2]

    def exact(w):
        q, r = jnp.linalg.qr(a * w ** np.arange(9.0)[:, None])
        return (q.T @ (b * w ** np.arange(9.0)))[2] / r[2, 2]

    found, wanted = (jax.jvp(jax.grad(f), [0.9], [1.0]) for f in (solved, exact))
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert "[12345" not in str(jax.make_jaxpr(jax.grad(lambda w: solved(w, 12345)))(0.9))


def test_a_manifolds_parameter_and_complex_leaves_have_derivatives(x64):
    def solved(radius, target):
        def fun(p):
            miss = p["z"] * (1 + 2j) - target  # Autodiff gives abs(miss) ** 2 no curvature at 0.
            return -p["x"] @ np.r_[3.0, 4] + (miss * miss.conj()).real

        start = {"x": radius * np.r_[1.0, 0], "z": 0j}
        found = rgeo.minimize(fun, start, {"x": rgeo.Sphere(radius=radius)})
        return found.x["x"][1] + found.value + found.x["z"].imag

    def exact(radius, target):
        return (0.8 - 5) * radius + (target / (1 + 2j)).imag

    found, wanted = (jax.grad(f, (0, 1))(2.0, 1 + 1j) for f in (solved, exact))
    np.testing.assert_allclose(found, wanted, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "cma_es"},
        {"method": rgeo.solvers.ProximalGradient(0.1)},
        {"inequality": lambda x: x},
    ],
)
def test_other_solutions_refuse_a_derivative(options):
    with pytest.raises(NotImplementedError, match="has no derivative"):
        jax.eval_shape(
            jax.grad(lambda t: rgeo.minimize(lambda x: (x - t) ** 2, 0.0, {}, **options).x), 1.0
        )
