#!/usr/bin/env python3
"""Time the speed set beside ncnn's Vulkan back end, host array to host array, with outputs checked.

The exit status is 1 if a model of ours fails, is wrong or could not be checked.
"""

import argparse
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT))

from benchmarks import report  # noqa: E402
from benchmarks.cases import add_corpus_option, select_cases  # noqa: E402
from benchmarks.measure import Settings, measure  # noqa: E402
from benchmarks.worker import usable_cores  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_corpus_option(parser)
    add("--models", nargs="+", default=[], metavar="NAME", help="these models of the corpus instead")
    add("--others", action="store_true", help="the benchncnn graphs outside the speed set instead")
    add("--precision", choices=["auto", "fp16", "fp32"], default="auto", help="ncnn has fp16 unless fp32")
    add("--no-peer", action="store_true", help="do not run ncnn's Vulkan back end")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--seconds", type=float, default=0.3, help="of each timing loop (default: %(default)s)")
    add("--jobs", type=int, default=usable_cores(), help="models loaded at once (default: %(default)s)")
    add("--timeout", type=float, default=120, help="seconds to wait for a worker (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    names = [name for item in arguments.models for name in item.split(",")]
    cases = select_cases(arguments.corpus, names, arguments.others)
    settings = Settings(arguments.precision, arguments.seconds, arguments.timeout, not arguments.no_peer)
    start = time.perf_counter()

    def progress(message: str) -> None:
        print(f"{time.perf_counter() - start:5.1f} s: {message}", file=sys.stderr)

    rows = []
    for first in range(0, len(cases), arguments.jobs):
        rows += measure(cases[first : first + arguments.jobs], settings, progress)
    progress("done")
    report.show(rows, settings)
    if arguments.json:
        report.write_json(arguments.json, rows, settings)
    return 0 if all(row.is_right for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
