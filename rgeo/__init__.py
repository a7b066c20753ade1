"""Riemannian optimisation for JAX, in the optax style."""

from rgeo import testing
from rgeo._leaves.membership import check, project, residual
from rgeo._leaves.parameter import ManifoldParameter, split
from rgeo._optimizers import adam, sgd
from rgeo._transforms.adam import ScaleByAdamState, scale_by_adam
from rgeo._transforms.apply import apply_updates, as_additive
from rgeo._transforms.gradient import l2_regularization, riemannian_gradient
from rgeo._transforms.momentum import TraceState, trace
from rgeo._transforms.stabilize import StabilizeState, stabilize
from rgeo._transforms.strict import strict
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.exact import Exact
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stiefel import Stiefel

__all__ = [
    "Euclidean",
    "Exact",
    "Manifold",
    "ManifoldParameter",
    "PoincareBall",
    "ScaleByAdamState",
    "Sphere",
    "StabilizeState",
    "Stiefel",
    "TraceState",
    "adam",
    "apply_updates",
    "as_additive",
    "check",
    "l2_regularization",
    "project",
    "residual",
    "riemannian_gradient",
    "scale_by_adam",
    "sgd",
    "split",
    "stabilize",
    "strict",
    "testing",
    "trace",
]
