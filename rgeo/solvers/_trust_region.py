"""Newton's method within a trust region."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo._numerics.arguments import require_count
from rgeo.solvers._line_search import take
from rgeo.solvers._linear import Operator, calibrated, conjugate_gradients, normalized
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Objective, Point

_FEW = 32


class Region(NamedTuple):
    radius: Array  # In the norm of the preconditioner's inverse; 0 before the first step.
    steepest: Array  # The largest gradient norm so far.


@dataclasses.dataclass(frozen=True)
class TrustRegion(Method):
    """Minimises a quadratic model within a radius, by truncated conjugate gradients.

    It is Newton's method made safe, for ill-conditioned problems and many digits. Hessian-vector
    products come from differentiating the gradient. `step_size` is the first radius: by default 1,
    or the length of the preconditioned gradient.

    Args:
        max_inner_steps: The most products in a step. The default is twice the parameters' number.

    Raises:
        ValueError: If `max_inner_steps` is not a positive integer.

    Examples:
        >>> method, start = rgeo.solvers.TrustRegion(max_inner_steps=5), jnp.array([1.0, 0.0])
        >>> round(float(rgeo.minimize(lambda x: x[1], start, rgeo.Sphere(), method).value), 4)
        -1.0

    References:
        Absil, Baker and Gallivan, "Trust-Region Methods on Riemannian Manifolds" (2007).
    """

    max_inner_steps: int | None = None

    def __post_init__(self) -> None:
        if self.max_inner_steps is not None:
            require_count(1, max_inner_steps=self.max_inner_steps)

    def _init(self, space: Space, step_size: ArrayLike | None) -> Region:
        radius = jnp.asarray(0 if step_size is None else step_size, space.dtype)
        return Region(radius, jnp.zeros_like(radius))

    def _resume(self, space: Space, memory: Region, step_size: ArrayLike | None) -> Region:
        return memory._replace(radius=64 * memory.radius)

    def _move(
        self, objective: Objective, start: Point, memory: Region, step_size: ArrayLike | None
    ) -> Move:
        space, steepest = objective.space, jnp.maximum(memory.steepest, start.grad_norm)
        count, fallen = sum(part.size for part in start.x), start.grad_norm / steepest
        # Solving ever more exactly as the gradient falls makes the convergence quadratic. Where
        # minima are not isolated, that would chase curvature as small as the gradient through
        # thousands of products, so a larger problem settles for order 3/2.
        tolerance = jnp.clip(fallen if count <= _FEW else fallen**0.5, space.epsilon**0.5, 0.1)
        most = self.max_inner_steps or min(2 * count, 2**30)
        x, (hessian, given) = start.x, self._model(objective, start)
        first = stretch = jnp.ones_like(steepest)
        if given:
            given, gain = calibrated(space, x, given, start.downhill)
            stretch = jnp.sqrt(gain)
            slope = space.inner(x, start.downhill, given(start.downhill))
            first = stretch * start.grad_norm * jnp.sqrt(slope)
        radius = stretch * jnp.where(memory.radius > 0, memory.radius, first)

        # The model's lengths are in units of the radius, and its slopes in units of the gradient.
        def curved(u: Arrays) -> Arrays:
            return scale(radius / start.grad_norm, hessian(u))

        model = conjugate_gradients(
            space, x, curved, start.downhill, tolerance, most, given, bounded=True
        )
        unit, size = normalized(space, x, model.u)
        length = size * radius
        end, quality, promise = attempt(objective, start, unit, length, model.gain * radius)

        grown = jnp.where((quality > 0.75) & model.cut_short, 2, 1)
        factor = jnp.where(quality >= 0.25, grown, model.length / 4)
        taken = quality > 0.1
        stuck = ~(factor * length / model.length > space.epsilon * objective.extent(x, unit, 0))
        hopeful = ~taken & (promise > objective.noise(start))
        region = Region(factor * radius / stretch, steepest)
        return Move(select(taken, end, start), region, stuck, 2, model.products, hopeful)

    def _model(self, objective: Objective, start: Point) -> tuple[Operator, Operator | None]:
        """The model's Hessian, and a preconditioner for it."""
        return objective.hessian(start), objective.preconditioner(start.x)


def attempt(
    objective: Objective, start: Point, unit: Arrays, length: Array, foretold: Array
) -> tuple[Point, Array, Array]:
    """Takes a step for which a model has `foretold` a gain, in units of the gradient's norm.

    Gives its end, the share of that gain that came true, and the gain that the slope promised.
    """
    fall = -objective.space.inner(start.x, start.grad, unit)
    step = take(objective, start, unit, fall, length)
    blurred = objective.is_blurred(start, step.end, length / objective.extent(start.x, unit, 0))
    gain = jnp.where(blurred, fall * length * (1 - step.slope) / 2, start.value - step.end.value)
    quality = gain / start.grad_norm / (foretold * step.share)
    # A wrong gradient promises gains that no value shows, down to the shortest steps.
    unseen = blurred & (step.slope < -0.99) & (step.end.value > start.value)
    valid = step.end.finite & ~unseen & ~jnp.isnan(quality)
    return step.end, jnp.where(valid, quality, 0), fall * length
