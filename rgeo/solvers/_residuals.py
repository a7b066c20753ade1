"""A sum of squares, or of a robust loss, as an objective."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rgeo._leaves.paths import PyTree, by_path, is_absent, show
from rgeo._leaves.space import Arrays, Space, total
from rgeo._numerics.arguments import require_positive
from rgeo._numerics.dtypes import widen
from rgeo._numerics.precision import full_precision
from rgeo._numerics.sharding import typed_like
from rgeo.solvers._coordinates import flatten
from rgeo.solvers._objective import Objective, Preconditioner, traced_once
from rgeo.solvers._units import times

# Functions of a squared residual, as in SciPy.
_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * z / (1 + jnp.sqrt(1 + z)),
    "huber": lambda z: jnp.where(z <= 1, z, 2 * jnp.sqrt(jnp.where(z <= 1, 1, z)) - 1),
    "cauchy": jnp.log1p,
    "arctan": jnp.arctan,
}


class Linearized(NamedTuple):
    """The residuals in a row, their change along a vector, and their values at another point.

    All are weighted by the root of the loss's slope, so that the squares have the cost's gradient.
    """

    residuals: Array
    change: Callable[[Arrays], Array]
    at: Callable[[Arrays], Array]


class Residuals(Objective):
    """Half the sum of `loss` over the squares of all that `fun` returns."""

    def __init__(
        self,
        space: Space,
        fun: Callable[[PyTree], Any],
        loss: str,
        f_scale: ArrayLike,
        has_aux: bool,
        preconditioner: Preconditioner | None,
    ) -> None:
        if loss not in list(_LOSSES):
            known = ", ".join(map(repr, _LOSSES))
            raise ValueError(f"loss must be one of {known}, but it is {loss!r}.")
        require_positive(f_scale=f_scale)
        if jnp.ndim(f_scale):
            raise ValueError(
                f"f_scale must be one number, but its shape is {jnp.shape(f_scale)}. Divide each "
                "residual by its own scale instead."
            )
        self._loss, self._scale = loss, f_scale
        self._call = traced_once(full_precision(lambda tree: _checked(fun(tree), has_aux)))
        super().__init__(space, self._cost, None, True, preconditioner)

    def count(self) -> int:
        """How many real residuals there are."""
        return len(jax.eval_shape(lambda x: flatten(self._found(x)), self.space.start))

    def linearized(self, x: Arrays) -> Linearized:
        found, change = jax.linearize(self._found, x)
        weights = [jnp.sqrt(jax.jvp(self._lost, [z], [1 + 0 * z])[1]) for z in map(_square, found)]

        def row(parts: Arrays) -> Array:
            weighted = parts if self._loss == "linear" else times(weights, parts)
            return flatten(weighted).astype(self.space.dtype)

        return Linearized(
            row(found),
            lambda u: row(change(list(map(typed_like, u, x)))),
            lambda y: row(self._found(y)),
        )

    def _found(self, x: Arrays) -> Arrays:
        return self._call(self.space.tree(x))[0]

    def _lost(self, squares: Array) -> Array:
        if self._loss == "linear":
            return squares
        unit = jnp.asarray(self._scale, squares.dtype) ** 2
        return unit * _LOSSES[self._loss](squares / unit)

    def _cost(self, tree: PyTree) -> tuple[Array, Any]:
        found, aux = self._call(tree)
        return total([self._lost(_square(part)) for part in found]) / 2, aux


def _square(r: Array) -> Array:
    return r.real**2 + r.imag**2 if jnp.iscomplexobj(r) else r**2


def _checked(output: Any, has_aux: bool) -> tuple[Arrays, Any]:
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise ValueError(
            "With has_aux=True the function must return a pair of the residuals and anything "
            f"else, but it returns {jax.tree.structure(output)}."
        )
    tree, aux = output if has_aux else (output, None)
    found = {path: jnp.asarray(r) for path, r in by_path(tree).items() if not is_absent(r)}
    for path, r in found.items():
        if not jnp.issubdtype(r.dtype, jnp.inexact):
            raise ValueError(
                f"Residuals must be floating-point numbers, but those at {show(path)} are "
                f"{r.dtype}. Return anything else as the second of a pair, with has_aux=True."
            )
    if not sum(r.size for r in found.values()):
        raise ValueError(f"There are no residuals: the function returns {tree!r}.")
    return list(map(widen, found.values())), aux
