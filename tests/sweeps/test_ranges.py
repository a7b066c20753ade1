"""Half precision and the ends of a dtype's range. `check_manifold` sweeps usual points."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.manifolds._derived import has
from rgeo.manifolds._moves import take_step
from tests.cases import EVERY_OPTIMIZER, MANIFOLDS, each, normal, stepper

LAGS = np.abs(np.arange(64)[:, None] - np.arange(64))
AWKWARD = {
    "correlated": (rgeo.SPD(), 0.8**LAGS, 1e-4 * np.eye(64), jnp.bfloat16),
    "large": (rgeo.SPD(), 6e4 * np.eye(2), np.eye(2), jnp.float16),
    "near the edge": (rgeo.PoincareBall(), [0.996, 0], [0, 1e-5], jnp.bfloat16),
    "far": (rgeo.Lorentz(), [6e4, 6e4], [1, 1], jnp.float16),
    "subnormal": (rgeo.Positive(), 1e-6, 1e-7, jnp.float16),
    "huge": (rgeo.Positive(), 1e37, 1e30, jnp.float32),
}


@each("case", AWKWARD)
def test_a_small_step_moves_by_no_more_than_itself_and_a_rounding(case):
    m, (x, u) = case[0], (jnp.asarray(a, case[3]) for a in case[1:3])
    y = rgeo.apply_updates(x, u, m)
    rgeo.check(y, m)
    moved, step, size = (np.abs(np.float64(a)).max() for a in (np.float64(y) - np.float64(x), u, x))
    assert moved <= 1.01 * step + float(jnp.finfo(case[3]).eps) * size + 1e-7


@each("case", MANIFOLDS, ("lorentz", "affine", "fixed-rank", "positive"))
def test_what_check_accepts_every_operation_can_use_and_a_step_does_not_jump(case):
    m, x = case.manifold, np.asarray(case.point())
    points = np.stack([x * np.float32(10.0**power) for power in range(-30, 31, 6)])

    @jax.jit
    @jax.vmap
    def probe(y):
        kick = m.project_tangent(y, jnp.abs(y) * normal(case.shape, 0, x.dtype) * 1e-7)
        results = [take_step(m, y, kick) / jnp.abs(y).max(), m.norm(y, kick)]
        results += [m.dist(x, y)] if has(m, "dist", iterative=True) else []
        return m.residual(y).max() <= 1e-4, results

    accepted, results = probe(points)
    assert all(np.isfinite(result[accepted]).all() for result in results)
    expected = points / np.abs(points).reshape(len(points), -1).max(1).reshape(-1, *[1] * x.ndim)
    large = np.abs(points).reshape(len(points), -1).max(1) > 1e-20
    np.testing.assert_allclose(results[0][accepted & large], expected[accepted & large], atol=1e-4)


def test_covariances_that_lack_rank_are_refused_with_the_cure():
    signals = normal((100, 6, 200))
    signals -= signals.mean(1, keepdims=True)
    covariances, m = signals @ signals.mT / 200, rgeo.SPD()
    assert np.all(m.residual(covariances) >= 1)
    with pytest.raises(ValueError, match=r"shrink it.*rgeo\.project"):
        rgeo.check(covariances, m)
    mended = m.project(covariances)
    rgeo.check(mended, m)
    assert np.isfinite(m.log(mended, mended[::-1])).all()


@each("make", EVERY_OPTIMIZER, ("sgd", "adam"))
def test_no_optimizer_hides_an_infinite_gradient(make):
    manifolds = {
        name: MANIFOLDS[name].manifold for name in ("positive", "ball", "lorentz", "stiefel")
    }
    params = {name: MANIFOLDS[name].point() for name in manifolds}
    tx, grads = make(0.1, manifolds), jax.tree.map(lambda x: x.at[0, 1].set(jnp.inf), params)
    moved = jax.jit(lambda: stepper(tx, manifolds)(params, tx.init(params), grads)[0])()
    assert not any(np.isfinite(x).all() for x in moved.values())


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_lorentz_points_stay_finite_however_far_they_are_pushed(dtype):
    m, drift = rgeo.Lorentz(), normal((64, 4)) / 10
    x, tx, noise = m.origin((64, 4), dtype), rgeo.adam(0.02, m), normal((3000, 64, 4), 1)
    grads = jnp.asarray(np.concatenate([drift + noise, 10 * drift + noise / 10]), dtype)
    end = jax.lax.scan(lambda carry, g: (stepper(tx, m)(*carry, g), None), (x, tx.init(x)), grads)[
        0
    ][0]
    rgeo.check(end, m)
    assert np.median(m.dist_origin(end)) > 20
