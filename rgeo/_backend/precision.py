"""The precision of matrix products in a user's function."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def full_precision(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, with products that keep every bit unless the user has said otherwise.

    By default a float32 product keeps 10 bits on a GPU and 7 on a TPU, and neither a line search
    nor a Metropolis test survives that noise. A product's own `precision=` still holds, and so
    does `jax.default_matmul_precision`, inside `fun` or around the call.
    """

    @functools.wraps(fun, updated=())
    def precise(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return fun(*args, **kwargs)

    return precise
