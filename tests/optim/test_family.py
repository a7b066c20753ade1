import pickle
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests import reference_optimizers
from tests.cases import (
    EVERY_OPTIMIZER,
    MANIFOLDS,
    OPTIMIZERS,
    REAL,
    ROWS_AND_MATRICES,
    descend,
    each,
    normal,
    on_a_cpu,
    same_bits,
    stepper,
)

SPHERE, FLAT = rgeo.Sphere(), rgeo.Euclidean()
DECAY = {"weight_decay": 0.3, "mask": {"real": True, "complex": False}, "nesterov": True}
CENTRED = {
    "centered": True,
    "momentum": 0.5,
    "nesterov": True,
    "bias_correction": True,
    "initial_scale": 0.1,
}
MIXED = {name: case.manifold for name, case in MANIFOLDS.items()}
# One of each way in which a manifold holds buffers, for tests of the optimisers' own plumbing.
KINDS = {
    name: MIXED[name]
    for name in ("euclidean", "sphere", "ball", "product", "exact-ball", "stiefel")
}


def schedule(step):
    """In float64 under x64, where optax's own schedules stay in float32."""
    return 0.1 / (1 + step.astype(float) / 10)


def mixed(names):
    params = {name: MANIFOLDS[name].point() for name in names}
    return params, jax.tree.map(lambda x: normal(x.shape, 0, x.dtype), params)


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
        (rgeo.sgd(schedule, {}), optax.sgd(schedule)),
        (rgeo.sgd(0.1, {}, momentum=0.9), optax.sgd(0.1, 0.9)),
        (rgeo.sgd(0.1, {}, momentum=0.9, nesterov=True), optax.sgd(0.1, 0.9, True)),
        (rgeo.adam(schedule, {}, b1=0.8, b2=0.9, eps=1e-3), optax.adam(schedule, 0.8, 0.9, 1e-3)),
        (rgeo.adam(0.1, {}, amsgrad=True), optax.amsgrad(0.1)),
        (rgeo.nadam(0.1, {}, eps_root=1e-3), optax.nadam(0.1, eps_root=1e-3)),
        (rgeo.adamw(0.1, {}), optax.adamw(0.1)),
        (rgeo.adamw(schedule, {}, **DECAY), optax.adamw(schedule, **DECAY)),
        (rgeo.adamax(0.1, {}), optax.adamax(0.1)),
        (rgeo.adagrad(0.1, {}), optax.adagrad(0.1)),
        (rgeo.decayed_adagrad(0.1, {}), optax.rmsprop(0.1, 0.95, 1e-6, eps_in_sqrt=False)),
        (rgeo.lift(optax.lamb(0.1, weight_decay=0.1), {}), optax.lamb(0.1, weight_decay=0.1)),
        (rgeo.dog({}), optax.contrib.dog(init_step=("distance", 1e-3), eps=0)),
        (rgeo.muon(0.01, {}), optax.contrib.muon(0.01)),
        (rgeo.landing(0.1, {}, momentum=0.9), optax.sgd(0.1, 0.9)),
        (rgeo.rmsprop(0.1, {}), optax.rmsprop(0.1)),
        (rgeo.rmsprop(schedule, {}, **CENTRED), optax.rmsprop(schedule, **CENTRED)),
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


def test_adadelta_equals_optax_on_real_leaves(x64):
    pair = rgeo.adadelta(1.0, {}, weight_decay=0.1), optax.adadelta(1.0, weight_decay=0.1)
    found, expected = (
        descend(tx, {}, jnp.ones(3), lambda x, i: jnp.sin(x + i), 100) for tx in pair
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "muon"])
@each("geometry", {name: name for name in ("sphere", "lorentz", "affine")}, ["sphere"])
def test_curved_iterates_match_a_loop_that_transports_eagerly(name, geometry, x64):
    case = MANIFOLDS[geometry]
    m, x, target = case.manifold, case.point(dtype="float64"), normal(case.shape)
    found = descend(OPTIMIZERS[name](0.02, m), m, x, lambda x, i: x - target, 6)
    expected = reference_optimizers.run(name, m, x, lambda x: x - target, 0.02, 6)
    np.testing.assert_allclose(found, expected, atol=1e-11)


def test_a_later_scale_does_not_upset_the_transport(x64):
    m, x, target = rgeo.Exact(SPHERE), SPHERE.origin((4,)), normal(4)
    found = descend(
        optax.chain(rgeo.adam(0.05, m), optax.scale(3.0)), m, x, lambda x, i: x - target, 6
    )
    np.testing.assert_allclose(
        found, reference_optimizers.run("adam", m, x, lambda x: x - target, 0.15, 6), atol=1e-12
    )


@each("optimizer", OPTIMIZERS, ["adamw"])
def test_exact_iterates_are_the_same_in_the_ball_and_on_the_hyperboloid(optimizer, x64):
    def run(model):
        x, targets = (
            model.from_model(normal((3, 2), seed, "float64") / 3, "ball") for seed in (0, 1)
        )
        m, grad = (
            rgeo.Exact(model),
            jax.grad(lambda x: model.squared_dist(x[:, None], targets).sum()),
        )
        return model.to_model(descend(optimizer(0.02, m), m, x, lambda x, i: grad(x), 20), "ball")

    np.testing.assert_allclose(run(rgeo.PoincareBall(0.7)), run(rgeo.Lorentz(0.7)), atol=1e-11)


@each("case", MANIFOLDS, ("ball", "affine"))
def test_the_first_step_with_momentum_is_the_step_without(case):
    m, x, grad = case.manifold, case.point(), normal(case.shape, 0, case.dtype("float32"))
    pair = rgeo.sgd(0.1, m, momentum=0.9, dampening=0.5), rgeo.sgd(0.1, m)
    found, expected = jax.jit(lambda x: [tx.update(grad, tx.init(x), x)[0] for tx in pair])(x)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@each("case", MANIFOLDS, ["stiefel"])
def test_every_optimizer_converges(case):
    m, start = case.manifold, case.point()
    target = m.retract(start, case.tangent(start) / 20)
    rate = optax.exponential_decay(0.1, 50, 0.5, transition_begin=500)
    # Compiling takes most of the time, so the optimisers share one retraction.
    groups = optax.partition(
        {name: make(rate, m) for name, make in OPTIMIZERS.items()},
        {name: name for name in OPTIMIZERS},
    )

    def step(carry, _):
        x, state = carry
        # The straight way to the target, as a covector, so that every metric is well scaled.
        grads = jnp.conj(
            jax.grad(lambda u: m.inner(x, u, u).sum() / 2)(m.project_tangent(x, x - target[None]))
        )
        updates, state = groups.update(
            dict(zip(OPTIMIZERS, grads, strict=True)), state, dict(zip(OPTIMIZERS, x, strict=True))
        )
        return (
            rgeo.apply_updates(x, jnp.stack([updates[name] for name in OPTIMIZERS]), m),
            state,
        ), None

    carry = jnp.stack([start] * len(OPTIMIZERS)), groups.init(dict.fromkeys(OPTIMIZERS, start))
    for name, end in zip(OPTIMIZERS, jax.lax.scan(step, carry, length=1200)[0][0], strict=True):
        np.testing.assert_allclose(m.project_tangent(end, end - target), 0, atol=3e-4, err_msg=name)


@each("optimizer", EVERY_OPTIMIZER, ("adamw", "muon"))
def test_a_donated_step_traces_once_and_resumes_from_a_pickle_bit_for_bit(optimizer):
    (params, grads), tx = mixed(KINDS), optimizer(schedule, KINDS)
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(stepper(tx, KINDS), 1), donate_argnums=(0, 1))
    carry = step(params, tx.init(params), grads)
    saved = pickle.dumps(carry)
    assert same_bits(
        step(*step(*carry, grads), grads), step(*step(*pickle.loads(saved), grads), grads)
    )


@each("optimizer", OPTIMIZERS, ["adamw"])
@pytest.mark.parametrize(
    ("kind", "cases"), [(jnp.bfloat16, REAL), (jnp.float32, MANIFOLDS)], ids=["half", "single"]
)
def test_no_dtype_changes_on_any_manifold_even_with_a_float64_rate(optimizer, kind, cases, x64):
    params = {
        name: jax.ShapeDtypeStruct(case.shape, case.dtype(kind)) for name, case in cases.items()
    }
    manifolds = {name: case.manifold for name, case in cases.items()}
    tx = optimizer(np.float64(0.1), manifolds)
    state = jax.eval_shape(tx.init, params)
    assert jax.eval_shape(tx.update, params, state, params) == (params, state)
    assert jax.eval_shape(lambda p: rgeo.apply_updates(p, p, manifolds), params) == params


@each("case", REAL, ROWS_AND_MATRICES)
def test_a_zero_gradient_leaves_a_float16_leaf_unchanged(case):
    x, tx = case.point(dtype="float16"), rgeo.adam(0.1, case.manifold)
    step = jax.jit(lambda x: stepper(tx, case.manifold)(x, tx.init(x), 0 * x)[0])
    if case is REAL["generalized"]:
        # A known exception: B magnifies the rounding, so a point may first be rounded anew.
        start, x = x, step(step(x))
        np.testing.assert_allclose(np.float32(x), np.float32(start), atol=2**-11)
    assert same_bits(step(x), x)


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


@each("optimizer", EVERY_OPTIMIZER, ("adamw", "landing"))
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
        chex.assert_trees_all_close(run(tx), expected, rtol=1e-7, atol=1e-6)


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
        (rgeo.nadam, {"eps_root": -1}, "eps_root"),
        (rgeo.adamw, {"weight_decay": -1}, "weight_decay"),
        (rgeo.adamax, {"b2": 1}, "b2"),
        (rgeo.adagrad, {"initial_accumulator_value": -1}, "initial_accumulator_value"),
        (rgeo.decayed_adagrad, {"decay": 1}, "decay"),
        (rgeo.adadelta, {"rho": 1.5}, "rho"),
        (rgeo.dog, {"initial_distance": 0}, "initial_distance"),
        (rgeo.dog, {"curvature": 1.0}, "curvature"),
        (rgeo.muon, {"beta": 1}, "beta"),
        (rgeo.muon, {"learning_rate": -1}, "learning_rate"),
        (rgeo.muon, {"tolerance": -1}, "tolerance"),
        (rgeo.muon, {"max_steps": 0}, "max_steps"),
        (rgeo.landing, {"attraction": 0}, "attraction"),
        (rgeo.landing, {"max_defect": 1}, "max_defect"),
        (rgeo.rmsprop, {"momentum": -1}, "momentum"),
        (rgeo.rmsprop, {"nesterov": True}, "momentum.*nesterov"),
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


@on_a_cpu
@each("manifold", {"sphere": SPHERE, "ball": rgeo.PoincareBall(), "lorentz": rgeo.Lorentz()})
@pytest.mark.parametrize("name", ["adam", "momentum"])
def test_a_donated_row_step_makes_no_copy_of_the_table(manifold, name):
    x, tx = jax.ShapeDtypeStruct((10_000, 64), "float32"), OPTIMIZERS[name](0.1, manifold)
    step = jax.jit(stepper(tx, manifold), donate_argnums=(0, 1))
    compiled = step.lower(x, jax.eval_shape(tx.init, x), x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.size * 4 / 2
    assert not re.search(r"f32\[10000,64\]\S* copy\(", compiled.as_text())


def test_a_step_too_long_for_float16_still_lands():
    x, tx = jnp.array([1, 0], "float16"), rgeo.sgd(10.0, SPHERE)
    found = stepper(tx, SPHERE)(x, tx.init(x), jnp.array([0, 1e4], "float16"))[0]
    np.testing.assert_allclose(found, [0, -1], atol=1e-4)
