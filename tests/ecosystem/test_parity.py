"""Changing `optax.adam(...)` to `rgeo.adam(...)` loses no argument, and no tool for the state."""

import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import rgeo
from tests.cases import EVERY_OPTIMIZER, descend, each, normal, same_bits

NAMESAKES = {
    name: found
    for name in rgeo.__all__
    for module in (optax.contrib, optax)
    if callable(found := getattr(module, name, None)) and name.islower()
}
_SOLVER = "It is the solver's method, whose line search sets each step along the retraction."
EXCEPTIONS = {
    ("trace", "decay"): "It comes first here too, and is named as in `sgd`.",
    ("sgd", "momentum"): "The default is 0, which means the same; `None` is accepted.",
    ("adadelta", "learning_rate"): "It precedes `manifolds`, and optax's `None` would go uphill.",
    ("muon", "ns_steps"): "`None` stands for 5, which `inject_hyperparams` would trace.",
    ("dog", "init_step"): "`None` leaves it to `initial_distance`: a point's norm is no length.",
    ("dog", "eps"): "The default is 0, so that scaling the objective changes nothing.",
    ("lbfgs", "learning_rate"): _SOLVER,
    ("lbfgs", "linesearch"): _SOLVER,
    ("lbfgs", "scale_init_precond"): "It always scales, which is optax's default.",
}
AXES = optax.contrib.MuonDimensionNumbers
MUON = {
    "ns_coeffs": (3.0, -3.2, 1.2),
    "ns_steps": 3,
    "eps": 1e-3,
    "weight_decay": 0.3,
    "adaptive": True,
    "preconditioning": "aol",
    "adam_b1": 0.5,
    "adam_b2": 0.7,
    "adam_eps_root": 1e-2,
    "adam_weight_decay": 0.2,
    "adam_learning_rate": 0.03,
    "consistent_rms": 0.2,
    "mu_dtype": jnp.bfloat16,
}
FADING = optax.linear_schedule(0.5, 0.1, 4)
OPTIONS = {
    "adam": ("adam", {"eps_root": 0.1, "nesterov": True, "mu_dtype": jnp.bfloat16}),
    "nadam": ("nadam", {"nesterov": False, "mu_dtype": "float16"}),
    "adamw": ("adamw", {"weight_decay": FADING, "mu_dtype": jnp.bfloat16}),
    "sgd": ("sgd", {"momentum": 0.9, "accumulator_dtype": jnp.bfloat16}),
    "plain-sgd": ("sgd", {"momentum": None}),
    "adadelta": ("adadelta", {"weight_decay": FADING, "eps": 0.1}),
    "muon": ("muon", MUON),
    "muon-axes": ("muon", {"muon_weight_dimension_numbers": {"w": AXES(1, 0), "b": None}}),
    "muon-mask": ("muon", {"weight_decay": 0.5, "weight_decay_mask": {"w": False, "b": True}}),
    "dog": ("dog", {"init_step": ("heuristic", 0.1), "eps": 3.0, "weight_decay": 0.5}),
    "dog-rate": ("dog", {"init_step": ("learning_rate", 0.1), "eps": 0.0}),
}
MANIFOLDS = {"rows": rgeo.Sphere(), "frame": rgeo.Stiefel()}
PARAMS = {"rows": np.eye(2, 3, dtype="f"), "frame": np.eye(3, 2, dtype="f"), "b": np.ones(2, "f")}
ADAM = rgeo.adam(0.1, MANIFOLDS)
WITH_STATE = {name: make(0.1, MANIFOLDS) for name, make in EVERY_OPTIMIZER.items()} | {
    "stabilize": rgeo.stabilize(ADAM, MANIFOLDS),
    "rowwise": rgeo.sparse.rowwise(ADAM),
    "exponential-average": rgeo.exponential_average(0.9, MANIFOLDS),
    "window-average": rgeo.window_average(0.5, MANIFOLDS),
}


def test_every_argument_of_a_namesake_is_here_with_its_default_or_has_a_reason():
    differing = set()
    for name, namesake in NAMESAKES.items():
        ours = inspect.signature(getattr(rgeo, name)).parameters
        for argument, theirs in inspect.signature(namesake).parameters.items():
            if argument not in ours or ours[argument].default != theirs.default:
                differing.add((name, argument))
    assert {"adam", "nadam", "muon", "scale_by_rms"} < NAMESAKES.keys()
    assert differing == EXCEPTIONS.keys()


@each("case", OPTIONS)
def test_euclidean_iterates_equal_optaxs_with_its_options(case):
    (name, options), params = case, {"w": normal((2, 3)), "b": normal(3)}
    ours = getattr(rgeo, name)(learning_rate=0.1, manifolds={}, **options)
    found, expected = (
        descend(tx, {}, params, lambda p, i: jax.tree.map(lambda x: jnp.sin(x + i), p), 6)
        for tx in (ours, NAMESAKES[name](0.1, **options))
    )
    chex.assert_trees_all_close(found, expected, rtol=1e-7, atol=3e-6)


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda **dtype: rgeo.adam(0.1, MANIFOLDS, **dtype), "mu_dtype"),
        (lambda **dtype: rgeo.sgd(0.1, MANIFOLDS, momentum=0.9, **dtype), "accumulator_dtype"),
    ],
)
def test_a_narrow_buffer_on_a_manifold_costs_only_its_rounding(make, field):
    narrow, grads = make(**{field: jnp.bfloat16}), jax.tree.map(lambda x: normal(x.shape), PARAMS)
    state = jax.eval_shape(lambda: narrow.update(grads, narrow.init(PARAMS), PARAMS)[1])
    assert {buffer.dtype.name for buffer in jax.tree.leaves(state[2][1])} == {"bfloat16"}
    found, expected = (
        descend(tx, MANIFOLDS, PARAMS, lambda p, i: grads, 4)["frame"] for tx in (narrow, make())
    )
    np.testing.assert_allclose(found, expected, atol=4e-3)
    with pytest.raises(ValueError, match=field):
        make(**{field: jnp.int8})


def test_muons_options_pass_over_frames_and_reach_the_other_leaves():
    grads, mask = jax.tree.map(lambda x: normal(x.shape), PARAMS), dict.fromkeys(PARAMS, True)
    axes = {"rows": AXES(1, 0), "frame": AXES(), "b": None}
    options = {"weight_decay": 0.5, "weight_decay_mask": mask, "adam_learning_rate": 0.7}
    options |= {"muon_weight_dimension_numbers": axes}
    frames = {"frame": rgeo.Stiefel()}
    found, stock, plain = (
        jax.jit(lambda tx=tx: tx.update(grads, tx.init(PARAMS), PARAMS)[0])()
        for tx in (
            rgeo.muon(0.1, frames, **options),
            optax.contrib.muon(0.1, **options),
            rgeo.muon(0.1, frames),
        )
    )
    for name, expected in (stock | {"frame": plain["frame"]}).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (rgeo.muon, {"matrix_axes": (0, 1), "muon_weight_dimension_numbers": AXES()}),
        (rgeo.muon, {"ns_steps": 2.5}),
        (rgeo.muon, {"adam_b2": 1}),
        (rgeo.dog, {"init_step": 0.1}),
        (rgeo.dog, {"init_step": ("rate", 0.1)}),
        (rgeo.dog, {"init_step": ("distance", 0)}),
    ],
)
def test_a_bad_option_is_named(make, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make(learning_rate=0.1, manifolds={}, **options)


def test_a_complex_leaf_keeps_its_imaginary_part_under_a_real_buffer_dtype():
    state = rgeo.adam(0.1, {}, mu_dtype=jnp.bfloat16).init(jnp.ones(2, "complex64"))
    assert optax.tree.get(state, "mu").dtype == "complex64"


@each("tx", WITH_STATE)
def test_optaxs_tools_walk_the_state(tx):
    state, tools = jax.eval_shape(tx.init, PARAMS), optax.tree_utils
    assert tools.tree_map_params(tx, lambda buffer: buffer, state) == state
    specs = tools.tree_map_params(
        tx,
        lambda buffer, spec: spec if hasattr(buffer, "shape") else buffer,
        state,
        dict.fromkeys(PARAMS, PartitionSpec("data")),
        transform_non_params=lambda _: PartitionSpec(),
        is_leaf=lambda node: node is None or isinstance(node, optax.MaskedNode),
    )
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(specs), strict=True)
    assert all(spec for buffer, spec in pairs if buffer.ndim == 2)
    for path, value in tools.tree_get_all_with_path(state, "count"):
        only = lambda other, _, path=path: other == path  # noqa: E731
        assert tools.tree_get(state, "count", filtering=only) == value
        assert tools.tree_set(state, only, count=value) == state


def test_one_number_sets_every_leafs_step_count():
    tx = rgeo.adamw(0.1, MANIFOLDS)
    update, state = jax.jit(tx.update), tx.init(PARAMS)
    later = optax.tree.set(update(PARAMS, state, PARAMS)[1], count=jnp.int32(0))
    reset = optax.tree.set(later, mu=state[1].mu, nu=state[1].nu)
    assert same_bits(update(PARAMS, reset, PARAMS), update(PARAMS, state, PARAMS))


def test_rowwise_says_that_it_needs_a_count_for_each_row():
    tx, indices = rgeo.sparse.rowwise(ADAM), {"rows": np.arange(2)}
    state = optax.tree.set(jax.eval_shape(tx.init, PARAMS), count=jnp.int32(0))
    with pytest.raises(ValueError, match="'rows' has 2 rows"):
        jax.eval_shape(lambda state: tx.update(PARAMS, state, PARAMS, indices=indices), state)
