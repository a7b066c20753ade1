"""Rates, decay rates and dtypes, as users and `optax.inject_hyperparams` give them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from rgeo._backend.dtypes import epsilon, widen, working_dtype
from rgeo._backend.tracers import is_traced
from rgeo._numerics.arguments import require, require_non_negative

Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")
Rate: TypeAlias = ArrayLike | optax.Schedule

_DECAY_RATES = frozenset({"b1", "b2", "beta", "decay", "rho", "adam_b1", "adam_b2"})


def require_rate(rate: Rate, name: str = "learning_rate") -> None:
    if not callable(rate):
        require_non_negative(**{name: rate})


def rate_at(learning_rate: Rate, count: ArrayLike) -> ArrayLike:
    return learning_rate(count) if callable(learning_rate) else learning_rate


def require_decay_rate(**values: Any) -> None:
    for name, value in values.items():
        require(name, value, lambda v: (v >= 0) & (v < 1), "a number in [0, 1)")


def require_buffer_dtype(**values: Any) -> None:
    for name, value in values.items():
        try:
            fits = value is None or jax.dtypes.issubdtype(np.dtype(value), np.inexact)
        except TypeError:
            fits = False
        if not fits:
            raise ValueError(
                f"{name} must be None or a floating-point dtype such as jnp.bfloat16, but it is "
                f"{value!r}. Under optax.inject_hyperparams, list it in static_args."
            )


def injectable(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
    """For an optimiser's maker. `optax.inject_hyperparams` casts numbers to the parameters' dtype.

    They are made real, and float32 or wider, again.
    """

    @functools.wraps(make)
    def made(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
        named = {name: _restored(value, name in _DECAY_RATES) for name, value in kwargs.items()}
        return make(*map(_restored, args), **named)

    return made


def _restored(value: Any, is_decay_rate: bool = False) -> Any:
    if not isinstance(value, jax.Array) or not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    if jnp.iscomplexobj(value):
        return value.real if is_traced(value) or not np.any(np.imag(np.asarray(value))) else value
    if is_decay_rate and value.dtype != working_dtype(value.dtype):
        # bfloat16 rounds 0.999 to 1. The middle of all that rounds so is 0.999 again.
        return jnp.where(value == 1, 1 - epsilon(value) / 8, widen(value))
    return widen(value)
