"""What the samplers' tests share."""

import functools

import jax
import numpy as np
import scipy.special

import rgeo

# E[x·μ] under von Mises-Fisher on the 2-sphere with κ = 5.
VMF_MEAN = 1 / np.tanh(5) - 1 / 5


def vmf_mean(size, sharpness):
    """E[x·μ] for unit vectors of this size."""
    above, below = (scipy.special.ive(size / 2 - k, np.maximum(sharpness, 1e-30)) for k in (0, 1))
    return above / below


def vmf(x):
    return 5 * x[0]


# Long chains run for longer than they compile, so they get XLA's code optimiser back.
optimized = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 2})


def long_run(key, *args, **options):
    return optimized(lambda key: rgeo.mcmc.sample(key, *args, **options))(key)


def mean_and_error(values):
    """From independent chains along the first axis, so no autocorrelation has to be estimated."""
    means = np.asarray(values, float).mean(1)
    return means.mean(0), means.std(0, ddof=1) / np.sqrt(len(means))


def assert_mean(values, expected, scale=None):
    """Within 4 standard errors, which are small enough that a bias of 5% would be 6 of them."""
    mean, error = mean_and_error(values)
    assert np.all(6 * error < 0.05 * np.abs(expected if scale is None else scale)), error
    assert np.all(np.abs(mean - expected) < 4 * error), (mean, expected, error)
