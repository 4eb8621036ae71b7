"""Fails a job whose results are wrong."""

from benchmarks.cases import Arrays
from benchmarks.measure import tolerance, worst_error


def check(results: Arrays, expected: Arrays) -> None:
    if (error := worst_error(results, expected)) > tolerance("auto"):
        raise RuntimeError(f"wrong result in {', '.join(results)}: the error is {error:.2g}")
