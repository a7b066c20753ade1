"""A base class for immutable values that are pytrees."""

import contextlib
import functools
from typing import Any, ClassVar, Self

import jax
import numpy as np


class Value:
    """Compares by value. Attributes in `leaf_fields` are leaves and the rest are static."""

    leaf_fields: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _register(cls)  # type: ignore[arg-type]
        return super().__new__(cls)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _identity(self) == _identity(other)

    def __hash__(self) -> int:
        return hash(_identity(self))


def _identity(value: object) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(value)
    return structure, *map(_leaf_identity, leaves)


def _leaf_identity(leaf: Any) -> Any:
    if isinstance(leaf, jax.core.Tracer):
        return id(leaf)
    numbers = np.asarray(leaf)
    return numbers.shape, tuple(numbers.ravel().tolist())


def _fresh(leaf: Any) -> Any:
    """JAX remembers the dtype that it gave a NumPy array, even after `jax_enable_x64` changes."""
    return leaf.view() if type(leaf) is np.ndarray else leaf


@functools.cache
def _register(cls: type[Value]) -> None:
    """Runs at the first construction, so that a subclass may register itself instead."""

    def flatten(value: Value) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, Any], ...]]:
        static = {name: item for name, item in vars(value).items() if name not in cls.leaf_fields}
        for name, item in static.items():
            if isinstance(item, jax.Array | np.ndarray):
                raise ValueError(
                    f"{cls.__name__}.{name} is an array, so it cannot be static. "
                    f"Add {name!r} to the class's leaf_fields."
                )
        keyed = [
            (jax.tree_util.GetAttrKey(name), _fresh(getattr(value, name)))
            for name in cls.leaf_fields
        ]
        return keyed, tuple(sorted(static.items()))

    def unflatten(static: tuple[tuple[str, Any], ...], leaves: Any) -> Value:
        # JAX passes placeholders here, which the constructor's checks would refuse.
        value = object.__new__(cls)
        vars(value).update(static, **dict(zip(cls.leaf_fields, leaves, strict=True)))
        return value

    with contextlib.suppress(ValueError):  # Raised if the class is registered already.
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
