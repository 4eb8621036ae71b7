#!/usr/bin/env python3
"""Time the speed set beside ncnn's Vulkan back end, host array to host array, with outputs checked.

The exit status is 1 if a model of ours fails, is wrong or could not be checked, or a target is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT))

from benchmarks import chart, report  # noqa: E402
from benchmarks.cases import add_corpus_option, select_cases  # noqa: E402
from benchmarks.measure import OURS, PEER, Bench, Settings  # noqa: E402
from benchmarks.targets import BESIDE_A_BASELINE, SECTIONS, UPSCALING, Targets  # noqa: E402
from benchmarks.worker import usable_cores  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_corpus_option(parser)
    add("--models", nargs="+", default=[], metavar="NAME", help="these models of the corpus instead")
    add("--others", action="store_true", help="the benchncnn graphs outside the speed set instead")
    add("--precision", choices=["auto", "fp16", "fp32"], default="auto", help="ncnn has fp16 unless fp32")
    add("--no-peer", action="store_true", help="do not run ncnn's Vulkan back end")
    add(
        "--targets",
        nargs="*",
        choices=[*SECTIONS, "upscaling", *BESIDE_A_BASELINE],
        help="measure these speed targets; with no names, all",
    )
    add(
        "--encoders",
        type=Path,
        default=Path("encoders"),
        metavar="FOLDER",
        help="the graphs that tools/models/convert_encoders.py made, for that target (default: %(default)s)",
    )
    add("--baseline", type=Path, metavar="FOLDER", help="a checkout of another version, to compare with")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the speed-ups")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--seconds", type=float, default=0.1, help="of each timing loop (default: %(default)s)")
    # With many sleeping processes on the GPU, ncnn's waits take longer, which would flatter us.
    add(
        "--jobs",
        type=int,
        default=min(usable_cores(), 4),
        help="models loaded at once (default: %(default)s)",
    )
    add("--timeout", type=float, default=120, help="seconds to wait for a worker (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    for section in BESIDE_A_BASELINE:
        if section in (arguments.targets or ()) and not arguments.baseline:
            parser.error(f"the target {section!r} needs --baseline FOLDER")
    if arguments.baseline and not (arguments.baseline / "pyncnn_vk" / "__init__.py").is_file():
        parser.error(f"--baseline: {arguments.baseline} has no pyncnn_vk folder")
    if arguments.baseline and arguments.targets is None:
        arguments.targets = ["baseline"]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    names = [name for item in arguments.models for name in item.split(",")]
    chosen = arguments.targets or [*SECTIONS, *BESIDE_A_BASELINE * bool(arguments.baseline)]
    sections = [part for x in chosen for part in (UPSCALING if x == "upscaling" else [x])]
    needs_corpus = not set(sections) <= {
        "convolutions",
        "encoders",
        "interpolation",
        "smoothed",
        "sweep",
        *UPSCALING,
    }
    cases = select_cases(arguments.corpus, names, arguments.others) if needs_corpus else []
    contenders = (OURS,) if arguments.no_peer else (OURS, PEER)
    settings = Settings(
        arguments.precision, arguments.seconds, arguments.timeout, contenders, arguments.baseline
    )
    start = time.perf_counter()

    def progress(message: str) -> None:
        print(f"{time.perf_counter() - start:5.1f} s: {message}", file=sys.stderr)

    def save(document: dict[str, object]) -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(document, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.jobs, progress)
        if arguments.targets is None:
            rows = bench.measure(cases, settings)
            report.show(rows, settings)
            document, right = report.as_json(rows), all(row.is_right for row in rows)
        else:
            targets = Targets(bench, arguments.corpus, cases, settings, arguments.encoders)
            right = targets.check(sections, save)
            document = targets.document
    save(document)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(document.get("speed", document)))
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
