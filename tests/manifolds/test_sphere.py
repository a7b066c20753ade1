import jax
import numpy as np
import pytest

import rgeo
from tests.cases import normal

SPHERE = rgeo.Sphere()


def test_equal_points_have_distance_and_gradient_zero(dtype):
    e1 = np.eye(3, dtype=dtype)[0]
    assert SPHERE.dist(e1, e1) == 0
    np.testing.assert_array_equal(jax.grad(SPHERE.squared_dist)(e1, e1), 0)


def test_squared_dist_has_its_curvature_at_equal_points():
    e1, e2, _ = np.eye(3, dtype="float32")
    bend = jax.hessian(lambda t: SPHERE.squared_dist(e1, e1 + t * e2))(0.0)
    np.testing.assert_allclose(bend, 2, rtol=1e-6)


def test_exp_has_its_gradient_at_a_zero_step(dtype):
    e1, e2, _ = np.eye(3, dtype=dtype)
    np.testing.assert_array_equal(jax.grad(lambda u: SPHERE.exp(e1, u)[1])(0 * e1), e2)


@pytest.mark.parametrize("sphere", [SPHERE, rgeo.Sphere(subspace=np.eye(4)[:, [0, 3]])])
def test_log_of_the_antipode_is_a_tangent_vector_of_length_pi(sphere, dtype):
    x = np.stack([np.eye(4, dtype=dtype)[0], sphere.project(normal(4, dtype=dtype))])
    u, eps = sphere.log(x, -x), np.finfo(dtype).eps
    np.testing.assert_allclose(np.linalg.norm(u, axis=-1), np.pi, rtol=4 * eps)
    np.testing.assert_allclose(sphere.project_tangent(x, u), u, atol=16 * eps)


def test_dist_and_log_are_accurate_from_close_to_opposite(dtype):
    angles = np.array([1e-12, 1e-6, 1e-3, 1, np.pi / 2, 3, np.pi - 1e-4])
    y = np.stack([np.cos(angles), np.sin(angles)], -1).astype(dtype)
    x, rtol = np.array([1, 0], dtype), 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(SPHERE.dist(x, y), angles, rtol=rtol)
    np.testing.assert_allclose(SPHERE.log(x, y)[:, 1], angles, rtol=rtol)


def test_vectors_of_any_length_stand_for_their_directions():
    sizes = np.float32([1e-15, 1e-3, 0.9, 1.0001, 2, 1e15])[:, None]
    x, y = sizes * np.float32([1, 0, 0]), sizes[::-1] * np.float32([3, 3, 0])
    np.testing.assert_allclose(SPHERE.dist(x, y), np.pi / 4, rtol=1e-6)
    np.testing.assert_allclose(SPHERE.log(x, y), [[0, np.pi / 4, 0]] * 6, atol=1e-6)
    np.testing.assert_allclose(
        SPHERE.project_tangent(x, np.float32([5, 1, 2])), [[0, 1, 2]] * 6, atol=1e-6
    )
    for count in (1, 40):  # Many pairs take a matrix product.
        found = rgeo.pairwise_dist(SPHERE, np.tile(x, (count, 1)), np.tile(y, (count, 1)))
        np.testing.assert_allclose(found, np.pi / 4, rtol=1e-6)
    assert np.isnan(SPHERE.dist(np.float32([[0, 0, 0], [1e30, 0, 0]]), y[0])).all()


@pytest.mark.parametrize("size", [1e-3, 1, 1e3, 1e37])
def test_tuned_retraction_equals_the_plain_formula(size):
    x, u = np.asarray(SPHERE.project(normal((5, 16)))), normal((5, 16), 1) * np.float32(size)
    y = x + np.float64(u) - (x * np.float64(u)).sum(-1, keepdims=True) * x
    expected = y / np.linalg.norm(y, axis=-1, keepdims=True)
    np.testing.assert_allclose(SPHERE.retract(x, u), expected, atol=3e-7)


def test_axis_radius_and_subspace_shape_the_points():
    key, basis = jax.random.key(0), normal((4, 2))
    columns = rgeo.Sphere(axis=0, radius=3.0).random(key, (4, 2))
    np.testing.assert_allclose(np.linalg.norm(columns, axis=0), 3, rtol=1e-6)
    assert rgeo.Sphere(subspace=basis).residual(np.eye(4)[0]) > 0.1
    x = rgeo.Sphere(subspace=basis).random(key, (4,))
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, x)[0], x, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"radius": -1.0}, "radius must be a finite number above 0"),
        ({"axis": (0, 0)}, "distinct"),
        ({"subspace": np.ones((3, 2))}, "independent columns"),
        ({"subspace": np.eye(3), "axis": (0, 1)}, "single axis"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        rgeo.Sphere(**arguments)


def test_an_axis_counted_from_the_front_does_not_shift_by_broadcasting():
    with pytest.raises(ValueError, match="vmap"):
        rgeo.Sphere(axis=0).dist((1, 0), np.eye(2))
