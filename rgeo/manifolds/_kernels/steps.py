"""Steps that skip projections, because the retraction makes them itself."""

from jax import Array

from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import STEP_METHODS, take_step
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.birkhoff import Birkhoff
from rgeo.manifolds.euclidean import Euclidean
from rgeo.manifolds.fixed_rank import FixedRank
from rgeo.manifolds.grassmann import Grassmann
from rgeo.manifolds.lorentz import Lorentz
from rgeo.manifolds.poincare_ball import PoincareBall
from rgeo.manifolds.siegel import SiegelDisk, SiegelUpperHalf
from rgeo.manifolds.spd.bures_wasserstein import BuresWasserstein
from rgeo.manifolds.spd.flat import LogCholesky, LogEuclidean
from rgeo.manifolds.special_orthogonal import SpecialOrthogonal
from rgeo.manifolds.sphere import Sphere
from rgeo.manifolds.stereographic import Stereographic
from rgeo.manifolds.stiefel import Stiefel


@form(
    take_step,
    *(Euclidean, Sphere, PoincareBall, Stereographic, Lorentz),
    *(Stiefel, Grassmann, SpecialOrthogonal, FixedRank),
    *(LogEuclidean, LogCholesky, BuresWasserstein, SiegelUpperHalf, SiegelDisk),
    stands_for=STEP_METHODS,
)
def _retract_any_array(manifold: Manifold, x: Array, u: Array) -> Array:
    return manifold.retract(x, u)


@form(take_step, Birkhoff, stands_for=STEP_METHODS)
def _retract_tangent_part(manifold: Birkhoff, x: Array, u: Array) -> Array:
    return manifold.retract(x, manifold.project_tangent(x, u))
