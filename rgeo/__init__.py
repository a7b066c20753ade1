"""Riemannian optimisation for JAX, in the optax style."""

from rgeo import testing
from rgeo._leaves.membership import check, project, residual
from rgeo._leaves.parameter import ManifoldParameter, split
from rgeo._optimizers import adam, sgd
from rgeo._statistics.mean import frechet_mean
from rgeo._statistics.pairwise import pairwise_dist
from rgeo._statistics.paths import geodesic, wrapped_normal
from rgeo._transforms.adam import ScaleByAdamState, scale_by_adam
from rgeo._transforms.apply import apply_updates, as_additive
from rgeo._transforms.gradient import l2_regularization, riemannian_gradient
from rgeo._transforms.momentum import TraceState, trace
from rgeo._transforms.stabilize import StabilizeState, stabilize
from rgeo._transforms.strict import strict
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.exact import Exact
from rgeo.manifolds.grassmann import Grassmann
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.positive import Positive
from rgeo.manifolds.product import Product
from rgeo.manifolds.reshaped import Reshaped
from rgeo.manifolds.scaled import Scaled
from rgeo.manifolds.siegel import SiegelDisk, SiegelUpperHalf
from rgeo.manifolds.simplex import Simplex
from rgeo.manifolds.spd.manifold import SPD
from rgeo.manifolds.special_orthogonal import SpecialOrthogonal
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stereographic import Stereographic
from rgeo.manifolds.stiefel import Stiefel

__all__ = [
    "SPD",
    "Birkhoff",
    "Euclidean",
    "Exact",
    "Grassmann",
    "Lorentz",
    "Manifold",
    "ManifoldParameter",
    "PoincareBall",
    "Positive",
    "Product",
    "Reshaped",
    "ScaleByAdamState",
    "Scaled",
    "SiegelDisk",
    "SiegelUpperHalf",
    "Simplex",
    "SpecialOrthogonal",
    "Sphere",
    "StabilizeState",
    "Stereographic",
    "Stiefel",
    "TraceState",
    "adam",
    "apply_updates",
    "as_additive",
    "check",
    "frechet_mean",
    "geodesic",
    "l2_regularization",
    "pairwise_dist",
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
    "wrapped_normal",
]
