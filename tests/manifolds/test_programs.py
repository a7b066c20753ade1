"""Pins the speed of geometry in a loss by the structure of its programs."""

import jax
import jax.numpy as jnp
import pytest

import rgeo
from rgeo.manifolds._core.operations import GYROSPACE_OPERATIONS, OPERATIONS
from tests.cases import on_a_cpu

MODELS = {"sphere": rgeo.Sphere(), "ball": rgeo.PoincareBall(), "lorentz": rgeo.Lorentz()}
# The most equations in the value and gradient, and the most temporaries, in copies of an argument.
BUDGETS = {
    "sphere": {"dist": (200, 1), "exp": (200, 1)},
    "ball": {"dist": (140, 1), "log": (250, 2), "exp_origin": (140, 1), "mobius_add": (200, 2)},
    "lorentz": {"dist": (380, 1), "exp_origin": (200, 2), "log_origin": (100, 1)},
}
if jax.__version_info__ >= (0, 11):
    # The same kernels, but two of their arrays no longer share a buffer with the results.
    BUDGETS["ball"]["log"] = (250, 3.5)


def equations(jaxpr):
    inner = (getattr(value, "jaxpr", value) for eq in jaxpr.eqns for value in eq.params.values())
    return len(jaxpr.eqns) + sum(equations(part) for part in inner if hasattr(part, "eqns"))


@on_a_cpu
@pytest.mark.parametrize(("model", "name"), [(m, name) for m in BUDGETS for name in BUDGETS[m]])
def test_a_value_and_gradient_is_a_short_program_with_few_temporaries(model, name):
    x, method = jax.ShapeDtypeStruct((20_000, 33), "float32"), getattr(MODELS[model], name)
    args = [x] * len((OPERATIONS | GYROSPACE_OPERATIONS)[name].arguments)
    loss = jax.value_and_grad(lambda args, weights: jnp.sum(weights * method(*args)))
    traced = jax.jit(loss).trace(args, jax.eval_shape(method, *args))
    most, copies = BUDGETS[model][name]
    assert equations(traced.jaxpr.jaxpr) <= most
    assert traced.lower().compile().memory_analysis().temp_size_in_bytes <= copies * x.size * 4
