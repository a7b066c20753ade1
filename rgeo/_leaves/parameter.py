"""Declaring a manifold beside its value."""

import dataclasses
from typing import Any

import jax

from rgeo._leaves.paths import Path, PyTree, by_path, metadata, replace, show
from rgeo._leaves.patterns import Manifolds, choose, parse
from rgeo.manifolds._core.manifold import Manifold
from rgeo.manifolds.euclidean import Euclidean


@dataclasses.dataclass(frozen=True, eq=False)
class ManifoldParameter:
    """A value and the manifold that it lives on, for `rgeo.split` to take apart.

    Attributes:
        value: An array, or a tree of them.
        manifold: The manifold of each of those arrays.

    Raises:
        ValueError: If `manifold` is not a manifold, or `value` is declared on another one already.

    Examples:
        >>> rgeo.split(rgeo.ManifoldParameter(jnp.eye(2), rgeo.Stiefel()))[1]
        Stiefel(metric='euclidean')
    """

    value: Any
    manifold: Manifold

    def __post_init__(self) -> None:
        if not isinstance(self.manifold, Manifold):
            raise ValueError(
                "ManifoldParameter takes a value and then a manifold such as Sphere(), but "
                f"the second argument is {self.manifold!r}."
            )
        inner = _declarations(self.value)
        for path, declared in inner.items():
            if declared.manifold != self.manifold:
                raise ValueError(
                    f"{f'Leaf {show(path)}' if path else 'This parameter'} is on "
                    f"{declared.manifold} already and cannot be declared on {self.manifold} "
                    "too. To move it, declare its .value."
                )
        object.__setattr__(self, "value", _unwrap(self.value))


def split(tree: PyTree) -> tuple[PyTree, Manifolds]:
    """Separates a tree with `ManifoldParameter`s into plain `params` and `manifolds`.

    A Flax NNX variable may declare its manifold as metadata instead, with `manifold=`. It stays
    the variable that it is.

    Args:
        tree: Any pytree. Leaves that declare no manifold are Euclidean.

    Returns:
        The tree with each `ManifoldParameter` replaced by its value, and a dict from paths to
        manifolds. If `tree` is itself a `ManifoldParameter`, the second is its one manifold.

    Raises:
        ValueError: If a leaf with a manifold and one without have the same path.

    Examples:
        >>> tree = {"w": rgeo.ManifoldParameter(jnp.eye(2), rgeo.Stiefel()), "b": jnp.zeros(2)}
        >>> params, manifolds = rgeo.split(tree)
        >>> manifolds
        {'w': Stiefel(metric='euclidean')}
    """
    params = _unwrap(tree)
    if isinstance(tree, ManifoldParameter):
        return params, tree.manifold
    declared = metadata(tree, "manifold")
    declared |= {path: leaf.manifold for path, leaf in _declarations(tree).items()}
    manifolds = {"/".join(path): manifold for path, manifold in declared.items()}
    # The pattern "a" also covers a neighbour that is named "a/b".
    for path in choose(parse(manifolds), by_path(params)):
        if not any(path[:end] in declared for end in range(len(path) + 1)):
            if "/".join(path) in manifolds:
                raise ValueError(f"Two leaves have the path {show(path)}. Rename one.")
            manifolds["/".join(path)] = Euclidean()
    return params, manifolds


def _declarations(tree: PyTree) -> dict[Path, ManifoldParameter]:
    leaves = by_path(tree, ManifoldParameter)
    return {path: leaf for path, leaf in leaves.items() if isinstance(leaf, ManifoldParameter)}


def _unwrap(tree: PyTree) -> PyTree:
    values = {path: leaf.value for path, leaf in _declarations(tree).items()}
    return replace(tree, values, ManifoldParameter)


def _unflatten(_: None, children: Any) -> ManifoldParameter:
    parameter = object.__new__(ManifoldParameter)  # JAX's placeholders would fail the checks.
    vars(parameter).update(zip(("value", "manifold"), children, strict=True))
    return parameter


jax.tree_util.register_pytree_node(
    ManifoldParameter, lambda parameter: ((parameter.value, parameter.manifold), None), _unflatten
)
