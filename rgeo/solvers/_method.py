"""What the loop asks of a method, and the part that all line-search methods share."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.space import Arrays, Space, scale, select
from rgeo.solvers._line_search import Step, search, take
from rgeo.solvers._linear import Operator, normalized
from rgeo.solvers._objective import Objective, Point
from rgeo.solvers._verdict import Finding, examine


class Move(NamedTuple):
    """One step of a method.

    Attributes:
        stuck: Trying again would not help.
        hopeful: The method has more to try, even if this step gained nothing.
        solved: The method knows `end` to be a minimum, so that it needs no examination.
        due: The method asks for an examination.
    """

    end: Point
    memory: Any
    stuck: Array
    evals: ArrayLike
    hessian_evals: ArrayLike = 0
    hopeful: ArrayLike = False
    solved: ArrayLike = False
    due: ArrayLike = False


@dataclasses.dataclass(frozen=True)
class Method:
    # Whether it is for smooth functions, and so takes constraints and gives derivatives.
    _smooth: ClassVar[bool] = True

    def _objective(self, given: Objective, gtol: ArrayLike | None) -> Objective:
        """What the method minimises when it is given the user's function."""
        return given

    def _init(self, space: Space, step_size: ArrayLike | None) -> Any:
        """The memory before the first step."""
        raise NotImplementedError

    def _move(
        self, objective: Objective, start: Point, memory: Any, step_size: ArrayLike | None
    ) -> Move:
        raise NotImplementedError

    def _examine(self, objective: Objective, at: Point, memory: Any, may_polish: Array) -> Finding:
        """The verdict on a point at which the moves have stopped gaining, or a better point."""
        return examine(objective, at, may_polish)

    def _resume(self, space: Space, memory: Any, step_size: ArrayLike | None) -> Any:
        """The memory at such a better point."""
        return self._init(space, step_size)


class DescentMemory(NamedTuple):
    """What a method with a line search keeps.

    Attributes:
        rate: The last step's length per unit of slope lost, or 0 where nothing is known.
        past: `CurvaturePairs` for L-BFGS, a list of tangent vectors for CG, else `None`.

    Examples:
        >>> memory = rgeo.gd(rgeo.Sphere()).init(jnp.array([1.0, 0.0])).memory
        >>> float(memory.rate), memory.past
        (0.0, None)
    """

    rate: Array
    past: Any


@dataclasses.dataclass(frozen=True)
class Descent(Method):
    """Chooses a direction, and then a length. A failed search forgets the past."""

    _flatness: ClassVar[float] = 0.9
    # Whether a direction that has a past is a whole step already.
    _sized: ClassVar[bool] = False

    def _no_past(self, space: Space) -> Any:
        return None

    def _direction(self, objective: Objective, start: Point, past: Any) -> Arrays:
        """A direction in which the value falls."""
        raise NotImplementedError

    def _remember(
        self,
        objective: Objective,
        start: Point,
        size: Array,
        step: Step,
        follow: Operator,
        past: Any,
    ) -> Any:
        """The past after `step`, which took a direction of length `size`. `follow` transports."""
        return None

    def _init(self, space: Space, step_size: ArrayLike | None) -> DescentMemory:
        return DescentMemory(jnp.zeros((), space.dtype), self._no_past(space))

    def _move(
        self, objective: Objective, start: Point, memory: Any, step_size: ArrayLike | None
    ) -> Move:
        return self._descend(objective, start, memory, step_size)[0]

    def _descend(
        self, objective: Objective, start: Point, memory: DescentMemory, step_size: ArrayLike | None
    ) -> tuple[Move, Arrays]:
        """The move, and the tangent vector that makes it."""
        space, evals = objective.space, jnp.ones((), jnp.int32)
        unit, size = normalized(space, start.x, self._direction(objective, start, memory.past))
        fall = -space.inner(start.x, start.grad, unit)
        if step_size is None:
            first = size if objective.preconditioner(start.x) else 1
            guess = jnp.where(memory.rate > 0, size if self._sized else memory.rate * fall, first)
            step, evals = search(objective, start, unit, fall, guess, flatness=self._flatness)
        else:
            step = take(objective, start, unit, fall, (size * step_size).astype(space.dtype))

        u = scale(step.length, unit)
        follow = functools.partial(space.transport_along, start.x, u, step.end.x)
        failed = (step.length == 0) & (step_size is None)
        rate = step.length / fall / jnp.maximum(1 + step.slope, 1 / 32)
        kept = DescentMemory(
            rate, self._remember(objective, start, size, step, follow, memory.past)
        )
        kept = select(failed, self._init(space, step_size), kept)
        move = Move(step.end, kept, failed & (memory.rate == 0), evals)
        return move, u
