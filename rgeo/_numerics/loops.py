"""Control flow that stays cheap under `vmap`, and that can show its progress."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rgeo._numerics.arguments import is_traced

Carry = TypeVar("Carry")


def while_loop(
    goes_on: Callable[[Carry], Array], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """`lax.while_loop`, but in Python outside `jit`, where each new closure would be compiled."""
    while not is_traced(carry) and not is_traced(flag := goes_on(carry)):
        if not flag:
            return carry
        carry = step(carry)
    return lax.while_loop(goes_on, step, carry)


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    entries: Any,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """`lax.scan`, likewise."""
    if is_traced((carry, entries)):
        return lax.scan(step, carry, entries, reverse=reverse)
    leaves, structure = jax.tree.flatten(entries)
    rows, found = list(zip(*map(jnp.unstack, leaves), strict=True)), []
    for row in reversed(rows) if reverse else rows:
        carry, result = step(carry, jax.tree.unflatten(structure, row))
        found.append(result)
    return carry, jax.tree.map(
        lambda *parts: jnp.stack(parts), *(found[::-1] if reverse else found)
    )


def when(condition: Array, f: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`f(carry)` if the condition holds, else `carry`.

    Under `vmap`, `lax.cond` would always run `f`. A loop runs it only if some member needs it.
    """
    once = lambda state: (jnp.zeros_like(condition), f(state[1]))  # noqa: E731
    return while_loop(lambda state: state[0], once, (condition, carry))[1]


def report(due: Array, line: str, **values: Any) -> None:
    """Prints a formatted line to stderr from inside compiled code, if it is due."""

    def show(due: Any, **values: Any) -> None:
        if due:  # Under vmap, this is called for every member.
            print(line.format(**values), file=sys.stderr, flush=True)

    lax.cond(due, lambda: jax.debug.callback(show, due, **values), lambda: None)
