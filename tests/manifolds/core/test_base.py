"""The rules that hold for every manifold."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from rgeo.manifolds._core.manifold import has
from rgeo.manifolds._core.shapes import dtype_for
from tests.cases import (
    FAMILIES,
    LACKS,
    MANIFOLDS,
    OWN_STEPS,
    REAL,
    VARIANTS,
    each,
    having,
    normal,
    same_bits,
)

EVERY = MANIFOLDS | VARIANTS
OWNERS = "Stiefel|SPD|Birkhoff|FixedRank|SpecialLinear|BoundedSpectrum"


def steps(m):
    """`retract`, and `exp` where there is one."""
    return [m.retract, m.exp] if has(m, "exp") else [m.retract]


# These are the slowest to compile. Stiefel is checked by default among the variants below.
SLOW = {"stiefel", "rotations", "stereographic", "fixed-rank", "siegel-disk", "special-linear"}
SLOW |= {"log-euclidean", "bures-wasserstein", "correlation", "psd"}


@each("case", MANIFOLDS, OWN_STEPS - SLOW)
def test_passes_check_manifold(case):
    rgeo.testing.check_manifold(case.manifold, case.shape, case.dtype("float32"))


@each("case", MANIFOLDS, ["ball"])
def test_passes_check_manifold_in_float64(case, x64):
    rgeo.testing.check_manifold(case.manifold, case.shape, case.dtype("float64"))


@each("case", VARIANTS, ["sphere-axes"])
def test_other_settings_pass_check_manifold(case):
    rgeo.testing.check_manifold(case.manifold, case.shape, case.dtype("float32"))


@each("case", EVERY)
def test_is_an_immutable_value_that_pickles(case):
    copy = pickle.loads(pickle.dumps(case.manifold))
    assert copy == case.manifold
    assert hash(copy) == hash(case.manifold)
    assert repr(copy).startswith(type(copy).__name__ + "(")
    assert all(
        (other.manifold == copy) == (repr(other.manifold) == repr(copy)) for other in EVERY.values()
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        copy.__setattr__("metric", 1)


@each("case", EVERY)
def test_unflattening_skips_the_constructors_checks(case):
    leaves, structure = jax.tree.flatten(case.manifold)
    assert jax.tree.leaves(structure.unflatten([-1.0] * len(leaves))) == [-1.0] * len(leaves)


@each("case", MANIFOLDS, ("sphere", "lorentz", "stiefel", "affine"))
def test_a_zero_step_keeps_every_bit_even_slightly_off_the_manifold(case):
    x = np.array(case.point()) * np.float32(1 + 1e-5)
    x.flat[0] = -0.0
    for step in (*steps(case.manifold), case.manifold._take_step):
        assert same_bits(step(x, np.zeros_like(x)), x)


@each("case", MANIFOLDS, OWN_STEPS)
def test_steps_of_any_finite_size_land_on_the_manifold(case):
    assert_steps_land(case, np.dtype("float32"))


@each("case", MANIFOLDS, ("lorentz", "stiefel"))
def test_steps_of_any_finite_size_land_in_float64(case, x64):
    assert_steps_land(case, np.dtype("float64"))


def assert_steps_land(case, dtype):
    m, x = case.manifold, case.point(dtype=dtype)
    u = np.asarray(case.tangent(x))
    eps, largest = np.finfo(dtype).eps, np.finfo(dtype).max
    for size in (1e-30, 1e-3, 1, 30, 1e4, 1e9, 1e20, largest / 8):
        for step in steps(m):
            y = step(x, u / np.abs(u).max() * dtype.type(size))
            assert np.max(m.residual(y)) <= 8 * eps, (size, step.__name__)


@each("case", MANIFOLDS, OWN_STEPS)
def test_a_step_from_slightly_off_lands_on_the_manifold(case):
    m, x = case.manifold, case.point()
    y = m.retract(x + 1e-3 * normal(case.shape), 1e-4 * case.tangent(x))
    assert np.max(m.residual(y)) < 1e-6


@each("case", MANIFOLDS, OWN_STEPS)
def test_project_takes_zero_tiny_and_huge_arrays(case):
    for size in (0, 1e-30, 1e30):
        y = case.manifold.project(normal(case.shape, 0, case.dtype("float32")) * np.float32(size))
        assert np.max(case.manifold.residual(y)) < 1e-6, size


@each("case", MANIFOLDS, OWN_STEPS)
def test_nan_is_never_hidden(case):
    m, x = case.manifold, case.point()
    for bad in (np.nan, np.inf):
        assert np.all(m.residual(np.full(case.shape, bad, x.dtype)) == np.inf)
    assert np.all(m.residual(m._take_step(x, x * np.nan)) == np.inf)


@each("case", MANIFOLDS, ("sphere", "affine", "product"))
def test_one_point_broadcasts_against_a_batch(case):
    m, x, u = case.manifold, case.point()[0], normal(case.shape) / 8
    stacked = np.broadcast_to(x, case.shape)
    for method in (m.project_tangent, m.gradient, m._take_step):
        np.testing.assert_allclose(method(x, u), method(stacked, u), atol=1e-6, strict=True)


@each("case", REAL, ("ball", "stiefel", "affine"))
@pytest.mark.parametrize(
    "half", [pytest.param(jnp.float16, marks=pytest.mark.exhaustive), jnp.bfloat16]
)
def test_half_precision_is_computed_in_float32_and_kept(case, half):
    m, x = case.manifold, case.point(dtype=half)
    u = (normal(case.shape) / 8).astype(half)
    y = m._take_step(x, u)
    assert x.dtype == y.dtype == half
    wide = m._take_step(np.float32(x), np.float32(u))
    np.testing.assert_allclose(np.float32(y), wide, rtol=float(jnp.finfo(half).eps), atol=1e-6)
    rgeo.check(m._take_step(x, 1000 * u), m)


@each("case", MANIFOLDS, (*FAMILIES, "stereographic", "scaled", "generalized", "bounded"))
def test_float32_stays_float32_under_x64(case, x64):
    m = jax.tree.map(np.float64, case.manifold)
    x = jax.eval_shape(lambda: m.random(jax.random.key(0), case.shape, case.dtype("float32")))
    assert x.dtype == jax.eval_shape(m.retract, x, x).dtype == case.dtype("float32")
    assert jax.eval_shape(m.norm, x, x).dtype == np.float32


@each("name", list(EVERY), MANIFOLDS)
@pytest.mark.parametrize("operation", ["exp", "log", "dist", "parallel_transport"])
def test_only_the_listed_operations_are_missing_and_they_say_so(name, operation):
    case = EVERY[name]
    x = jax.ShapeDtypeStruct(case.shape, case.dtype("float32"))
    call = getattr(case.manifold, operation), *[x] * (3 if operation == "parallel_transport" else 2)
    if operation in LACKS.get(name, ()):
        with pytest.raises(NotImplementedError, match=f"({OWNERS}).* has no {operation}"):
            jax.eval_shape(*call)
    else:
        like = jax.eval_shape(case.manifold.residual, x) if operation == "dist" else x
        assert jax.eval_shape(*call).shape == like.shape


@each("case", having("log"), ("grassmann", "rotations", "affine"))
def test_gradients_are_right_at_the_origin_where_eigenvalues_repeat(case):
    m = case.manifold
    x = m.origin(case.shape, case.dtype("float32"))
    u = m.project_tangent(x, normal(case.shape, 0, x.dtype)) / 20

    @jax.jit
    def gradients(y):
        """Of the squared distance, and of a round trip's inner product with u."""
        trip = jax.grad(lambda v: m.inner(x, m.log(x, m.exp(x, v)), u).sum())(0 * u)
        dist = jax.grad(lambda x: m.squared_dist(x, y).sum())(x)
        return m.gradient(x, jnp.conj(dist)), m.gradient(x, jnp.conj(trip))

    np.testing.assert_allclose(gradients(x), [0 * u, u], atol=2e-6)
    np.testing.assert_allclose(gradients(m.exp(x, u))[0], -2 * u, atol=5e-6)


@each("case", MANIFOLDS, ("sphere", "ball", "lorentz", "stiefel"))
def test_gradients_are_finite_for_zero_and_huge_steps_and_at_far_points(case):
    m, x = case.manifold, case.point()
    u = case.tangent(x)
    u = u / jnp.expand_dims(m.norm(x, u), m._axes(x.shape))
    gradient = jax.jit(jax.grad(lambda x, u: m._take_step(x, u).real.sum(), (0, 1)))
    origin, far = m.origin(x.shape, x.dtype), steps(m)[-1](x, 8 * u)
    for point, step in ((origin, 0 * u), (x, 1e6 * u), (x, 1e30 * u), (far, 0 * u)):
        assert np.isfinite(gradient(point, step)).all()


@each("case", MANIFOLDS, ("sphere", "lorentz", "stiefel", "simplex"))
def test_the_residual_after_100_000_float32_steps_is_that_after_100(case):
    m, x = case.manifold, case.point()
    kicks = jnp.asarray(normal((101, *case.shape), 0, x.dtype)) / 100

    def step(i, y):  # The pull to x keeps the point from wandering off to infinity.
        return m._take_step(y, kicks[i % 101] + (x - y) / 10)

    walk = jax.jit(lambda y, n: jax.lax.fori_loop(0, n, step, y))
    early, late = (np.max(m.residual(walk(x, n))) for n in (100, 100_000))
    assert late <= early + 3 * np.finfo("float32").eps


@pytest.mark.parametrize(
    "m",
    [
        *(rgeo.SPD(), rgeo.SpecialOrthogonal(), rgeo.Birkhoff(), rgeo.SiegelDisk()),
        *(rgeo.Correlation(), rgeo.Symmetric(), rgeo.Skew(), rgeo.SpecialLinear()),
    ],
)
def test_a_leaf_that_should_be_square_is_named(m):
    with pytest.raises(ValueError, match=r"'w'.*square.*\(2, 3\)"):
        rgeo.check({"w": jnp.ones((2, 3), dtype_for(m))}, m)


def test_arguments_with_different_point_shapes_are_refused():
    with pytest.raises(ValueError, match=r"one point shape.*\(3,\), \(1,\)"):
        rgeo.Sphere().retract(np.ones(3), np.ones(1))


def test_a_batch_of_parameters_needs_vmap():
    balls = rgeo.PoincareBall(c=jnp.array([1.0, 0.25]))
    distances = jax.vmap(lambda ball: ball.dist((0, 0), (0.5, 0)))(balls)
    np.testing.assert_allclose(distances, [2 * np.arctanh(0.5), 4 * np.arctanh(0.25)], rtol=1e-6)
    with pytest.raises(ValueError, match="vmap"):
        balls.dist((0, 0), (0.5, 0))


class Hyperplane(rgeo.Manifold):
    """Vectors whose entries sum to 1."""

    def project(self, x):
        return x + (1 - x.sum(-1, keepdims=True)) / x.shape[-1]

    def project_tangent(self, x, u):
        return u - u.mean(-1, keepdims=True)


def test_two_methods_make_a_manifold_that_optimisers_can_use():
    rgeo.testing.check_manifold(Hyperplane(), (4,))
    x, tx = jnp.array([1.0, 0.0]), rgeo.sgd(1.0, Hyperplane(), momentum=0.5)
    updates, _ = tx.update(jnp.array([1.0, 0.0]), tx.init(x), x)
    np.testing.assert_allclose(rgeo.apply_updates(x, updates, Hyperplane()), [0.5, 0.5])


def test_a_metric_without_its_gradient_is_refused():
    class Weighted(Hyperplane):
        def inner(self, x, u, v):
            return 2 * (u * v).sum(-1)

    with pytest.raises(NotImplementedError, match="Weighted has no gradient"):
        Weighted().gradient((1, 0), (1, 0))


def test_a_subclass_may_register_itself():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Own(Hyperplane):
        weight: float = 2.0

    assert jax.tree.leaves(Own()) == [2.0]


def test_an_array_that_is_not_listed_as_a_leaf_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Tilted(Hyperplane):
        normal: jax.Array

    with pytest.raises(ValueError, match="leaf_fields"):
        Tilted(jnp.ones(2)).project((1, 0))


@each("case", having("dist"), ("sphere", "lorentz", "grassmann", "rotations", "simplex"))
def test_the_distance_of_any_array_is_that_of_its_nearest_point_or_not_finite(case):
    m, x = case.manifold, np.array(case.point())
    y, noise = m.retract(x, case.tangent(x) / 4), normal(x.shape, 3, x.dtype)
    mirrored = np.concatenate([-x[..., :1], x[..., 1:]], -1)
    dist = jax.jit(m.dist)
    for array in (2 * x, 0 * x, mirrored, x + noise / 3, x + noise / 300):
        found, expected = dist(array, y), dist(m.project(array), y)
        np.testing.assert_allclose(np.where(np.isfinite(found), found, expected), expected, 2e-3)
    assert np.isfinite(found).all()  # So a loss may measure parameters whose updates are added.
