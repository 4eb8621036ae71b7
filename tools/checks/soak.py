#!/usr/bin/env python3
"""Run the bundled model for long, on changing shapes, then load and close it again and again.

The exit status is 1 if host or device memory grows once the caches are full, or if an input ever gives other
bits than it gave at first. It is 2 if the model cannot run at all.
"""

import argparse
import ctypes
import gc
import hashlib
import itertools
import os
import random
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(CHECKOUT))

from pyncnn_vk import Error, Net  # noqa: E402
from pyncnn_vk.net import planner_of  # noqa: E402

MODEL = CHECKOUT / "models" / "upscale2x.param"
ROUNDS = 4  # in each phase. The first fills the caches, and the others are compared with it.
SMALLEST_SIDE = 4
HELD = 3  # resident results
SHAPES_OF_CYCLES = 4  # a Net's first shape gets pipelines of its own, which the driver then keeps
PR_SET_THP_DISABLE = 41
Shape = tuple[int, int]


class Usage(NamedTuple):
    host_bytes: int
    python_objects: int
    device_bytes: int


# Growth that is not a leak: allocators fragment, and which plans are cached changes.
SLACK = Usage(host_bytes=16 << 20, python_objects=5000, device_bytes=64 << 10)


def resident_bytes() -> int:
    """The process's memory. Some systems give only its peak, which a leak raises too."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[2]
    if sys.platform == "linux":
        # Pages of libraries come and go as the kernel reclaims them, so they do not count.
        _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
        return (resident - of_files) * os.sysconf("SC_PAGE_SIZE")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def refuse_huge_pages() -> None:
    """Linux merges pages into huge ones at times of its own, which can add 16 MiB to the resident size."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class Soak:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        sides = range(SMALLEST_SIDE, options.size + 1)
        self._shapes = random.Random(0).sample(list(itertools.product(sides, sides)), options.shapes)
        self._picture = np.random.default_rng(0).random((3, options.size, options.size), np.float32)
        self._digests: dict[Shape, bytes] = {}
        self._is_resident, self._held = False, deque[object](maxlen=HELD)
        self.changed: set[Shape] = set()

    def runs(self) -> Iterator[Usage]:
        """Every round visits all the shapes, and stays with each for a few runs."""
        with self._load() as net:
            print(f"{self._options.runs} runs over {len(self._shapes)} shapes, on {net.device}")
            for count in shares(self._options.runs):
                for run in range(count):
                    self._run(net, self._shapes[run * len(self._shapes) // count])
                self._held.clear()
                yield usage(net)

    def cycles(self) -> Iterator[Usage]:
        print(f"{self._options.cycles} cycles of load, run and close")
        shapes = itertools.cycle(self._shapes[: min(SHAPES_OF_CYCLES, self._options.cycles // ROUNDS)])
        for count in shares(self._options.cycles):
            for shape in itertools.islice(shapes, count):
                with self._load() as net:
                    self._run(net, shape)
            self._held.clear()
            yield usage(net)

    def _load(self) -> Net:
        return Net.load(MODEL, device=self._options.device)

    def _run(self, net: Net, shape: Shape) -> None:
        """Every other result stays on the device for a while, and is fed to a further run."""
        x, self._is_resident = self._picture[:, : shape[0], : shape[1]], not self._is_resident
        y = net.extract("out0", x, resident=self._is_resident)
        if self._is_resident:
            self._held.append(y)
            y = net.extract("out0", {"out0": y})
        digest = hashlib.sha256(y).digest()
        if self._digests.setdefault(shape, digest) != digest:
            self.changed.add(shape)


def shares(total: int) -> list[int]:
    return [len(range(number, total, ROUNDS)) for number in range(ROUNDS)]


def usage(net: Net) -> Usage:
    gc.collect()
    return Usage(resident_bytes(), sys.getallocatedblocks(), planner_of(net).backend.device.allocated_bytes)


def grown(rounds: Iterable[Usage]) -> list[str]:
    """Prints the usage after each round, and names what is higher after the last than after the first."""
    seen = []
    for now in rounds:
        seen.append(now)
        print("".join(f"{value:15,} {name}" for name, value in now._asdict().items()), flush=True)
    figures = zip(Usage._fields, seen[0], seen[-1], SLACK, strict=True)
    return [
        f"{name} grew by {last - first:,}" for name, first, last, slack in figures if last > first + slack
    ]


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=5000, help="runs of one Net")
    parser.add_argument("--shapes", type=int, default=300, help="different input shapes among them")
    parser.add_argument("--cycles", type=int, default=200, help="Nets to load, run once and close")
    parser.add_argument("--size", type=int, default=160, help="the longest side of an input")
    parser.add_argument("--device", default="vulkan", help="an index or part of a Vulkan device's name")
    options = parser.parse_args(arguments)
    most = max(options.size - SMALLEST_SIDE + 1, 0) ** 2
    if not 0 < options.shapes <= most:
        parser.error(f"--shapes must be positive, and --size {options.size} allows at most {most}")
    if options.runs < ROUNDS * options.shapes or options.cycles < ROUNDS:
        parser.error(f"--runs must be at least {ROUNDS} times --shapes, and --cycles at least {ROUNDS}")
    if options.device in ("cpu", "auto"):
        parser.error("--device must name a Vulkan device")
    return options


def main(arguments: list[str] | None = None) -> int:
    refuse_huge_pages()
    soak, start = Soak(parse_options(arguments)), time.perf_counter()
    try:
        faults = [f"over the runs, {fault}" for fault in grown(soak.runs())]
        faults += [f"over the cycles, {fault}" for fault in grown(soak.cycles())]
    except Error as error:
        print(error, file=sys.stderr)
        return 2
    if soak.changed:
        faults.append(f"the result changed for {len(soak.changed)} shapes, such as {min(soak.changed)}")
    verdict = "FAILED: " + "; ".join(faults) if faults else "Memory is flat and results repeat"
    print(f"{verdict} ({time.perf_counter() - start:.0f} s)")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
