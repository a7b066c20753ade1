import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.util import run_inference_algorithm

from rgeo.mcmc import hmc, nuts, sample, sghmc, sgld
from tests.cases import SAMPLERS, each, same_bits

KEY, START = jax.random.key(0), np.float32([3, -3])
EVERY_KERNEL = pytest.mark.parametrize("make", [nuts, hmc, sgld, sghmc])


@each("make", SAMPLERS, ["nuts", "sgld"])
def test_blackjax_runs_it(make):
    kernel = make(lambda x: -x @ x / 2, {}, 0.15)
    last, (states, infos) = run_inference_algorithm(KEY, kernel, 4000, initial_position=START)
    assert last.count == 4000 and infos.acceptance_rate.mean() > 0.9
    np.testing.assert_allclose(states.position.std(), 1, atol=0.15)
    assert kernel.init(START, jax.random.PRNGKey(0)).logdensity == -9


@EVERY_KERNEL
@pytest.mark.parametrize("asked", [None, "bfloat16"])
def test_the_densitys_products_have_full_precision_unless_the_user_says_otherwise(make, asked):
    kernel = make(lambda x: -x @ x, {})
    with jax.default_matmul_precision(asked) if asked else contextlib.nullcontext():
        program = str(jax.make_jaxpr(lambda x: sample(KEY, kernel, x, 2))(jnp.asarray(START)))
    precise = re.findall(r"precision=\(Precision.HIGHEST", program)
    assert "dot_general" in program
    assert len(precise) == (0 if asked else program.count("dot_general"))


@pytest.mark.parametrize("make", [pytest.param(nuts, marks=pytest.mark.exhaustive), hmc])
def test_a_step_samples_its_own_density_whichever_made_the_state(make):
    kernel = make(lambda x, height=0: height - x @ x / 2, {}, 0.3)
    own, other = kernel.init(START), make(lambda x: 100 + x.sum(), {}).init(START)
    found, expected = kernel.step(KEY, other), kernel.step(KEY, own)
    assert found[1].is_accepted and same_bits(found, expected)
