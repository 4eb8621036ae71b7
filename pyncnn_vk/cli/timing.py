"""Steady-state timing of a call."""

import time
from collections.abc import Callable

_WARM_UP_SHARE = 0.2
_FEWEST_RUNS = 3


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Repeats `call` for about `seconds`, and returns each duration after a warm-up that lets clocks rise."""
    _repeat(call, seconds * _WARM_UP_SHARE, 1)
    return _repeat(call, seconds * (1 - _WARM_UP_SHARE), _FEWEST_RUNS)


def _repeat(call: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < fewest:
        call()
        durations.append(time.perf_counter() - start)
    return durations
