"""optax's Muon, for the leaves that are not orthonormal."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax

from rgeo._backend.sharding import mesh_of, partitioned, with_type
from rgeo._backend.tracers import is_traced
from rgeo._leaves.paths import PyTree, by_path, is_absent, replace, show
from rgeo._leaves.patterns import Rule, choose, flatten
from rgeo._optim.walk import Transformation

# The axes of a matrix's inputs, and those of its outputs.
MatrixAxes = tuple[int | tuple[int, ...], int | tuple[int, ...]]
_NUMBER = float | np.floating | np.ndarray | jax.Array


def free_muon(axes: MatrixAxes | Mapping[Any, Any] | None, **options: Any) -> Transformation:
    """`optax.contrib.muon(**options)`, whose matrices may be named by path patterns."""
    if axes is not None and options["muon_weight_dimension_numbers"] is not None:
        raise ValueError(
            "matrix_axes and muon_weight_dimension_numbers both say which axes form a matrix. "
            "Give one of them."
        )
    rules = None if axes is None else tuple(map(_checked, flatten(axes)))
    # Numbers are arguments of the compiled update, so a new rate compiles nothing.
    leaves, structure = jax.tree.flatten(options)
    numbers = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, _NUMBER)}
    settings = rules, structure, tuple(None if i in numbers else s for i, s in enumerate(leaves))

    def update(grads: PyTree, state: optax.OptState, params: PyTree = None, **extra: Any) -> Any:
        run = _update if is_traced((grads, numbers)) else _compiled_update
        return run(settings, numbers, grads, state, params)

    return Transformation(_build(settings, numbers).init, update)


def _update(settings: Any, numbers: Any, grads: PyTree, state: Any, params: PyTree) -> Any:
    found = partitioned(
        lambda numbers, *args: _build(settings, numbers).update(*args),
        numbers,
        grads,
        state,
        params,
    )
    return jax.tree.map(
        lambda new, old: with_type(new, jax.typeof(old), mesh_of(grads)), found, (grads, state)
    )


# Outside jit, optax's loop would be compiled anew in every step.
_compiled_update = jax.jit(_update, static_argnums=0)


def _build(settings: Any, numbers: dict[int, Any]) -> optax.GradientTransformation:
    rules, structure, leaves = settings
    options = structure.unflatten(numbers.get(i, leaf) for i, leaf in enumerate(leaves))
    if rules is not None:
        options["muon_weight_dimension_numbers"] = functools.partial(_dimension_numbers, rules)
    return optax.contrib.muon(**options)


def _checked(rule: Rule) -> Rule:
    sides = (
        [np.atleast_1d(side) for side in rule.value] if isinstance(rule.value, tuple | list) else []
    )
    if len(sides) != 2 or any(side.dtype.kind != "i" or side.ndim != 1 for side in sides):
        raise ValueError(
            "matrix_axes must be a pair of input and output axes, such as (-2, -1), or a dict from "
            f"path patterns to such pairs, but it has {rule.value!r}."
        )
    return Rule(rule.pattern, tuple(tuple(side.tolist()) for side in sides))


def _dimension_numbers(rules: tuple[Rule, ...], tree: PyTree) -> PyTree:
    leaves, found = by_path(tree), {}
    chosen = choose(list(rules), leaves)
    for path, leaf in leaves.items():
        if is_absent(leaf):
            continue
        sides = (
            chosen.get(path, ((0,), (1,)) if leaf.ndim == 2 else None) if leaf.ndim > 1 else None
        )
        axes = [axis for side in sides or () for axis in side]
        if len({axis % leaf.ndim for axis in axes if -leaf.ndim <= axis < leaf.ndim}) < len(axes):
            raise ValueError(
                f"Leaf {show(path)} has the shape {leaf.shape}, which lacks the distinct axes "
                f"{sides}. Give it a pattern of its own in matrix_axes."
            )
        found[path] = sides and optax.contrib.MuonDimensionNumbers(*sides)
    return replace(tree, found, keep_boxes=True)
