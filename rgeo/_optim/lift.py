"""Any optax optimiser, run in a manifold's frame coordinates."""

import contextlib
from typing import Any

import jax
import optax

from rgeo._backend.dtypes import mixing_dtypes, widen
from rgeo._leaves.assignment import Leaf, assign, curved_name
from rgeo._leaves.paths import Path, PyTree, mirror, show
from rgeo._leaves.patterns import Manifolds
from rgeo._optim.optimizer import returning
from rgeo._optim.stock import update_present
from rgeo._optim.walk import OBSERVER, Transformation, Walk, as_transformation


def lift(
    tx: optax.GradientTransformation | optax.MultiSteps, manifolds: Manifolds
) -> Transformation:
    """Runs an optax optimiser on manifolds, at its usual rate. On Euclidean leaves it is `tx`.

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
        An optimiser, for `rgeo.apply_updates` or `optax.apply_updates`.

    Raises:
        ValueError: In `init`, if a start is off its manifold or `tx` is Riemannian already.

    Examples:
        >>> tx, x = rgeo.lift(optax.lion(0.1), rgeo.Sphere()), jnp.array([1.0, 0.0])
        >>> tx.update(jnp.array([5.0, -7.0]), tx.init(x), x)[0][1]
        Array(0.1, dtype=float32)
    """
    inner = as_transformation("lift", tx)

    def init(params: PyTree) -> optax.OptState:
        leaves = assign(params, manifolds)
        positions = mirror(params, {path: m._position(widen(x)) for path, (m, x) in leaves.items()})
        _refuse_second_metric(inner, positions, leaves)
        return inner.init(positions)

    def update(
        grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        walk = Walk(grads, params, manifolds, extra)
        if "value_fn" in extra:
            raise ValueError(
                "A line search inside lift would leave the manifold. Use rgeo.lbfgs, rgeo.cg or "
                "rgeo.gd, or leave out value_fn."
            )
        points = {path: leaf.x for path, leaf in walk.leaves.items()}
        positions = walk.map(lambda m, x, _: m._position(x), points, restacked=False)
        slopes = walk.map(
            lambda m, x, egrad: m.to_frame(x, m.gradient(x, egrad)), walk.given, restacked=False
        )
        flat = {name: value for name, value in extra.items() if name not in ("manifolds", OBSERVER)}
        found, state = update_present(inner, slopes, state, mirror(params, positions), flat)
        return walk.updates(walk.map(lambda m, x, u: m.from_frame(x, m.carry(x, u)), found)), state

    return returning(Transformation(init, update), manifolds)


def _refuse_second_metric(tx: Transformation, positions: PyTree, leaves: dict[Path, Leaf]) -> None:
    """Traces one update, to see whether `tx` has a curved leaf on a manifold too."""
    outer = {path: name for path, leaf in leaves.items() if (name := curved_name(leaf.manifold))}
    inner: dict[Path, str | None] = {}

    @mixing_dtypes()
    def first_update(x: PyTree) -> Any:
        return tx.update(x, tx.init(x), x, **{OBSERVER: inner.__setitem__})

    if outer:
        with contextlib.suppress(TypeError, ValueError):  # It may ask for more, such as the loss.
            jax.eval_shape(first_update, positions)
    for path, name in outer.items():
        if inner.get(path):
            raise ValueError(
                f"Leaf {show(path)} is on {name} in lift, and on {inner[path]} again in the "
                "optimiser inside it, which would apply the metric twice. Lift an optax optimiser, "
                "or use rgeo's without lift."
            )
