import importlib

import spd_network
from tests.cases import each

EXAMPLES = "linen_rnn", "nnx_convolution", "haiku_hyperbolic", "equinox_sphere", "optax_ensemble"


@each("example", {name: name for name in EXAMPLES}, ["nnx_convolution", "equinox_sphere"])
def test_a_short_run_learns_and_stays_on_its_manifolds(example):
    scores = importlib.import_module(example).main(steps=400)
    assert scores.accuracy > 0.8
    assert scores.residual < 1e-6


def test_the_spd_network_learns_from_singular_covariances():
    scores = spd_network.main(steps=60)
    assert scores.accuracy > 0.8
    assert scores.residual < 1e-6
