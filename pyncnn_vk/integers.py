"""Integer division and rounding that go up.

`ceil_div` and `round_up` use only negation, `//` and `*`, so they also work on NumPy arrays, and on a `Dim`
without pinning it.
"""

from typing import Any, overload


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Any, divisor: Any) -> Any: ...
def ceil_div(dividend: Any, divisor: Any) -> Any:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def round_up(value: int, step: int) -> int:
    """The least multiple of `step` that is at least `value`."""
    return ceil_div(value, step) * step


def rounded(count: int) -> int:
    """Rounds up to three significant bits, so that near sizes can share a buffer, a command or a tile."""
    return round_up(count, 1 << max(count.bit_length() - 3, 0))
