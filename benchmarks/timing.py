"""Interleaved timing."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_TURN_SECONDS = 0.2
# PyTorch's idle workers spin for a while, which would slow whoever comes next.
_REST_SECONDS = 0.05


class Contender(NamedTuple):
    """`run` does one unit of work and waits for it. `verify` raises if its result is wrong."""

    run: Callable[[], object]
    verify: Callable[[], object] = lambda: None
    compile_seconds: float = 0.0
    temporaries: int = 0


def compiled(jitted: Any, *args: Any) -> tuple[Any, float]:
    """The program for these arguments, and the seconds that tracing and compiling it took."""
    start = time.perf_counter()
    return jitted.lower(*args).compile(), time.perf_counter() - start


def race(contenders: dict[str, Contender], rounds: int) -> dict[str, np.ndarray]:
    """Each contender's median seconds in each round. Within a round they take turns."""
    for contender in contenders.values():
        for _ in range(3):
            contender.run()
    turns = [[_turn(contender.run) for contender in contenders.values()] for _ in range(rounds)]
    for contender in contenders.values():
        contender.verify()
    return dict(zip(contenders, np.transpose(turns), strict=True))


def ratio(numerators: np.ndarray, denominators: np.ndarray, *, digits: int = 1) -> str:
    """The median of the rounds' ratios, with its quartiles."""
    low, median, high = np.percentile(numerators / denominators, [25, 50, 75])
    return f"{median:.{digits}f}× ({low:.{digits}f}–{high:.{digits}f})"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _turn(run: Callable[[], object]) -> float:
    time.sleep(_REST_SECONDS)
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < _TURN_SECONDS:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))
