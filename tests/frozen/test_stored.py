import pickle

import chex
import jax
import numpy as np
import pytest

from tests.cases import MANIFOLDS, VARIANTS
from tests.frozen.cases import FOLDER, PARAMS, RUNS


def load(name):
    content = (FOLDER / f"{name}.pickle").read_bytes()
    assert b"rgeo.manifolds" not in content and b"rgeo._" not in content
    return pickle.loads(content)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_state_loads_and_goes_on_as_it_did(name):
    saved, (init, step) = load(name), RUNS[name]
    chex.assert_trees_all_equal_structs(saved["state"], jax.eval_shape(init, PARAMS))
    found = jax.jit(lambda *args: step(*args)[0])(PARAMS, saved["state"])
    chex.assert_trees_all_close(found, saved["next"], rtol=1e-7, atol=1e-4)


@pytest.mark.parametrize("name", MANIFOLDS | VARIANTS)
def test_a_stored_manifold_loads_and_its_buffers_mean_what_they_did(name):
    saved = load(f"manifold-{name}")
    m, (x, u, coordinates) = saved["manifold"], saved["arrays"]
    chex.assert_trees_all_equal_structs(m, (MANIFOLDS | VARIANTS)[name].manifold)
    np.testing.assert_allclose(jax.jit(m.from_frame)(x, coordinates), u, atol=1e-4)
