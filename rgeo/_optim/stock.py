"""Running a stock optax optimiser inside one of rgeo's."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rgeo._backend.dtypes import mixing_dtypes
from rgeo._leaves.paths import Path, PyTree, by_path, is_absent, replace
from rgeo._optim.state import map_mirrors, require_fit
from rgeo._optim.walk import Transformation


@mixing_dtypes()
def update_present(
    tx: Transformation,
    grads: dict[Path, Array],
    state: optax.OptState,
    params: PyTree,
    extra: dict[str, Any],
) -> tuple[dict[Path, Array], optax.OptState]:
    """Runs a stock optimiser, which knows nothing of missing gradients."""
    require_fit(state, jax.eval_shape(tx.init, params))
    values = {path: x for path, x in by_path(params).items() if not is_absent(x)}
    resting = values.keys() - grads.keys()
    whole = {path: jnp.zeros_like(values[path]) for path in resting} | grads

    before: list[dict[Path, Any]] = []

    def note(tree: PyTree) -> PyTree:
        before.append({path: b for path, b in by_path(tree).items() if not is_absent(b)})
        return tree

    def restore(tree: PyTree) -> PyTree:
        return replace(tree, {path: b for path, b in before.pop(0).items() if path in resting})

    if resting:
        map_mirrors(tx, note, state)
    updates, state = tx.update(replace(params, whole), state, params, **extra)
    found, state = by_path(updates), map_mirrors(tx, restore, state) if resting else state
    return {path: found[path] for path in grads}, state
