"""Derivatives exactly on a cut locus or at lost rank. `check_manifold` sweeps around them."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

import rgeo
from tests.cases import each, normal

ROTATIONS = rgeo.SpecialOrthogonal()
AXES = np.vstack([np.eye(3), normal((20, 3), 0, "float64")])
AXES /= np.linalg.norm(AXES, axis=1, keepdims=True)
ANGLES = np.repeat(np.pi - np.array([1e-3, 1e-4, 0]), len(AXES))
TURNS = Rotation.from_rotvec(ANGLES[:, None] * np.tile(AXES, (3, 1))).as_matrix()
PLANE = np.linalg.qr(normal((4, 4), 0, "float64")).Q
# A manifold, two points or batches, and their distance.
ON_THE_LOCUS = {
    "rotations": (ROTATIONS, TURNS, np.eye(3), 2**0.5 * ANGLES),
    "two half turns": (ROTATIONS, PLANE @ PLANE, -PLANE @ PLANE, 2 * np.pi),
    "sphere": (rgeo.Sphere(), AXES, -AXES * (1 + 1e-7), np.pi),
    "sphere-columns": (rgeo.Sphere(axis=0, radius=2.0), 2 * AXES.T, -2 * AXES.T, 2 * np.pi),
    "stereographic": (rgeo.Stereographic(1.0), AXES / 2, -2 * AXES, np.pi),
    "grassmann": (rgeo.Grassmann(), PLANE[:, :2], PLANE[:, 2:], np.pi / 2**0.5),
}


@each("case", ON_THE_LOCUS, ("rotations", "sphere", "stereographic", "grassmann"))
def test_on_a_cut_locus_the_gradient_is_that_of_one_shortest_geodesic(case):
    m, x, y, dist = case

    @jax.jit
    def probe(x, y):
        egrads = jax.grad(lambda x, y: m.squared_dist(x, y).sum(), (0, 1))(x, y)
        u, v = m.gradient(x, egrads[0]), m.gradient(y, egrads[1])
        # Both ends move along the same geodesic, so their gains add up.
        return m.norm(x, u) / 2, m.norm(y, v) / 2, m.dist(m.exp(x, -u / 8), m.exp(y, -v / 8)) * 2

    found = probe(*map(np.float32, np.broadcast_arrays(x, y)))
    np.testing.assert_allclose(found, np.broadcast_to(dist, np.shape(found)), rtol=2e-5)


def test_minimize_leaves_a_half_turn():
    start = np.diag(np.float32([1, -1, -1]))
    result = rgeo.minimize(lambda x: ROTATIONS.squared_dist(x, jnp.eye(3)), start, ROTATIONS, "gd")
    np.testing.assert_allclose(result.x, np.eye(3), atol=1e-6)


def test_the_nearest_rotation_has_its_derivative_at_lost_rank(dtype):
    left, right = (Rotation.random(200, seed).as_matrix() for seed in (0, 1))
    a, weights, change = left * [2, 1, 0] @ right, *normal((2, 200, 3, 3), 0, "float64")

    def nearest(a):
        u, _, v = np.linalg.svd(a)
        u[..., -1] *= np.linalg.det(u @ v)[:, None]
        return u @ v

    expected = (weights * (nearest(a + 1e-6 * change) - nearest(a - 1e-6 * change))).sum(
        (1, 2)
    ) / 2e-6
    slope = jax.jit(jax.grad(lambda a: jnp.sum(weights * ROTATIONS.project(a))))(a.astype(dtype))
    np.testing.assert_allclose((slope * change).sum((1, 2)), expected, atol=2e-5)


@each(
    "m",
    {
        "sphere": rgeo.Sphere(),
        "lorentz": rgeo.Lorentz(0.7),
        "stereographic": rgeo.Stereographic(0.6),
    },
    ["lorentz"],
)
def test_closed_form_derivatives_match_differences_to_second_order(m, x64):
    origin = m.origin((8, 3))
    steps = m.project_tangent(
        origin, normal((4, 8, 3), 0, "float64") * np.geomspace(0.01, 1.2, 8)[:, None]
    )

    def path(t):
        moved = jax.tree.map(lambda number: number * (1 + t / 3), m)
        start = moved.origin((8, 3))
        x, y = (moved.exp(start, a + t * b) for a, b in (steps[:2], steps[2:]))
        u = moved.parallel_transport(x, y, moved.log(x, y))
        return jnp.sum(moved.dist(x, y)) + jnp.sum(jnp.sin(moved.exp(y, u / 3)))

    slopes = jax.jit(lambda t: (path(t), *jax.value_and_grad(jax.grad(path))(t)))
    ahead, behind, here = (np.array(slopes(t)) for t in (1e-6, -1e-6, 0.0))
    np.testing.assert_allclose(here[1:], (ahead - behind)[:2] / 2e-6, rtol=1e-6)
