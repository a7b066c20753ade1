"""A guard against adding tangent updates to points."""

import dataclasses
from typing import Any, NoReturn

import jax
import optax

from rgeo._leaves.assignment import Leaf, curved_name
from rgeo._leaves.paths import Path, PyTree, by_path, is_absent, replace, show
from rgeo._optim.walk import OBSERVER, Transformation, announce, as_transformation


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TangentUpdate:
    """One leaf's update, which refuses to be added to anything."""

    value: Any
    path: str = dataclasses.field(metadata={"static": True})
    made_for: str | None = dataclasses.field(default=None, metadata={"static": True})

    __array_ufunc__ = None  # Makes NumPy arrays defer to __radd__.

    def __add__(self, other: Any) -> NoReturn:
        raise ValueError(
            f"The update for leaf {self.path} is a tangent vector, and adding it, as "
            "optax.apply_updates does, would leave the manifold. Use "
            "rgeo.apply_updates(params, updates, manifolds), or wrap the optimiser in "
            "rgeo.as_additive."
        )

    __radd__ = __add__


def strict(tx: optax.GradientTransformation) -> Transformation:
    """Makes `optax.apply_updates` raise on `tx`'s updates. `rgeo.apply_updates` takes them.

    It also makes `rgeo.apply_updates` raise if it is told that a leaf is flat, where `tx` had it on
    a manifold. Put it outermost. The state is `tx`'s own.

    Args:
        tx: An optimiser whose updates are tangent vectors.

    Returns:
        The same optimiser, with each update in a wrapper that cannot be added to an array.

    Raises:
        ValueError: Where one of its updates is added to an array, or is applied as if its leaf were
            flat.

    Examples:
        >>> tx, x = rgeo.strict(rgeo.sgd(0.75, rgeo.Sphere())), jnp.array([1.0, 0.0])
        >>> updates, _ = tx.update(jnp.array([0.0, -1.0]), tx.init(x), x)
        >>> rgeo.apply_updates(x, updates, rgeo.Sphere())
        Array([0.8, 0.6], dtype=float32)
    """
    inner = as_transformation("strict", tx)

    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        names: dict[Path, str | None] = {}
        observed = extra | {OBSERVER: names.__setitem__}
        updates, state = inner.update(updates, state, params, **observed)
        announce(names, extra)
        updates = unguard(updates)
        guarded = {
            path: TangentUpdate(u, show(path), names.get(path))
            for path, u in by_path(updates).items()
            if not is_absent(u)
        }
        return replace(updates, guarded), state

    return Transformation(inner.init, update)


def require_same_geometry(updates: PyTree, leaves: dict[Path, Leaf]) -> None:
    for path, u in by_path(updates, TangentUpdate).items():
        is_tangent = isinstance(u, TangentUpdate) and u.made_for
        if is_tangent and path in leaves and not curved_name(leaves[path].manifold):
            raise ValueError(
                f"The update for leaf {show(path)} is a tangent vector of {u.made_for}, but these "
                "manifolds would simply add it. Pass the manifolds that the optimiser was given."
            )


def unguard(updates: PyTree) -> PyTree:
    """Takes off what `strict` put on."""
    return jax.tree.map(
        lambda u: u.value if isinstance(u, TangentUpdate) else u,
        updates,
        is_leaf=lambda u: isinstance(u, TangentUpdate),
    )
