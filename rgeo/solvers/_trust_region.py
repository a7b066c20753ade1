"""Newton's method within a trust region."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, add, scale, select
from rgeo._numerics.arguments import require_count
from rgeo._numerics.guards import safe_reciprocal
from rgeo._numerics.loops import while_loop
from rgeo.solvers._line_search import take
from rgeo.solvers._method import Method, Move
from rgeo.solvers._objective import Objective, Point


class _Region(NamedTuple):
    radius: Array
    steepest: Array  # The largest gradient norm so far.


@dataclasses.dataclass(frozen=True)
class TrustRegion(Method):
    """Minimises a quadratic model within a radius, by truncated conjugate gradients.

    Hessian-vector products come from differentiating the gradient. `step_size` is the first
    radius, 1 by default. Absil, Baker and Gallivan, "Trust-Region Methods on Riemannian
    Manifolds" (2007).

    Args:
        max_inner_steps: The most products in a step. The default is twice the parameters' number.
    """

    max_inner_steps: int | None = None

    def __post_init__(self) -> None:
        if self.max_inner_steps is not None:
            require_count(1, max_inner_steps=self.max_inner_steps)

    def _init(self, space: Space, step_size: ArrayLike | None) -> _Region:
        radius = jnp.asarray(1 if step_size is None else step_size, space.dtype)
        return _Region(radius, jnp.zeros_like(radius))

    def _move(
        self, objective: Objective, start: Point, memory: _Region, step_size: ArrayLike | None
    ) -> Move:
        space, steepest = objective.space, jnp.maximum(memory.steepest, start.grad_norm)
        # Solving ever more exactly as the gradient falls makes the convergence quadratic.
        tolerance = jnp.clip(start.grad_norm / steepest, space.epsilon**0.5, 0.1)
        most = self.max_inner_steps or min(2 * sum(part.size for part in start.x), 2**30)
        model = _solve_model(space, start, objective.hessian(start), memory.radius, tolerance, most)

        size = space.norm(start.x, model.u)
        unit, length = scale(safe_reciprocal(size), model.u), size * memory.radius
        fall, extent = -space.inner(start.x, start.grad, unit), objective.extent(start.x, unit)
        step = take(objective, start, unit, fall, length)
        blurred = objective.is_blurred(start, step.end, length / extent)
        gain = jnp.where(
            blurred, fall * length * (1 - step.slope) / 2, start.value - step.end.value
        )
        quality = gain / start.grad_norm / (model.gain * memory.radius)
        # A wrong gradient promises gains that no value shows, down to the shortest steps.
        unseen = blurred & (step.slope < -0.99) & (step.end.value > start.value)
        quality = jnp.where(step.end.finite & ~unseen, quality, 0)

        radius = jnp.where((quality > 0.75) & model.at_edge, 2 * memory.radius, memory.radius)
        radius = jnp.where(quality >= 0.25, radius, length / 4)
        end, stuck = select(quality > 0.1, step.end, start), ~(radius > space.epsilon * extent)
        return Move(end, _Region(radius, steepest), stuck, 2, model.products)


class _Model(NamedTuple):
    """Lengths are in units of the radius, and slopes in units of the gradient's norm."""

    u: Arrays
    gain: Array
    rest: Arrays
    heading: Arrays
    rest2: Array
    products: Array
    at_edge: Array


def _solve_model(
    space: Space,
    start: Point,
    hessian: Callable[[Arrays], Arrays],
    radius: Array,
    tolerance: Array,
    most: int,
) -> _Model:
    """Steihaug and Toint's iteration, which stops at the edge or at negative curvature."""
    x = start.x

    def step(m: _Model) -> _Model:
        image = scale(radius / start.grad_norm, hessian(m.heading))
        curvature = space.inner(x, m.heading, image)
        pairs = (m.u, m.u), (m.u, m.heading), (m.heading, m.heading)
        uu, ud, dd = (space.inner(x, *pair) for pair in pairs)
        to_edge = (1 - uu) / (ud + jnp.sqrt(ud**2 + dd * (1 - uu)))
        # A Hessian that is not finite leaves a step along the heading, which may still gain.
        curvature = jnp.where(jnp.isfinite(curvature), curvature, 0)
        at_edge = m.rest2 >= to_edge * curvature
        length = jnp.where(at_edge, to_edge, m.rest2 / curvature)

        rest = space.each("project_tangent", x, add(m.rest, -length, image))
        rest2 = space.inner(x, rest, rest)
        gain = m.gain + length * (m.rest2 - length * curvature / 2)
        u, heading = add(m.u, length, m.heading), add(rest, rest2 / m.rest2, m.heading)
        return _Model(u, gain, rest, heading, rest2, m.products + 1, at_edge)

    zero, down = jnp.zeros_like(radius), space.each("project_tangent", x, start.downhill)
    rest2, products = space.inner(x, down, down), jnp.zeros((), jnp.int32)
    return while_loop(
        lambda m: ~m.at_edge & (m.rest2 > tolerance**2) & (m.products < most),
        step,
        _Model(scale(0, down), zero, down, down, rest2, products, jnp.array(False)),
    )
