"""A manifold whose optimisers follow geodesics."""

import dataclasses
from typing import ClassVar

from jax import Array

from rgeo.manifolds._moves import decay_velocity
from rgeo.manifolds._wrapper import Wrapper
from rgeo.manifolds.base import Manifold, require_manifold


@dataclasses.dataclass(frozen=True, eq=False)
class Exact(Wrapper):
    """`manifold`, with `exp` for `retract` and `parallel_transport` for `transport`.

    An optimiser with a momentum buffer then stores the previous point too, and needs a
    manifold that has `parallel_transport`.

    Args:
        manifold: A manifold that has `exp`.

    Raises:
        ValueError: If `manifold` is not a manifold.

    Examples:
        >>> y = rgeo.Exact(rgeo.Sphere()).retract((1, 0), (0, jnp.pi))
        >>> round(float(y[0]), 6)
        -1.0
    """

    manifold: Manifold

    leaf_fields: ClassVar[tuple[str, ...]] = ("manifold",)

    def __post_init__(self) -> None:
        require_manifold("Exact", self.manifold)

    @property
    def _wrapped(self) -> tuple[Manifold, ...]:
        return (self.manifold,)

    def retract(self, x: Array, u: Array) -> Array:
        return self.manifold.exp(x, u)

    def transport(self, x: Array, y: Array, u: Array) -> Array:
        return self.manifold.parallel_transport(x, y, u)

    def decay_update(self, x: Array, fraction: Array) -> Array:
        return decay_velocity(self.manifold, x, fraction)
