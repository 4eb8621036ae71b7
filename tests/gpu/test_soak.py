"""tools/checks/soak.py, tiny: it passes, and it notices what it is meant to."""

import pytest

from support.processes import run_python

pytestmark = pytest.mark.vulkan

TINY = """
    import runpy
    from pyncnn_vk.runtime import runner_cache
    runner_cache.CAPACITY = 3  # so that plans are evicted, as in the full soak
    sys.argv[1:] = "--runs 48 --shapes 6 --cycles 4 --size 8".split()
    runpy.run_path("tools/checks/soak.py", run_name="__main__")
"""
FAULTS = """
    import numpy as np
    from pyncnn_vk import Net
    from pyncnn_vk.net import planner_of
    leaked = []

    def extract(net, output, x, resident=False):
        device = planner_of(net).backend.device
        leaked.append((b"x" * 2**20, [[] for _ in range(500)], device.buffer(8192, "device")))
        return np.float32([len(leaked)])

    Net.extract = extract
"""


def test_memory_is_flat_and_results_repeat():
    done = run_python(TINY)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_leaks_and_changing_results_are_reported():
    done = run_python(FAULTS, TINY)
    assert done.returncode == 1, done.stderr
    for fault in ("host_bytes grew", "python_objects grew", "device_bytes grew", "changed for 6 shapes"):
        assert fault in done.stdout.splitlines()[-1]
