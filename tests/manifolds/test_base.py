"""The rules that hold for every manifold."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rgeo
from tests.cases import MANIFOLDS, VARIANTS, each, normal, same_bits

EVERY = MANIFOLDS | VARIANTS


@each("case", EVERY)
def test_passes_check_manifold(case, dtype):
    rgeo.testing.check_manifold(case.manifold, case.shape, dtype)


@each("case", EVERY)
def test_is_an_immutable_value_that_pickles(case):
    copy = pickle.loads(pickle.dumps(case.manifold))
    assert copy == case.manifold
    assert hash(copy) == hash(case.manifold)
    assert repr(copy).startswith(type(copy).__name__ + "(")
    assert [other.manifold == copy for other in EVERY.values()].count(False) >= len(EVERY) - 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(copy, dataclasses.fields(copy)[0].name, 1)


@each("case", EVERY)
def test_unflattening_skips_the_constructors_checks(case):
    leaves, structure = jax.tree.flatten(case.manifold)
    assert jax.tree.leaves(structure.unflatten([-1.0] * len(leaves))) == [-1.0] * len(leaves)


@each("case", MANIFOLDS)
def test_a_zero_step_keeps_every_bit_even_slightly_off_the_manifold(case):
    x = np.array(case.point()) * np.float32(1 + 1e-5)
    x.flat[0] = -0.0
    for step in (case.manifold.retract, case.manifold.exp, case.manifold.apply_update):
        assert same_bits(step(x, np.zeros_like(x)), x)


@each("case", EVERY)
def test_steps_of_any_finite_size_land_on_the_manifold(case, dtype):
    m, x = case.manifold, case.point(dtype=dtype)
    u = np.asarray(case.tangent(x))
    eps, largest = np.finfo(dtype).eps, np.finfo(dtype).max
    for size in (1e-30, 1e-3, 1, 30, 1e4, 1e9, 1e20, largest / 8):
        for step in (m.retract, m.exp):
            y = step(x, u / np.abs(u).max() * dtype.type(size))
            assert np.max(m.residual(y)) <= 8 * eps, (size, step.__name__)


@each("case", MANIFOLDS)
def test_a_step_from_slightly_off_lands_on_the_manifold(case):
    m, x = case.manifold, case.point()
    y = m.retract(x + 1e-3 * normal(case.shape), 1e-4 * case.tangent(x))
    assert np.max(m.residual(y)) < 1e-6


@each("case", MANIFOLDS)
def test_project_takes_zero_tiny_and_huge_arrays(case):
    for size in (0, 1e-30, 1e30):
        y = case.manifold.project(normal(case.shape) * np.float32(size))
        assert np.max(case.manifold.residual(y)) < 1e-6, size


@each("case", MANIFOLDS)
def test_nan_is_never_hidden(case):
    m, x = case.manifold, case.point()
    for bad in (np.nan, np.inf):
        assert np.all(m.residual(np.full(case.shape, bad, "float32")) == np.inf)
    assert np.all(m.residual(m.apply_update(x, x * np.nan)) == np.inf)


@each("case", MANIFOLDS)
def test_one_point_broadcasts_against_a_batch(case):
    m, x, u = case.manifold, case.point()[0], normal(case.shape) / 8
    stacked = np.broadcast_to(x, case.shape)
    for method in (m.project_tangent, m.gradient, m.apply_update):
        np.testing.assert_allclose(method(x, u), method(stacked, u), atol=1e-6, strict=True)


@each("case", MANIFOLDS)
@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32_and_kept(case, half):
    m, x = case.manifold, case.point(dtype=half)
    u = (normal(case.shape) / 8).astype(half)
    y = m.apply_update(x, u)
    assert x.dtype == y.dtype == half
    wide = m.apply_update(np.float32(x), np.float32(u))
    np.testing.assert_allclose(np.float32(y), wide, rtol=float(jnp.finfo(half).eps), atol=1e-6)
    rgeo.check(m.apply_update(x, 1000 * u), m)


@each("case", MANIFOLDS)
def test_float32_stays_float32_under_x64(case, x64):
    m = jax.tree.map(np.float64, case.manifold)
    x = m.random(jax.random.key(0), case.shape, "float32")
    assert x.dtype == m.retract(x, x / 8).dtype == m.norm(x, x).dtype == np.float32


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
