"""Holds each geometry to its textbook formulas, worked in mpmath."""

import numpy as np
import pytest

from benchmarks.precision import CASES, errors
from tests.cases import each

# The others meet SciPy or a closed form in their own files, or in a test below.
USUAL = ("Sphere", "Grassmann", "SpecialOrthogonal", "Simplex", "SPD, affine", "Correlation")


@each("case", CASES, USUAL)
def test_dist_exp_and_log_match_mpmath(case, x64):
    for separation in (1e-6, 0.3):
        found = errors(case, "float64", case.reaches[0], separation, seed=0)
        assert np.nanmax(found) * separation < 1e-14


@pytest.mark.parametrize("name", ["PoincareBall", "Lorentz"])
def test_float32_keeps_three_digits_at_eight_from_the_origin(name, x64):
    assert max(errors(CASES[name], "float32", 8.0, 1.0, seed=0)) < 1e-3
