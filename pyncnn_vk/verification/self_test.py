"""Runs every trial on a device, in a process of its own, since a driver may crash or hang."""

import multiprocessing
import signal
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal

from .. import gpu
from ..autotune import verdicts
from ..autotune.targets import explicit_precision, fast_paths, switched_off
from ..autotune.trials import TRIALS
from ..autotune.trust import run_trial
from ..autotune.verdicts import UPDATE_DRIVER, Fault
from ..compiler.precision import PRECISIONS
from ..errors import DeviceError, Error, RuntimeNotice

HOST_IMPORT = "host-import"
_PATIENCE_SECONDS = 120  # with one trial
_MOST_CRASHES = 5  # after which the rest are not run


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Literal["passed", "failed", "unused", "not run"]
    passed: list[str] = field(default_factory=list)  # the precisions
    fault: Fault | None = None
    earlier_fault: Fault | None = None  # which had a fast path switched off


def trial_names() -> list[str]:
    """The fast paths come first, so that the rest run on those that work."""
    return list(dict.fromkeys([HOST_IMPORT, *fast_paths(), *TRIALS]))


def self_test(info: gpu.DeviceInfo, names: Sequence[str]) -> Iterator[Outcome]:
    """An outcome for each name. Those of fast paths replace the verdicts on disk."""
    switched_off()  # a mistake there would fail every trial
    pending = list(names)
    for _ in range(_MOST_CRASHES):
        with closing(_in_a_process(info, pending.copy())) as outcomes:
            for outcome in outcomes:
                if outcome.name in fast_paths() and outcome.status != "unused":
                    verdicts.store_fault(info, outcome.name, outcome.fault)
                del pending[0]
                yield outcome
        if not pending:
            return
    yield from (Outcome(name, "not run") for name in pending)


def _in_a_process(info: gpu.DeviceInfo, names: list[str]) -> Generator[Outcome, None, None]:
    """Ends with the trial that ends the process."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=_serve, args=(theirs, info), daemon=True)
    worker.start()
    theirs.close()
    try:
        for name in names:
            try:
                ours.send(name)
                if not ours.poll(_PATIENCE_SECONDS):
                    yield _failed(name, f"it gave no result in {_PATIENCE_SECONDS} s")
                    return
                outcome = ours.recv()
            except (EOFError, ConnectionError):
                worker.join()
                yield _failed(name, f"it crashed the process, with status {worker.exitcode}")
                return
            yield outcome
    finally:
        worker.kill()
        worker.join()
        ours.close()


def _serve(parent: Any, info: gpu.DeviceInfo) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers for both
    warnings.simplefilter("ignore", RuntimeNotice)  # the outcomes say as much
    while True:
        parent.send(_try(info, parent.recv()))


def _try(info: gpu.DeviceInfo, name: str) -> Outcome:
    earlier, passed = verdicts.stored_faults(info).get(name), list[str]()
    try:
        device = gpu.open_device(info)
        if name == HOST_IMPORT:
            if info.host_import and not device.imports_host():
                return _failed(name, "the driver refuses imported memory, or loses what is written there")
            return Outcome(name, "passed" if info.host_import else "unused")
        for precision in ["fp32"] if TRIALS[name].fp32_only else _precisions(info):
            result = run_trial(device, name, PRECISIONS[precision])
            if isinstance(result, Fault):
                return _failed(name, *result, passed=passed)
            passed += [precision] * result
    except Error as error:
        return _failed(name, str(error).rstrip("."), passed=passed)
    return Outcome(name, "passed" if passed else "unused", passed, earlier_fault=earlier)


def _precisions(info: gpu.DeviceInfo) -> Iterator[str]:
    for name in PRECISIONS:
        try:
            yield explicit_precision(name, info).name
        except DeviceError:
            continue


def _failed(name: str, problem: str, remedy: str = UPDATE_DRIVER, passed: Sequence[str] = ()) -> Outcome:
    return Outcome(name, "failed", list(passed), Fault(problem, remedy))
