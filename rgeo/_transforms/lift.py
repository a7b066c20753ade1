"""Any optax optimiser, run in a manifold's frame coordinates."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from rgeo._leaves.assignment import Leaf, assign, curved_name
from rgeo._leaves.membership import check
from rgeo._leaves.observing import announce, observing
from rgeo._leaves.paths import Path, PyTree, mirror, show
from rgeo._leaves.patterns import Manifolds, parse
from rgeo._numerics.dtypes import widen
from rgeo._transforms.descent import like_gradient
from rgeo._transforms.stock import require_optimizer, update_present
from rgeo._transforms.walk import Transformation, Walk
from rgeo.manifolds._derived import derived, has
from rgeo.manifolds._forms import form
from rgeo.manifolds._moves import decay_velocity
from rgeo.manifolds._operations import COORDINATES, POINT
from rgeo.manifolds.base import Manifold
from rgeo.manifolds.euclidean import Euclidean


def lift(tx: optax.GradientTransformation, manifolds: Manifolds) -> Transformation:
    """Runs an optax optimiser on manifolds. On Euclidean leaves it is `tx`.

    `tx` gets the Riemannian gradient in the manifold's frame coordinates, in which lengths are
    the metric's, and the tangent part of its update is the step. As `params` it gets the way from
    the origin in that frame, so weight decay pulls to the origin; on a compact manifold, the point.

    A step's length means the same everywhere on the manifold. But `tx`'s buffers are not
    transported, and rules that work entry by entry depend on the frame.

    Args:
        tx: An optimiser that sets its steps from gradients. One that keeps earlier points or
            searches along a line (schedule-free, Prodigy, L-BFGS) assumes flat space.
        manifolds: One manifold, or a dict from path patterns to manifolds.

    Returns:
        An optimiser whose updates are tangent vectors, for `rgeo.apply_updates`.

    Raises:
        ValueError: In `init`, if a start is off its manifold or `tx` is Riemannian already.

    Examples:
        >>> tx, x = rgeo.lift(optax.lion(0.1), rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([5.0, -7.0]), tx.init(x), x)[0][1]
        Array(0.1, dtype=float32)
    """
    parse(manifolds)
    inner = require_optimizer("lift", tx)

    def init(params: PyTree) -> optax.OptState:
        check(params, manifolds)
        leaves = assign(params, manifolds)
        positions = {path: position(m, widen(x)) for path, (m, x) in leaves.items()}
        with _only_flat_inside(leaves):
            return inner.init(mirror(params, positions))

    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        walk = Walk(grads, params, manifolds, extra)
        extra.pop("manifolds", None)
        if "value_fn" in extra:
            raise ValueError(
                "A line search inside lift would leave the manifold. Use rgeo.lbfgs, rgeo.cg or "
                "rgeo.gd, or leave out value_fn."
            )
        points = {path: leaf.x for path, leaf in walk.leaves.items()}
        positions = walk.map(lambda m, x, _: position(m, x), points)
        slopes = walk.map(lambda m, x, egrad: m.to_frame(x, m.gradient(x, egrad)), walk.given)
        with _only_flat_inside(walk.leaves):
            found, state = update_present(inner, slopes, state, mirror(params, positions), extra)
        steps = walk.map(lambda m, x, u: m.from_frame(x, m.carry(x, u)), found)
        return walk.updates({p: like_gradient(u, walk.given[p]) for p, u in steps.items()}), state

    return Transformation(init, update)


@contextlib.contextmanager
def _only_flat_inside(leaves: dict[Path, Leaf]) -> Iterator[None]:
    names = {path: curved_name(leaf.manifold) for path, leaf in leaves.items()}

    def refuse(path: Path, name: str | None) -> None:
        if name and names.get(path):
            raise ValueError(
                f"Leaf {show(path)} is on {names[path]} in lift, and on {name} again in the "
                "optimiser inside it, which would apply the metric twice. Lift an optax optimiser, "
                "or use rgeo's without lift."
            )

    with observing(refuse):
        yield
    for path, name in names.items():
        announce(path, name)


@derived((POINT,), COORDINATES, power=1, follows=("decay_update", "to_frame", "carry"))
def position(manifold: Manifold, x: Array) -> Array:
    """What `tx` takes for a parameter: `x`'s normal part, plus the way from the origin to `x`."""
    if not has(manifold, "decay_update", x):
        return x
    inward = decay_velocity(manifold, x, jnp.ones((), x.real.dtype))
    return x - manifold.carry(x, x) - manifold.to_frame(x, inward)


@form(
    position,
    Euclidean,
    stands_for=("decay_update", "log", "origin", "to_frame", "carry", "project_tangent"),
)
def _flat_position(flat: Euclidean, x: Array) -> Array:
    return x
