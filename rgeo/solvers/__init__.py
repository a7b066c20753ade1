"""The methods that `rgeo.minimize` can be given, what it returns, and its loop step by step."""

from rgeo.solvers._cma_es import CMAES
from rgeo.solvers._conjugate_gradient import ConjugateGradient
from rgeo.solvers._covariance import covariance
from rgeo.solvers._gradient_descent import GradientDescent, Nesterov
from rgeo.solvers._lbfgs import LBFGS, CurvaturePairs
from rgeo.solvers._loop import SolverState
from rgeo.solvers._method import DescentMemory
from rgeo.solvers._minimize import Solver
from rgeo.solvers._proximal_gradient import ProximalGradient
from rgeo.solvers._result import History, Multipliers, Result, Status
from rgeo.solvers._terms import Terms
from rgeo.solvers._transformations import LineSearchState
from rgeo.solvers._trust_region import TrustRegion

__all__ = [
    "CMAES",
    "LBFGS",
    "ConjugateGradient",
    "CurvaturePairs",
    "DescentMemory",
    "GradientDescent",
    "History",
    "LineSearchState",
    "Multipliers",
    "Nesterov",
    "ProximalGradient",
    "Result",
    "Solver",
    "SolverState",
    "Status",
    "Terms",
    "TrustRegion",
    "covariance",
]
