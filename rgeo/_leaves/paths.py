"""Pytrees as dictionaries from paths to leaves."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import optax

Path = tuple[str, ...]
PyTree = Any

_MOST_SHOWN = 40


def is_absent(node: Any) -> bool:
    """Whether `node` stands for something left out, by the user or by `optax.masked`."""
    return node is None or isinstance(node, optax.MaskedNode)


def by_path(tree: PyTree, whole: type | tuple[type, ...] = ()) -> dict[Path, Any]:
    """Every leaf, absent ones too. Nodes of the types in `whole` count as leaves."""
    leaves, _ = jax.tree.flatten_with_path(tree, _leaf_test(whole))
    return {_names(keys): leaf for keys, leaf in leaves}


def replace(tree: PyTree, leaves: dict[Path, Any], whole: type | tuple[type, ...] = ()) -> PyTree:
    """`tree` with new leaves at the given paths."""
    return jax.tree.map_with_path(
        lambda keys, leaf: leaves.get(_names(keys), leaf), tree, is_leaf=_leaf_test(whole)
    )


def show(path: Path) -> str:
    return repr("/".join(path) or "<root>")


def show_all(paths: Iterable[Path]) -> str:
    shown = [show(path) for path in paths]
    more = f" and {len(shown) - _MOST_SHOWN} more" if len(shown) > _MOST_SHOWN else ""
    return ", ".join(shown[:_MOST_SHOWN]) + more


def _leaf_test(whole: type | tuple[type, ...]) -> Callable[[Any], bool]:
    return lambda node: is_absent(node) or isinstance(node, whole)


def _names(keys: tuple[Any, ...]) -> Path:
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in keys)
