"""Riemannian optimisation for JAX, in the optax style."""

from sys import modules as _modules

from rgeo import distributions, initializers, linalg, mcmc, solvers, sparse, testing
from rgeo._leaves.membership import check, project, residual
from rgeo._leaves.parameter import ManifoldParameter, split
from rgeo._optimizers.classic import (
    adadelta,
    adagrad,
    adam,
    adamax,
    adamw,
    decayed_adagrad,
    nadam,
    rmsprop,
    sgd,
)
from rgeo._optimizers.dog import dog
from rgeo._optimizers.orthonormal import landing, muon
from rgeo._pickling import _restore as _restore
from rgeo._pickling import publish as _publish
from rgeo._statistics.geodesics import geodesic, wrapped_normal
from rgeo._statistics.mean import frechet_mean
from rgeo._statistics.median import geometric_median
from rgeo._statistics.nearest import nearest
from rgeo._statistics.pairwise import pairwise_dist
from rgeo._transforms.adam import (
    ScaleByAdamaxState,
    ScaleByAdamState,
    scale_by_adam,
    scale_by_adamax,
)
from rgeo._transforms.apply import apply_updates, as_additive
from rgeo._transforms.averaging import (
    ExponentialAverageState,
    WindowAverageState,
    averaged_params,
    exponential_average,
    window_average,
)
from rgeo._transforms.clipping import clip_by_global_norm, clip_by_norm
from rgeo._transforms.curvature import learned_curvature
from rgeo._transforms.decay import GeodesicDecayState, geodesic_decay, l2_regularization
from rgeo._transforms.dog import ScaleByDogState, scale_by_dog
from rgeo._transforms.fixed_norm import FixedNormState, fixed_norm
from rgeo._transforms.gradient import riemannian_gradient
from rgeo._transforms.inventory import Buffer, list_buffers
from rgeo._transforms.landing import LandingState
from rgeo._transforms.lift import lift
from rgeo._transforms.lora import precondition_lora
from rgeo._transforms.momentum import TraceState, trace
from rgeo._transforms.squares import (
    ScaleByAdadeltaState,
    ScaleByRmsState,
    ScaleByRssState,
    scale_by_adadelta,
    scale_by_rms,
    scale_by_rss,
)
from rgeo._transforms.stabilize import StabilizeState, stabilize
from rgeo._transforms.strict import strict
from rgeo.manifolds import _kernels as _kernels
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff
from rgeo.manifolds.bounded_spectrum import BoundedSpectrum
from rgeo.manifolds.correlation import Correlation
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.exact import Exact
from rgeo.manifolds.fixed_rank import FixedRank
from rgeo.manifolds.fixed_rank_psd import FixedRankPSD
from rgeo.manifolds.generalized_stiefel import GeneralizedStiefel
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
from rgeo.manifolds.special_euclidean import SpecialEuclidean
from rgeo.manifolds.special_linear import SpecialLinear
from rgeo.manifolds.special_orthogonal import SpecialOrthogonal
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stereographic import Stereographic
from rgeo.manifolds.stiefel import Stiefel
from rgeo.manifolds.symmetric import Skew, Symmetric
from rgeo.manifolds.transposed import Transposed
from rgeo.solvers._least_squares import least_squares
from rgeo.solvers._minimize import minimize
from rgeo.solvers._transformations import cg, gd, lbfgs

__all__ = [
    "SPD",
    "Birkhoff",
    "BoundedSpectrum",
    "Buffer",
    "Correlation",
    "Euclidean",
    "Exact",
    "ExponentialAverageState",
    "FixedNormState",
    "FixedRank",
    "FixedRankPSD",
    "GeneralizedStiefel",
    "GeodesicDecayState",
    "Grassmann",
    "LandingState",
    "Lorentz",
    "Manifold",
    "ManifoldParameter",
    "PoincareBall",
    "Positive",
    "Product",
    "Reshaped",
    "ScaleByAdadeltaState",
    "ScaleByAdamState",
    "ScaleByAdamaxState",
    "ScaleByDogState",
    "ScaleByRmsState",
    "ScaleByRssState",
    "Scaled",
    "SiegelDisk",
    "SiegelUpperHalf",
    "Simplex",
    "Skew",
    "SpecialEuclidean",
    "SpecialLinear",
    "SpecialOrthogonal",
    "Sphere",
    "StabilizeState",
    "Stereographic",
    "Stiefel",
    "Symmetric",
    "TraceState",
    "Transposed",
    "WindowAverageState",
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "apply_updates",
    "as_additive",
    "averaged_params",
    "cg",
    "check",
    "clip_by_global_norm",
    "clip_by_norm",
    "decayed_adagrad",
    "distributions",
    "dog",
    "exponential_average",
    "fixed_norm",
    "frechet_mean",
    "gd",
    "geodesic",
    "geodesic_decay",
    "geometric_median",
    "initializers",
    "l2_regularization",
    "landing",
    "lbfgs",
    "learned_curvature",
    "least_squares",
    "lift",
    "linalg",
    "list_buffers",
    "mcmc",
    "minimize",
    "muon",
    "nadam",
    "nearest",
    "pairwise_dist",
    "precondition_lora",
    "project",
    "residual",
    "riemannian_gradient",
    "rmsprop",
    "scale_by_adadelta",
    "scale_by_adam",
    "scale_by_adamax",
    "scale_by_dog",
    "scale_by_rms",
    "scale_by_rss",
    "sgd",
    "solvers",
    "sparse",
    "split",
    "stabilize",
    "strict",
    "testing",
    "trace",
    "window_average",
    "wrapped_normal",
]


_publish(_modules[__name__], mcmc, solvers)
