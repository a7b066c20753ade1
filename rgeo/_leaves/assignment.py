"""Pairs each leaf with its manifold, and with its entry in a matching tree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rgeo._leaves.parameter import ManifoldParameter
from rgeo._leaves.paths import Path, PyTree, by_path, is_absent, show, show_all
from rgeo._leaves.patterns import Manifolds, parse, winning_rules
from rgeo._leaves.static import NUMBERS
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds.euclidean import Euclidean


class Leaf(NamedTuple):
    manifold: Manifold
    x: Array


def assign(params: PyTree, manifolds: Manifolds) -> dict[Path, Leaf]:
    """The leaves that can be optimised, each checked against its manifold.

    Unmatched leaves are Euclidean. Those that hold no floating-point numbers (a counter,
    a key, an activation function) are left out, unless a pattern matches nothing else.
    """
    values = by_path(params, ManifoldParameter)
    for path, value in values.items():
        if isinstance(value, ManifoldParameter):
            raise ValueError(
                f"Leaf {show(path)} is a ManifoldParameter, but parameters must be plain arrays. "
                "Call params, manifolds = rgeo.split(tree) first."
            )
    rules = winning_rules(parse(manifolds), values)
    served = {rule.pattern for path, rule in rules.items() if _is_inexact(values[path])}
    leaves = {}
    for path, value in values.items():
        # A pattern that finds nothing else to move was meant for this leaf, so that is an error.
        if path in rules and (_is_inexact(value) or rules[path].pattern not in served):
            leaves[path] = _checked(path, rules[path].value, value)
        elif _is_inexact(value):
            leaves[path] = Leaf(Euclidean(), _as_array(value))
    return leaves


def curved_name(manifold: Manifold) -> str | None:
    """The manifold's name, or `None` if steps on it are simply added."""
    return None if isinstance(manifold, Euclidean) else type(manifold).__name__


def match(tree: PyTree, params: PyTree, leaves: dict[Path, Leaf], what: str) -> dict[Path, Array]:
    """The arrays of `tree`, a gradient or an update, for the leaves that have one."""
    entries, known = by_path(tree), by_path(params)
    arrays = {}
    for path, entry in entries.items():
        if is_absent(entry) or getattr(entry, "dtype", None) == jax.dtypes.float0:
            continue
        if path not in known or is_absent(known[path]):
            raise ValueError(
                f"There is {what} for {show(path)}, but no such parameter. "
                f"The parameters are {show_all(known)}."
            )
        if path not in leaves:
            raise ValueError(
                f"Leaf {show(path)} has {what}, but it holds no floating-point numbers. "
                "Cast it to a dtype such as float32, or pass None for it."
            )
        x, arrays[path] = leaves[path].x, jnp.asarray(entry)
        if arrays[path].shape != x.shape or jnp.iscomplexobj(entry) > jnp.iscomplexobj(x):
            raise ValueError(
                f"Leaf {show(path)} is {describe(x)}, but it has {what} that is "
                f"{describe(arrays[path])}. Pass a tree that mirrors the parameters."
            )
    for path in leaves:
        if not any(path[:end] in entries for end in range(len(path) + 1)):
            raise ValueError(f"Leaf {show(path)} lacks {what}. Pass None to leave it alone.")
    return arrays


def describe(array: Any) -> str:
    if is_absent(array):
        return "absent"
    return f"{jnp.result_type(array)} of shape {jnp.shape(array)}"


def _as_array(value: Any) -> Array:
    """With a firm dtype, as it will have after one step, so that the second compiles nothing."""
    return jnp.asarray(value, jnp.result_type(value))


def _is_inexact(value: Any) -> bool:
    return isinstance(value, NUMBERS) and jnp.issubdtype(jnp.result_type(value), jnp.inexact)


def _checked(path: Path, manifold: Manifold, value: Any) -> Leaf:
    if not isinstance(value, NUMBERS):
        raise ValueError(
            f"Leaf {show(path)} is on {manifold}, but it is a {type(value).__name__}, not an "
            "array. Narrow the pattern."
        )
    x = _as_array(value)
    try:
        manifold.validate(x.shape, x.dtype)
    except ValueError as error:
        raise ValueError(f"Leaf {show(path)}: {error}") from None
    return Leaf(manifold, x)
