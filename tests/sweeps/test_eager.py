"""Without `jit`, only the first step compiles."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rgeo
from tests.cases import EVERY_OPTIMIZER, each, normal

BALL = rgeo.PoincareBall()
TREE = {"frame": rgeo.Stiefel(), "ball": BALL}
PARAMS = {"frame": jnp.eye(2), "ball": jnp.eye(2) / 2, "free": jnp.eye(2)}
ADAM = rgeo.adam(0.1, TREE)
STEPS = {name: (make(0.1, TREE), {}) for name, make in EVERY_OPTIMIZER.items()}
STEPS |= {
    "injected": (optax.inject_hyperparams(rgeo.muon)(0.1, TREE), {}),
    "stabilize": (rgeo.stabilize(ADAM, TREE, every=2), {}),
    "average": (optax.chain(ADAM, rgeo.exponential_average(0.9, TREE)), {}),
    "rowwise": (rgeo.sparse.rowwise(ADAM), {"indices": {"ball": np.array([1, 1])}}),
}
STEPS |= {make.__name__: (make(TREE), {}) for make in (rgeo.gd, rgeo.cg, rgeo.lbfgs)}


def compiles_after_the_first(step):
    count = []

    def listen(event, seconds, **_):
        count.append(event.endswith("jaxpr_to_mlir_module_duration"))

    step()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        step(), step()
        before = sum(count)
        jax.jit(lambda x: x + 1)(0)  # Shows that the listener hears.
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert sum(count) > before
    return before


@each("case", STEPS, ("injected", "stabilize", "rowwise", "lbfgs"))
def test_an_eager_optimizer_compiles_only_in_its_first_step(case):
    tx, extra = case
    carry = [PARAMS, tx.init(PARAMS)]

    def step():
        def loss(params):
            return sum(jnp.sum(jnp.sin(x + 1)) for x in params.values())

        search = {"value_fn": loss} if isinstance(carry[1], rgeo.solvers.LineSearchState) else {}
        updates, carry[1] = tx.update(
            jax.grad(loss)(carry[0]), carry[1], carry[0], **extra, **search
        )
        carry[0] = rgeo.apply_updates(carry[0], updates, TREE)

    assert compiles_after_the_first(step) == 0


@pytest.mark.parametrize(
    "f",
    [
        lambda x: rgeo.nearest(BALL, x, x, 2)[0],
        lambda x: BALL.midpoint(x),
        lambda x: rgeo.frechet_mean(rgeo.Euclidean(), x),
    ],
    ids=["nearest", "midpoint", "mean"],
)
def test_eager_statistics_and_their_gradients_compile_once(f):
    x = normal((3, 2)) / 4
    assert compiles_after_the_first(lambda: jax.grad(lambda x: f(x).sum())(x)) == 0


def test_eager_solver_steps_and_resumed_chains_compile_once():
    solver = rgeo.solvers.Solver(lambda x: jnp.sum(x**4), jnp.ones(2), {}, "gd")
    kernel = rgeo.mcmc.hmc(lambda x: -jnp.sum(x**2), {})
    states = [solver.init(), kernel.init(jnp.ones(2))]

    def step():
        states[:] = (
            solver.step(states[0]),
            rgeo.mcmc.sample(jax.random.key(0), kernel, states[1], 2).state,
        )

    assert compiles_after_the_first(step) == 0
