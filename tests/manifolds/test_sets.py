"""The matrix-product forms on sets, held to the pair-by-pair formulas in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo._backend.flagged import recompute_flagged
from tests.cases import each, normal, on_a_cpu

HYPERBOLIC = {"ball": rgeo.PoincareBall(0.7), "lorentz": rgeo.Lorentz(0.7)}
MODELS = HYPERBOLIC | {
    "flat": rgeo.Euclidean(ndim=1),
    "sphere": rgeo.Sphere(radius=2.0),
    "stereographic": rgeo.Stereographic(0.6),
    "product": rgeo.Product((rgeo.Scaled(rgeo.Sphere(), 2.0), 16), (rgeo.Euclidean(ndim=1), 16)),
}
COUNT, WIDTH = 66, 32


def clustered(m, reach=2.0):
    """Spread points, then a cluster of equal and ever closer ones. Exact in float32."""
    noise = normal((3, COUNT, WIDTH), 0, "float64") / WIDTH**0.5
    spreads = np.concatenate([[0] * 6, np.geomspace(1e-5, 0.5, 30)])[:, None]
    noise[0, 30:] = noise[0, 30] + spreads * noise[1, 30:]
    origin = m.origin((COUNT, WIDTH), "float64")
    x = m.exp(origin, m.from_frame(origin, m.carry(origin, reach * noise[0])))
    return np.float32(x), np.float32(m.from_frame(x, m.carry(x, noise[2])))


def with_gradient(f, *args):
    def both(*args):
        value, pull = jax.vjp(f, *args)
        return value, pull(normal(value.shape).astype(value.dtype))

    return jax.jit(both)(*args)


def assert_agree(fast, plain, args, rtol, atol=0.0):
    found = with_gradient(fast, *args)
    expected = with_gradient(plain, *jax.tree.map(np.float64, args))
    np.testing.assert_allclose(found[0], expected[0], rtol=rtol, atol=atol)
    for a, b in zip(*map(jax.tree.leaves, (found[1], expected[1])), strict=True):
        np.testing.assert_allclose(a, b, atol=10 * rtol * np.abs(b).max())


@each("m", MODELS, ("lorentz", "sphere"))
def test_pairwise_distances_and_gradients_are_accurate_for_many_close_pairs(m, x64):
    x, _ = clustered(m)
    # On a sphere, rounding in the radius blurs the way between very close points.
    squared = isinstance(m, rgeo.Sphere | rgeo.Product)

    def plain(m, x):
        return (m.squared_dist if squared else m.dist)(x[:, None], x[None])

    def fast(m, x):
        return rgeo.pairwise_dist(m, x, squared=squared)

    assert_agree(fast, plain, (jax.tree.map(np.float32, m), x), 5e-6)


def test_antipodes_and_extreme_sizes_are_worked_out_again():
    x = np.asarray(rgeo.Sphere().project(normal((COUNT, WIDTH))))
    np.testing.assert_allclose(np.diag(rgeo.pairwise_dist(rgeo.Sphere(), x, -x)), np.pi, rtol=1e-6)
    expected = np.linalg.norm(np.float64(x[:, None]) - x, axis=-1)
    for size in np.float32([1e-25, 1e25]):
        found = rgeo.pairwise_dist(MODELS["flat"], size * x)
        np.testing.assert_allclose(found, size * expected, rtol=1e-5)


def test_without_the_repair_far_pairs_are_right_and_close_ones_finite():
    m, x = MODELS["ball"], normal((COUNT, WIDTH)) / 10
    found, (gradient,) = with_gradient(lambda x: rgeo.pairwise_dist(m, x, exact=False), x)
    np.testing.assert_allclose(found, m.dist(x[:, None], x[None]), rtol=1e-5, atol=3e-3)
    assert np.isfinite(gradient).all()


@each("m", HYPERBOLIC, ["ball"])
def test_hyperplanes_against_many_classes(m, x64):
    x, normals = clustered(m)

    def plain(x, points, normals):
        return jax.vmap(lambda row: m.hyperplane_dist(row[None], points, normals))(x)

    fast = lambda x, *planes: m.hyperplane_dist(x[:, None], *planes)  # noqa: E731
    assert_agree(fast, plain, (x, x[::-1], normals[::-1]), 2e-5, 2e-6)


@each("m", HYPERBOLIC)
def test_midpoints_as_attention_keep_their_digits_far_out(m, x64):
    x, _ = clustered(m, reach=7.0)
    weights = np.float32(jax.nn.softmax(-4 * m.dist(x[:, None], x[None])))
    hyperboloid = np.asarray(m.to_model(np.float64(x), "lorentz"))
    total = np.float64(weights) @ hyperboloid
    expected = total / np.sqrt(0.7 * (total[:, :1] ** 2 - (total[:, 1:] ** 2).sum(-1)[:, None]))
    found = m.to_model(np.float64(m.midpoint(x, weights)), "lorentz")
    assert np.max(HYPERBOLIC["lorentz"].dist(found, expected)) < 3e-4


def test_the_repair_has_derivatives_of_any_order_in_both_modes_and_under_vmap(x64):
    x, y, values = (normal(shape, 0, "float64") for shape in ((2, 3, 2), (2, 40, 2), (2, 3, 40)))
    flags = values > 0.3

    def f(c, x, y):
        return jnp.sum(jnp.sin(c * x * y), -1)

    def ours(c):
        return jnp.sum(recompute_flagged(c * values, flags, f, c, [c * x], [y / c]) ** 2)

    def dense(c):
        return jnp.sum(jnp.where(flags, f(c, c * x[:, :, None], y[:, None] / c), c * values) ** 2)

    def derivatives(f):
        forms = [jax.jacfwd(f), jax.grad(jax.grad(f)), jax.hessian(f)]
        return jax.jit(jax.vmap(lambda c: [form(c) for form in forms]))(jnp.array([0.5, 2.0]))

    np.testing.assert_allclose(derivatives(ours), derivatives(dense), rtol=1e-10)


@on_a_cpu
@pytest.mark.parametrize("name", ["hyperplane_dist", "midpoint"])
def test_memory_is_of_the_order_of_all_pairs(name):
    m, n, width = MODELS["ball"], 1000, 128
    x, weights = (jax.ShapeDtypeStruct((n, size), "float32") for size in (width, n))

    def loss(x, weights):
        found = (
            m.midpoint(x, weights) if name == "midpoint" else m.hyperplane_dist(x[:, None], x, x)
        )
        return jnp.sum(found**3)

    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(x, weights).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * n * n * 4
