"""Stiefel's `log` and `dist`, which are found by iteration."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg

import rgeo
from rgeo.manifolds._core.manifold import has
from rgeo.manifolds.orthonormal import stiefel
from tests.cases import OPTIMIZERS, SAMPLERS, each, normal
from tests.problems import METHODS

STIEFEL = rgeo.Stiefel()
METRICS = {metric: rgeo.Stiefel(metric) for metric in ("euclidean", "canonical")}


def geodesics(m, lengths, n, p):
    """Starts, velocities and ends, from the formula of Edelman, Arias and Smith."""
    twist, count = m.metric == "euclidean", len(lengths)
    basis = np.linalg.qr(normal((count, n, n), 0, "float64")).Q
    u = normal((count, n, p), 1, "float64")
    u[:, :p] = (u[:, :p] - u[:, :p].mT) / 2
    squares = np.sum(u**2, (1, 2)) - (1 - twist) * np.sum(u[:, :p] ** 2, (1, 2)) / 2
    u *= (lengths / np.sqrt(squares))[:, None, None]
    a, b = u[:, :p], u[:, p:]
    generator = np.block([[(1 + twist) * a, -b.mT], [b, np.zeros((count, n - p, n - p))]])
    end = scipy.linalg.expm(generator)[..., :p] @ scipy.linalg.expm(-1.0 * twist * a)
    return basis[..., :p], basis @ u, basis @ end


@each("m", METRICS, ["euclidean"])
def test_log_finds_geodesics_of_any_length_up_to_the_limit_in_float32(m):
    lengths = np.r_[0, 1e-4, np.linspace(0.1, 2.7, 40)]
    x, u, y = map(np.float32, geodesics(m, lengths, 7, 3))
    np.testing.assert_allclose(m.log(x, y), u, atol=2e-5)


@each("m", METRICS, ["canonical"])
def test_frames_that_no_path_joins_have_nan_for_a_log_and_spoil_no_others(m):
    x = np.eye(2, dtype="float32")
    found = m.log(x, np.float32([[[1, 0], [0, -1]], [[0, -1], [1, 0]], [[np.nan, 0], [0, 1]]]))
    assert np.isnan(found[::2]).all()
    np.testing.assert_allclose(found[1], [[0, -np.pi / 2], [np.pi / 2, 0]], atol=1e-6)


@each("m", METRICS, ["canonical"])
def test_one_column_is_a_sphere_even_at_the_antipode(m):
    angles = np.array([0.5, 2, 3.1, np.pi])
    y = np.float32([np.cos(angles), np.sin(angles), 0 * angles]).T[..., None]
    np.testing.assert_allclose(m.dist(np.eye(3, 1, dtype="float32"), y), angles, rtol=1e-5)


@each("m", METRICS, ["canonical"])
def test_the_mean_of_two_frames_and_their_geodesic_agree_with_scipy(m):
    x, _, y = np.float32(geodesics(m, np.array([2.0]), 4, 2))[:, 0]
    expected = geodesics(m, np.array([1.5]), 4, 2)[2][0]
    np.testing.assert_allclose(rgeo.geodesic(m, x, y, 0.75), expected, atol=1e-5)
    np.testing.assert_allclose(rgeo.frechet_mean(m, np.stack([x, y]), (1, 3)), expected, atol=1e-5)


def test_no_mean_is_given_for_frames_that_no_path_joins():
    points = np.float32([[[1]], [[1]], [[-1]]])
    assert np.isnan(rgeo.frechet_mean(STIEFEL, points)).all()


WRAPPED = {
    "alone": (STIEFEL, (11, 2)),
    "scaled": (rgeo.Scaled(rgeo.Stiefel("canonical"), 2.0), (11, 2)),
    "generalized": (rgeo.GeneralizedStiefel(np.eye(11)), (11, 2)),
    "product": (rgeo.Product((STIEFEL, (11, 2)), (rgeo.Sphere(), 2)), (24,)),
}


@each("case", WRAPPED, ["alone"])
def test_no_optimizer_solver_or_sampler_searches_for_a_log(case, monkeypatch):
    def refuse(*_):
        raise AssertionError("searched")

    monkeypatch.setattr(stiefel, "shoot", refuse)
    # No other test has this shape, so no earlier trace hides a call.
    m, x = case[0], jax.ShapeDtypeStruct(case[1], "float32")
    links = [make(0.1, m) for make in OPTIMIZERS.values()]
    links += [make(0.9, m) for make in (rgeo.exponential_average, rgeo.window_average)]

    def run(x):
        tx = optax.chain(*links)
        tx.update(x, tx.init(x), x)
        for method in METHODS:
            rgeo.minimize(jnp.sum, x, m, method)
        for make in SAMPLERS.values():
            kernel = make(jnp.sum, m)
            kernel.step(jax.random.key(0), kernel.init(x))

    jax.eval_shape(run, x)
    with pytest.raises(AssertionError, match="searched"):
        jax.eval_shape(m.dist, x, x)


@each("case", WRAPPED)
def test_a_search_counts_as_an_operation_only_when_asked_for(case):
    for name in ("log", "dist", "squared_dist", "_interpolate"):
        assert has(case[0], name, iterative=True) and not has(case[0], name), name


def test_a_subclasss_own_log_or_dist_is_used_by_all():
    class Chord(rgeo.Stiefel):
        def log(self, x, y):
            return self.project_tangent(x, y - x)

    class Straight(rgeo.Stiefel):
        def dist(self, x, y):
            return jnp.linalg.norm(y - x, axis=(-2, -1))

    x, y = np.float32([[1], [0]]), np.float32([[0], [1]])
    assert has(Chord(), "dist") and has(Chord(), "_interpolate") and has(Straight(), "dist")
    assert not has(Straight(), "log")
    np.testing.assert_allclose([Chord().dist(x, y), Straight().squared_dist(x, y)], [1, 2], 1e-6)
