"""Nonlinear conjugate gradients."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from rgeo._leaves.space import Arrays, Space, add, scale, select
from rgeo.solvers._line_search import Step
from rgeo.solvers._linear import Operator
from rgeo.solvers._method import Descent
from rgeo.solvers._objective import Objective, Point


class _Products(NamedTuple):
    """Of the new gradient g, its change y and the last direction d, over the last ‖g‖².

    A preconditioner stands between any two gradients.
    """

    gg: Array
    gy: Array
    yy: Array
    dg: Array
    dy: Array


_BETAS: dict[str, Callable[[_Products], Array]] = {
    "fletcher_reeves": lambda p: p.gg,
    "polak_ribiere": lambda p: p.gy,
    "hestenes_stiefel": lambda p: p.gy / p.dy,
    "dai_yuan": lambda p: p.gg / p.dy,
    "liu_storey": lambda p: p.gy / (p.dy - p.dg),
    "hager_zhang": lambda p: (p.gy - 2 * p.yy * p.dg / p.dy) / p.dy,
}


@dataclasses.dataclass(frozen=True)
class ConjugateGradient(Descent):
    """Steps along -g + β d, where d is the last direction, transported.

    It restarts from -g where β is negative or that sum does not descend.

    Args:
        beta: "hestenes_stiefel", "polak_ribiere", "fletcher_reeves", "dai_yuan", "liu_storey"
            or "hager_zhang".

    Raises:
        ValueError: If `beta` is none of those.

    Examples:
        >>> method, start = rgeo.solvers.ConjugateGradient("dai_yuan"), jnp.array([1.0, 0.0])
        >>> fit = rgeo.minimize(lambda x: x[1], start, rgeo.Sphere(), method, gtol=1e-4)
        >>> round(float(fit.value), 4)
        -1.0

    References:
        Sato, "Riemannian Conjugate Gradient Methods" (2022).
    """

    beta: str = "hestenes_stiefel"

    _flatness: ClassVar[float] = 0.1

    def __post_init__(self) -> None:
        if self.beta not in _BETAS:
            known = ", ".join(map(repr, _BETAS))
            raise ValueError(f"beta must be one of {known}, but it is {self.beta!r}.")

    def _no_past(self, space: Space) -> Arrays:
        """The past is β d."""
        return scale(0, space.start)

    def _direction(self, objective: Objective, start: Point, past: Arrays) -> Arrays:
        space, x, down = objective.space, start.x, start.downhill
        past, guided = space.each("project_tangent", x, past), objective.precondition(x, down)
        fall = start.grad_norm * space.inner(x, down, guided)
        descends = space.inner(x, down, past) > -0.99 * fall
        return add(select(descends, past, scale(0, past)), start.grad_norm, guided)

    def _remember(
        self,
        objective: Objective,
        start: Point,
        size: Array,
        step: Step,
        follow: Operator,
        past: Arrays,
    ) -> Arrays:
        space, x, given = objective.space, step.end.x, objective.preconditioner(step.end.x)
        g, d = (
            scale(1 / start.grad_norm, step.end.grad),
            scale(size / start.grad_norm, step.heading),
        )
        down = follow(start.downhill)
        y, guided_g, guided_y = add(g, 1, down), g, add(g, 1, down)
        if given:
            guided_g, guided_down = given(g), given(down)
            weight = 1 / space.inner(x, down, guided_down)
            guided_y = add(guided_g, 1, guided_down)
            guided_g, guided_y, d = (scale(weight, u) for u in (guided_g, guided_y, d))
        pairs = (guided_g, g), (guided_g, y), (guided_y, y), (d, g), (d, y)
        beta = _BETAS[self.beta](_Products(*(space.inner(x, *pair) for pair in pairs)))
        return scale(jnp.where(jnp.isfinite(beta) & (beta > 0), beta * size, 0), step.heading)
