"""Named tuples that can gain fields without breaking the code that unpacks them."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax


@dataclass_transform(frozen_default=True)
class Record(tuple[Any, ...]):
    """A pytree of all its fields, and a tuple of those that have no default."""

    _fields: ClassVar[tuple[str, ...]]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
        fields = list(inspect.signature(cls.__init__).parameters.values())[1:]
        cls.__signature__ = inspect.Signature(fields)
        cls._fields = tuple(field.name for field in fields if field.default is field.empty)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        given = cls.__signature__.bind(*args, **kwargs)
        given.apply_defaults()
        record = super().__new__(cls, given.args[: len(cls._fields)])
        vars(record).update(given.arguments)
        return record

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        return cls(*values)

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)
