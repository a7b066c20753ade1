import numpy as np
import scipy.optimize

import rgeo
from tests.cases import descend, normal

BIRKHOFF = rgeo.Birkhoff()


def test_a_linear_objective_solves_the_assignment_problem():
    cost, tx = normal((5, 5)), rgeo.sgd(0.5, BIRKHOFF, momentum=0.5)
    found = descend(tx, BIRKHOFF, BIRKHOFF.origin((5, 5)), lambda x, i: cost, 1000)
    rgeo.check(found, BIRKHOFF)
    np.testing.assert_allclose(
        found[-1], np.eye(5)[scipy.optimize.linear_sum_assignment(cost)[1]], atol=1e-3
    )


def test_project_only_rescales_rows_and_columns():
    x = np.exp(normal((5, 5)))
    assert np.linalg.svdvals(BIRKHOFF.project(x) / x)[1] < 1e-6


def test_project_lands_where_rescaling_alone_is_slow():
    assert BIRKHOFF.residual(BIRKHOFF.project(np.triu(np.ones((5, 5))))) < 1e-6
