"""A benchmark worker that crashes or hangs is an error of its own, not the end of the run."""

import os
from importlib import import_module
from pathlib import Path

import pytest

JOBS = """
import os, time

def crash():
    yield "loaded"
    os.write(2, b"last words")
    os._exit(7)

def cores():
    while True:
        yield os.sched_getaffinity(0)

def hang():
    time.sleep(60)
    yield
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    (tmp_path / "unruly_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "tools")
    return import_module("benchmarks.worker"), import_module("unruly_jobs")


def test_a_crash_is_reported_with_its_last_words(modules, tmp_path):
    workers, jobs = modules
    worker = workers.Worker(jobs.crash, scratch=tmp_path, timeout=60)
    assert worker.receive() == "loaded"
    worker.resume()
    with pytest.raises(workers.WorkerError, match="exit status 7: last words"):
        worker.receive()


def test_a_hang_is_cut_short(modules, tmp_path):
    workers, jobs = modules
    worker = workers.Worker(jobs.hang, scratch=tmp_path, timeout=0.2)
    with pytest.raises(workers.WorkerError, match="no answer"):
        worker.receive()
    worker.reap(1)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux moves a worker")
def test_a_job_that_was_moved_can_still_use_every_core(modules, tmp_path):
    workers, jobs = modules
    worker = workers.Worker(jobs.cores, scratch=tmp_path, timeout=60)
    for _ in range(3):
        assert worker.receive() == os.sched_getaffinity(0)
        worker.resume()
    worker.reap(0)
