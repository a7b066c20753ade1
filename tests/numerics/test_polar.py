import jax
import numpy as np
import pytest
import scipy.linalg
from jax.test_util import check_grads

from rgeo._numerics.polar import polar
from tests.cases import each, normal


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
@each("kind", ["float64", "complex128"], ["complex128"])
def test_value_matches_scipy_and_derivatives_match_differences(shape, kind, x64):
    a = normal(shape, dtype=kind)
    np.testing.assert_allclose(jax.jit(polar)(a), scipy.linalg.polar(a)[0], atol=1e-13)
    check_grads(jax.jit(polar), (a,), order=1)


def test_second_derivatives_are_right_at_repeated_singular_values(x64):
    check_grads(jax.jit(polar), (np.eye(3, 2),), order=2, modes=["rev"])
