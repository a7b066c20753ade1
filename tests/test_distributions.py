"""Densities against mpmath and SciPy, and draws against their laws."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats

import rgeo
from rgeo._numerics.fisher_angle import angle_quantile
from rgeo.distributions import von_mises_fisher, von_mises_fisher_log_prob, wrapped_normal_log_prob
from tests.cases import each, normal

KAPPAS = np.array([0, 2**-20, 0.125, 1, 4, 10, 30, 100, 1e3, 1e4, 1e5])
SIZES = {str(size): size for size in (2, 3, 4, 7, 17, 18, 50, 256, 1024)}


def bessel(order, kappa):
    """I(kappa) / kappa^order, and the mean cosine."""
    own, following = (
        mpmath.hyp0f1(n + 1, mpmath.mpf(kappa) ** 2 / 4, maxterms=10**6)
        / 2**n
        / mpmath.gamma(n + 1)
        for n in map(mpmath.mpf, (order, order + 1))
    )
    return own, float(kappa * following / own)


def rounding(dtype):
    return np.finfo(dtype).eps


@each("size", SIZES, ["1024"])
def test_the_fisher_density_and_its_slope_match_mpmath(size, dtype):
    mean = np.eye(size, dtype=dtype)[1]
    found, slope = jax.jvp(
        lambda kappa: von_mises_fisher_log_prob(mean, kappa, mean),
        (KAPPAS.astype(dtype),),
        (np.ones_like(KAPPAS, dtype),),
    )
    with mpmath.workdps(40):
        values, cosines = zip(*(bessel(size / 2 - 1, kappa) for kappa in KAPPAS), strict=True)
        peaks = np.array([k - mpmath.log(v) for k, v in zip(KAPPAS, values, strict=True)], float)
    tolerance = 32 * rounding(dtype)
    expected = peaks - size / 2 * np.log(2 * np.pi)
    # Where it passes through 0, it is the difference of two terms of about this size.
    np.testing.assert_allclose(found, expected, tolerance, 4 * (size + 4) * rounding(dtype))
    np.testing.assert_allclose(slope, 1 - np.array(cosines), tolerance, 1e-15)


def test_the_fisher_density_matches_scipy_at_a_high_concentration():
    law = scipy.stats.vonmises_fisher(np.ones(5) / 5**0.5, 1e5, seed=0)
    x = law.rvs(20)
    np.testing.assert_allclose(von_mises_fisher_log_prob(np.ones(5), 1e5, x), law.logpdf(x), 1e-5)


@each("size", SIZES, ["1024"])
def test_quantiles_of_the_angle_and_their_slopes_match_quadrature(size, dtype):
    shares = np.array([2**-24, 2**-10, 0.25, 0.5, 0.875, 1 - 2**-24])
    kappas = KAPPAS[:, None].astype(dtype)

    def angle(kappa):
        return jnp.arctan2(*angle_quantile(size - 2, kappa, shares[None].astype(dtype))[::-1])

    angles, slopes = jax.device_get(jax.jit(lambda k: jax.jvp(angle, (k,), (k * 0 + 1,)))(kappas))
    nodes, weights = np.polynomial.legendre.leggauss(200)
    for kappa, theta, slope in zip(KAPPAS, angles.astype(float), slopes, strict=True):

        def fall(t):
            return -2 * np.sin(t / 2) ** 2

        def density(t, kappa=kappa, middle=theta[3]):
            rise = scipy.special.xlogy(size - 2, np.abs(np.sin(t) / np.sin(middle)))
            return np.exp(kappa * (fall(t) - fall(middle)) + rise)

        def integral(f, low, high):
            span = np.atleast_1d(high - low)
            return weights @ f(low + span * (nodes[:, None] + 1) / 2) * span / 2

        width = theta[4] - theta[2]
        ends = max(0, theta[0] - 4 * width), min(np.pi, theta[-1] + 4 * width)
        end, total = np.where(shares < 0.5, *ends), integral(density, *ends)
        mean = integral(lambda t: fall(t) * density(t), *ends) / total
        excess = integral(density, end, theta) - (shares - (shares >= 0.5)) * total
        moves = integral(lambda t, mean=mean: (mean - fall(t)) * density(t), end, theta)
        tolerance = 1e-4 if dtype == "float32" else 1e-9
        np.testing.assert_allclose(excess / density(theta) / width, 0, atol=tolerance)
        expected = moves / density(theta)
        np.testing.assert_allclose(slope, expected, atol=10 * tolerance * np.abs(expected).max())


@each("size", {name: size for name, size in SIZES.items() if size <= 256}, ["3"])
def test_fisher_draws_follow_scipys_around_any_mean(size):
    means = np.stack([np.eye(size)[0], -np.eye(size)[0], normal((size,)) / 3])
    kappas = np.array([0.5, 1e3, 20])
    draws = np.asarray(von_mises_fisher(jax.random.key(0), means, kappas, (2000, 3, size)))
    np.testing.assert_allclose(np.linalg.norm(draws, axis=-1), 1, atol=1e-6)
    for mean, kappa, ours in zip(means, kappas, draws.swapaxes(0, 1), strict=True):
        mean = mean / np.linalg.norm(mean)
        theirs = scipy.stats.vonmises_fisher(mean, kappa, seed=0).rvs(2000)
        for axis in (mean, normal((size,), 1)):
            assert scipy.stats.ks_2samp(ours @ axis, theirs @ axis).pvalue > 1e-3


def test_fisher_draws_have_two_derivatives_for_a_fixed_key(x64):
    def total(t):
        mean, kappa = jnp.array([0, 1.0, 0]) + t * np.array([1, 2, -1]), 5 + 30 * t
        return jnp.sum(von_mises_fisher(jax.random.key(0), mean, kappa, (4, 3)) * normal((4, 3)))

    steps = np.array([-1e-5, 0, 1e-5])
    both = jax.vmap(lambda t: jax.jvp(jax.value_and_grad(total), (t,), (1.0,)))
    (values, slopes), (_, bends) = jax.jit(both)(steps)
    np.testing.assert_allclose(slopes[1], (values[2] - values[0]) / 2e-5, rtol=1e-7)
    np.testing.assert_allclose(bends[1], (slopes[2] - slopes[0]) / 2e-5, rtol=1e-7)


def wrapped(curvature, size, scale, r):
    """From the definition, with every way round a sphere."""
    root = mpmath.sqrt(-mpmath.mpf(curvature))
    most = int(scale * (size**0.5 + 8) * abs(root) / 6) + 2 if curvature > 0 else 0
    turns = range(-most, most + 1)
    lengths = [abs(r + (n and 2 * mpmath.pi * n / abs(root))) for n in turns]
    girth = abs(mpmath.sinh(root * r) / root) if curvature else r
    total = sum(mpmath.exp(-((t / scale) ** 2) / 2) * (t / girth) ** (size - 1) for t in lengths)
    return float(mpmath.log(total) - size * mpmath.log(2 * mpmath.pi * scale**2) / 2)


SPACES = {
    "ball": (rgeo.PoincareBall(0.7), -0.7, 0),
    "lorentz": (rgeo.Lorentz(0.7), -0.7, 1),
    "sphere": (rgeo.Sphere(radius=2.0), 0.25, 1),
    "round": (rgeo.Stereographic(0.5), 0.5, 0),
    "flat": (rgeo.Stereographic(0.0), 0, 0),
    "euclidean": (rgeo.Euclidean(ndim=1), 0, 0),
    "scaled": (rgeo.Scaled(rgeo.Lorentz(), 2.0), -0.25, 1),
}


@each("space", SPACES, ["sphere"])
@each("size", {"2": 2, "3": 3, "1024": 1024}, ["1024"])
def test_the_wrapped_density_matches_its_definition(space, size):
    (m, curvature, extra), lengths = space, np.float32([0.05, 1, 4])
    with jax.enable_x64(True):
        mean = m.origin((1, size + extra))
        u = m.project_tangent(mean, normal(mean.shape, 0, "float64"))
        x = np.float32(m.exp(mean, lengths[:, None] * u / m.norm(mean, u)[:, None]))
        lengths = np.asarray(m.dist(mean, x))  # Rounding has moved the points.
    for scale in (0.03, 0.5, 2.5, 10, 40):
        found = wrapped_normal_log_prob(m, np.float32(mean[0]), scale, np.float32(x))
        expected = [wrapped(curvature, size, scale, mpmath.mpf(float(r))) for r in lengths]
        np.testing.assert_allclose(found, expected, rtol=3e-6, atol=2e-6 * size)


def test_the_wrapped_density_is_that_of_the_draws_when_they_pass_the_antipode():
    sphere, mean, angles = (
        rgeo.Sphere(),
        np.float32([1, 0, 0]),
        (np.arange(500) + 0.5) * np.pi / 500,
    )
    x = np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)
    ring = 2 * np.pi * np.sin(angles) * np.exp(wrapped_normal_log_prob(sphere, mean, 2.0, x))
    draws = rgeo.wrapped_normal(jax.random.key(0), sphere, mean, 2.0, (4000, 3))
    below = np.cumsum(ring) * np.pi / 500
    np.testing.assert_allclose(below[-1], 1, atol=1e-4)
    test = scipy.stats.kstest(sphere.dist(mean, draws), lambda t: np.interp(t, angles, below))
    assert test.pvalue > 0.01


def test_the_wrapped_density_is_smooth_at_its_mean_and_through_zero_curvature():
    def log_prob(k, x):
        return wrapped_normal_log_prob(rgeo.Stereographic(k), np.zeros(3), 0.5, x)

    slopes = jax.jit(jax.vmap(jax.grad(log_prob, (0, 1))))
    by_k, by_x = slopes(np.float32([-1e-6, 0, 1e-6, 1]), np.outer([1, 1, 1, 0], [0.5, 0, 0]))
    # At distance r = 2|x| (1 - k|x|²/3), it is a constant less 2r², plus k r²/3.
    np.testing.assert_allclose(by_k, [2 / 3, 2 / 3, 2 / 3, 0], rtol=1e-4)
    np.testing.assert_allclose(by_x[:, 0], [-8, -8, -8, 0], rtol=1e-4)


def test_a_products_density_is_its_factors():
    m = rgeo.Product((rgeo.Positive(), 2), (rgeo.Euclidean(ndim=1), 1))
    x, scales = np.float32([0.5, 2, -1]), np.float32([0.5, 2])
    expected = scipy.stats.norm.logpdf([np.log(0.5), np.log(2), -2], 0, scales[:, None]).sum(1)
    np.testing.assert_allclose(wrapped_normal_log_prob(m, np.ones(3), scales, x), expected, 1e-6)


def test_bad_arguments_are_refused():
    key, mean = jax.random.key(0), np.float32([1, 0, 0])
    with pytest.raises(NotImplementedError, match=r"SPD.* has no wrapped_normal_log_prob"):
        wrapped_normal_log_prob(rgeo.SPD(), np.eye(2), 1.0, np.eye(2))
    with pytest.raises(ValueError, match="scale must be"):
        wrapped_normal_log_prob(rgeo.Sphere(), mean, 0.0, mean)
    with pytest.raises(ValueError, match="concentration must be"):
        von_mises_fisher(key, mean, -1.0)
    with pytest.raises(ValueError, match=r"whole result's, such as \(100, 3\)"):
        von_mises_fisher(key, mean, 1.0, (5,))
    with pytest.raises(ValueError, match="last axes of one size"):
        von_mises_fisher_log_prob(mean, 1.0, mean[:2])
