import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import MANIFOLDS, OPTIMIZERS, descend, each, normal, same_bits, stepper

SPHERE, FLAT = rgeo.Sphere(), rgeo.Euclidean()
SCHEDULE = optax.linear_schedule(0.1, 0.01, 50)
MIXED = {name: case.manifold for name, case in MANIFOLDS.items()}


def mixed(seed=0, dtype="float32"):
    params = {name: case.point(seed, dtype) for name, case in MANIFOLDS.items()}
    return params, jax.tree.map(lambda x: normal(x.shape, seed).astype(dtype), params)


@pytest.mark.parametrize(
    ("tx", "grad", "expected"),
    [
        (rgeo.sgd(0.1, FLAT, momentum=0.9), None, [0.9, 0.72, 0.486]),
        (rgeo.sgd(0.1, FLAT, momentum=0.9, nesterov=True), None, [0.81, 0.5751, 0.327321]),
        (rgeo.sgd(0.1, FLAT, momentum=0.9, dampening=0.5), None, [0.9, 0.765, 0.60525]),
        (rgeo.adam(0.1, FLAT, eps=0), 3.0, [0.9, 0.8, 0.7]),
        (rgeo.adam(0.1, FLAT, eps=0, amsgrad=True), 3.0, [0.9, 0.8, 0.7]),
    ],
)
def test_iterates_worked_by_hand(tx, grad, expected, x64):
    found = descend(tx, FLAT, jnp.float64(1), lambda x, i: grad or x, 3)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (rgeo.sgd(SCHEDULE, {}), optax.sgd(SCHEDULE)),
        (rgeo.sgd(0.1, {}, momentum=0.9), optax.sgd(0.1, 0.9)),
        (rgeo.sgd(0.1, {}, momentum=0.9, nesterov=True), optax.sgd(0.1, 0.9, True)),
        (rgeo.adam(SCHEDULE, {}, b1=0.8, b2=0.9, eps=1e-3), optax.adam(SCHEDULE, 0.8, 0.9, 1e-3)),
        (rgeo.adam(0.1, {}, amsgrad=True), optax.amsgrad(0.1)),
        (
            rgeo.adam(0.1, {}, weight_decay=0.3),
            optax.chain(optax.add_decayed_weights(0.3), optax.adam(0.1)),
        ),
    ],
)
def test_euclidean_iterates_equal_optax(ours, theirs, x64):
    params = {"real": normal((2, 3), 0, "float64"), "complex": normal(3, 1, "complex128")}

    def grad(params, i):
        return jax.tree.map(lambda x: jnp.sin(x + i) / 2 + x, params)

    found, expected = (descend(tx, {}, params, grad, 100) for tx in (ours, theirs))
    for name in params:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-10)


@each("case", MANIFOLDS)
def test_adam_matches_a_loop_that_transports_eagerly_under_a_later_scale(case, x64):
    m, x, target = case.manifold, case.point(dtype="float64"), normal(case.shape)
    tx = optax.chain(rgeo.adam(0.05, m), optax.scale(3.0))
    found = descend(tx, m, x, lambda x, i: x - target, 6)
    mu, nu = 0 * x, 0
    for t in range(1, 7):
        g = m.gradient(x, x - target)
        mu, nu = 0.9 * mu + 0.1 * g, 0.999 * nu + 0.001 * m.inner(x, g, g)
        root = np.expand_dims(np.sqrt(nu / (1 - 0.999**t)), m.point_axes)
        y = m.retract(x, -0.15 * mu / (1 - 0.9**t) / (root + 1e-8))
        x, mu = y, m.transport(x, y, mu)
        np.testing.assert_allclose(found[t - 1], x, atol=1e-12)


def test_the_first_step_with_momentum_is_the_step_without():
    params, grads = mixed()
    plain, heavy = rgeo.sgd(0.1, MIXED), rgeo.sgd(0.1, MIXED, momentum=0.9, dampening=0.5)
    found, expected = (
        jax.jit(tx.update)(grads, tx.init(params), params)[0] for tx in (heavy, plain)
    )
    for name in params:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-8)


@each("optimizer", OPTIMIZERS)
def test_converges_on_every_manifold(optimizer):
    start, noise = mixed()
    target = rgeo.apply_updates(start, jax.tree.map(lambda g: g / 8, noise), MIXED)
    tx = optimizer(optax.linear_schedule(0.1, 0.0, 400, 600), MIXED)
    found = descend(tx, MIXED, start, lambda p, i: jax.tree.map(jnp.subtract, p, target), 1000)
    for name in start:
        np.testing.assert_allclose(found[name][-1], target[name], atol=1e-4, err_msg=name)


@each("optimizer", OPTIMIZERS)
def test_a_donated_step_traces_once_and_resumes_from_a_pickle_bit_for_bit(optimizer):
    (params, grads), tx, traces = mixed(), optimizer(SCHEDULE, MIXED), []

    def counted(*args):
        traces.append(1)
        return stepper(tx, MIXED)(*args)

    step = jax.jit(counted, donate_argnums=(0, 1))
    carry = step(params, tx.init(params), grads)
    saved = pickle.dumps(carry)
    assert same_bits(
        step(*step(*carry, grads), grads), step(*step(*pickle.loads(saved), grads), grads)
    )
    assert len(traces) == 1


@each("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_no_dtype_changes_even_with_a_float64_rate(optimizer, kind, x64):
    params = {name: jax.ShapeDtypeStruct(case.shape, kind) for name, case in MANIFOLDS.items()}
    tx = optimizer(np.float64(0.1), MIXED)
    state = jax.eval_shape(tx.init, params)
    assert jax.eval_shape(tx.update, params, state, params) == (params, state)
    assert jax.eval_shape(stepper(tx, MIXED), params, state, params) == (params, state)


def test_a_zero_gradient_leaves_float16_leaves_unchanged():
    (params, grads), tx = mixed(dtype="float16"), rgeo.adam(0.1, MIXED)
    zeros = jax.tree.map(np.zeros_like, grads)
    assert same_bits(jax.jit(stepper(tx, MIXED))(params, tx.init(params), zeros)[0], params)


def test_adam_keeps_one_copy_and_one_number_a_point():
    state = rgeo.adam(0.1, SPHERE).init(SPHERE.origin((10, 4)))
    assert sorted(leaf.shape for leaf in jax.tree.leaves(state)) == [(), (10,), (10, 4)]


def test_adam_is_the_chain_of_its_public_links():
    x, grad = SPHERE.origin((2, 4)), normal((2, 4))
    chain = optax.chain(
        rgeo.riemannian_gradient(SPHERE), rgeo.scale_by_adam(SPHERE), optax.scale(-0.1)
    )
    assert same_bits(
        *(descend(tx, SPHERE, x, lambda x, i: grad, 3) for tx in (chain, rgeo.adam(0.1, SPHERE)))
    )


@each("optimizer", OPTIMIZERS)
def test_rates_may_be_vmapped_or_injected(optimizer):
    x, grad, rates = SPHERE.origin((4,)), normal(4), jnp.array([0.1, 0.3])

    def run(tx):
        return descend(tx, SPHERE, x, lambda x, i: grad, 3)

    together = jax.vmap(lambda rate: run(optimizer(rate, SPHERE)))(rates)
    injected = run(optax.inject_hyperparams(optimizer)(0.3, SPHERE))
    np.testing.assert_allclose(together[1], run(optimizer(0.3, SPHERE)), atol=1e-6)
    np.testing.assert_allclose(together[1], injected, atol=1e-5)


def test_groups_through_partition_and_masked_equal_separate_runs():
    manifolds = {"net/*/w": SPHERE, "embed": rgeo.PoincareBall()}
    params = {"net": [{"w": SPHERE.origin((4,))}], "embed": jnp.zeros(2)}
    adam, sgd = rgeo.adam(0.1, manifolds), rgeo.sgd(0.2, manifolds, momentum=0.5)

    def run(tx):
        return descend(tx, manifolds, params, lambda p, i: jax.tree.map(jnp.cos, p), 3)

    expected = {"net": run(adam)["net"], "embed": run(sgd)["embed"]}
    partition = optax.partition({"a": adam, "s": sgd}, {"net": "a", "embed": "s"})
    masked = optax.chain(
        optax.masked(adam, {"net": True, "embed": False}),
        optax.masked(sgd, {"net": False, "embed": True}),
    )
    for tx in (partition, masked):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), run(tx), expected)


@pytest.mark.parametrize(
    ("optimizer", "arguments", "message"),
    [
        (rgeo.sgd, {"learning_rate": -0.1}, "learning_rate.*-0.1"),
        (rgeo.adam, {"learning_rate": float("nan")}, "learning_rate"),
        (rgeo.adam, {"learning_rate": SPHERE}, "learning_rate"),
        (rgeo.sgd, {"momentum": -0.1}, "momentum"),
        (rgeo.sgd, {"dampening": 1.5}, "dampening"),
        (rgeo.sgd, {"weight_decay": jnp.array(-1.0)}, "weight_decay"),
        (rgeo.sgd, {"nesterov": True}, "momentum.*nesterov"),
        (rgeo.sgd, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}, "dampening.*nesterov"),
        (rgeo.adam, {"b1": 1.0}, r"b1.*\[0, 1\)"),
        (rgeo.adam, {"b2": -0.1}, "b2"),
        (rgeo.adam, {"eps": -1e-8}, "eps"),
        (rgeo.adam, {"weight_decay": -1}, "weight_decay"),
    ],
)
def test_hyperparameters_out_of_range_are_refused(optimizer, arguments, message):
    with pytest.raises(ValueError, match=message):
        optimizer(**{"learning_rate": 0.1, "manifolds": SPHERE} | arguments)


@each("optimizer", OPTIMIZERS)
def test_a_start_off_the_manifold_is_refused_unless_it_is_traced(optimizer):
    tx, params = optimizer(0.1, {"w": SPHERE}), {"w": jnp.ones(3)}
    with pytest.raises(ValueError, match=r"'w'.*rgeo\.project"):
        tx.init(params)
    assert isinstance(jax.jit(tx.init)(params), tuple)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="pins how XLA compiles for a CPU")
@pytest.mark.parametrize("manifold", [SPHERE, rgeo.PoincareBall()], ids=["sphere", "ball"])
def test_a_donated_row_step_makes_no_copy_of_the_table(manifold):
    x, tx = jax.ShapeDtypeStruct((10_000, 64), "float32"), rgeo.adam(0.1, manifold)
    step = jax.jit(stepper(tx, manifold), donate_argnums=(0, 1))
    compiled = step.lower(x, jax.eval_shape(tx.init, x), x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.size * 4 / 2
