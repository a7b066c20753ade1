import numpy as np
import pytest

import rgeo
from tests.cases import normal


def test_the_two_projections_split_a_complex_matrix():
    a = normal((3, 3), 0, "complex64")
    np.testing.assert_allclose(rgeo.Symmetric().project(a), (a + a.conj().T) / 2, atol=1e-6)
    np.testing.assert_allclose(rgeo.Skew().project(a), (a - a.conj().T) / 2, atol=1e-6)


@pytest.mark.parametrize("m", [rgeo.Symmetric(), rgeo.Skew()], ids=repr)
def test_a_matrix_of_neither_kind_is_refused(m):
    with pytest.raises(ValueError, match=f"off {type(m).__name__}"):
        rgeo.check(np.tri(2), m)
