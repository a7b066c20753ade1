import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import descend, normal

AXES = {"rows": -1, "columns": -2, "whole": (-2, -1)}


@pytest.mark.parametrize("make", [optax.adam, optax.contrib.muon], ids=lambda f: f.__name__)
def test_norms_stay_as_they_start_and_the_optimum_is_found(make):
    start, pull = normal((4, 3)), normal((4, 3), 1)
    params, rate = dict.fromkeys([*AXES, "free"], start), optax.cosine_decay_schedule(0.1, 2000)
    grads = jax.tree.map(lambda _: -pull, params)
    path = descend(rgeo.fixed_norm(make(rate), AXES), {}, params, lambda p, i: grads, 2000)
    for name, axis in AXES.items():
        norm, size = (np.linalg.norm(a, axis=axis, keepdims=True) for a in (start, pull))
        np.testing.assert_allclose(
            np.linalg.norm(path[name], axis=axis, keepdims=True) / norm, 1, atol=4e-7
        )
        np.testing.assert_allclose(path[name][-1], pull / size * norm, atol=2e-3)
    alone = descend(make(rate), {}, start, lambda p, i: -pull, 2000)
    np.testing.assert_allclose(path["free"], alone, rtol=1e-4, atol=1e-4)


def test_at_one_norm_it_is_the_lifted_optimizer_on_a_sphere():
    m = rgeo.Sphere(axis=0, radius=3.0)
    x, grad = m.project(normal((4, 3))), lambda x, i: jnp.sin(x + i)
    found = descend(rgeo.fixed_norm(optax.adam(0.1), 0), {}, x, grad, 5)
    np.testing.assert_allclose(
        found, descend(rgeo.lift(optax.adam(0.1), m), m, x, grad, 5), atol=1e-5
    )


def test_a_zero_norm_and_another_models_state_are_refused():
    tx, params = rgeo.fixed_norm(optax.sgd(0.1), {"w": -1}), {"w": jnp.ones((2, 2))}
    with pytest.raises(ValueError, match=r"'w'.*norm of 0"):
        tx.init({"w": jnp.eye(3, 2)})
    with pytest.raises(ValueError, match="'w'"):
        tx.update(params, tx.init({"w": jnp.ones((3, 2))}), params)


def test_hyperball_is_its_formula_around_any_optimizer():
    params, rate = (
        dict.fromkeys([*AXES, "free"], normal((4, 3))),
        optax.linear_schedule(0.3, 0.1, 4),
    )
    inner = optax.adamw(0.01, weight_decay=0.5)

    def grad(params, i):
        return jax.tree.map(lambda x: jnp.sin(x + i), params)

    found = descend(rgeo.hyperball(inner, rate, AXES), {}, params, grad, 5)
    expected, state = dict(params), inner.init(params)
    for i in range(5):
        updates, state = inner.update(grad(expected, i), state, expected)
        expected["free"] = expected["free"] + updates["free"]
        for name, axis in AXES.items():
            norm = functools.partial(np.linalg.norm, axis=axis, keepdims=True)
            radius, u = norm(params[name]), updates[name]
            moved = expected[name] + rate(i) * radius * u / norm(u)
            expected[name] = radius * moved / norm(moved)
    for name in params:
        np.testing.assert_allclose(found[name][-1], expected[name], atol=2e-6)


def test_hyperball_leaves_a_weight_alone_without_an_update_or_a_rate():
    x, grad = normal((4, 3)), normal((4, 3), 1)
    for rate, g in ((0.1, 0 * grad), (0.0, grad)):
        tx = rgeo.hyperball(optax.sgd(1.0), rate, -1)
        np.testing.assert_array_equal(tx.update(g, tx.init(x), x)[0], 0)
