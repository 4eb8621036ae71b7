"""Series of shapes on one Net, which must give the bits of a Net that has seen no other."""

import os
import shutil
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np

from pyncnn_vk import InputError
from pyncnn_vk.compiler.passes import capacity
from pyncnn_vk.gpu.disk_cache import cache_folder
from pyncnn_vk.net import planner_of
from pyncnn_vk.plan import file_format


def larger_inputs(inputs, accepts, steps=(1, 6, 2)):
    """For each step, the inputs with that much more along every axis that the model leaves free.

    The values are the old ones, and so stay within the layers' domains.
    """

    def grown(axes, step):
        return {
            name: np.resize(np.roll(x, step), [n + step * ((name, a) in axes) for a, n in enumerate(x.shape)])
            for name, x in inputs.items()
        }

    free = set()
    for group in _axes_that_may_belong_together(inputs):
        if not group <= free and accepts(grown(free | group, steps[0])):
            free |= group
    return [feeds for step in steps if accepts(feeds := grown(free, step))]


def _axes_that_may_belong_together(inputs):
    groups = {}
    for kind in ("extent", "from the end", "from the start", "alone"):
        for name, x in inputs.items():
            for axis, extent in enumerate(x.shape):
                place = {"from the end": axis - x.ndim, "from the start": axis, "alone": (name, axis)}
                groups.setdefault((extent, place.get(kind)), set()).add((name, axis))
    return dict.fromkeys(map(frozenset, groups.values()))


def forget_plans(net):
    """So that the first shape, too, is next served by a plan for a range of shapes."""
    for runner in planner_of(net).backend._runners:
        runner.finders.clear()
    for path in (cache_folder() / "plans").glob("*/*-exact-*"):
        path.unlink()


@contextmanager
def plans_on_disk():
    """Within it, Nets store their plans and find those of earlier Nets."""
    try:
        with mock.patch.dict(os.environ, PYNCNN_VK_PLAN_CACHE_MB="100"):
            yield
    finally:
        for folder in ("plans", "outlines"):
            shutil.rmtree(cache_folder() / folder, ignore_errors=True)


@contextmanager
def without_known_results():
    """Within it, a stored plan has to load and call each of its host functions."""
    real = file_format.from_bytes

    def from_bytes(data):
        plan = real(data)
        for results in plan.functions.known:
            results.clear()
        return plan

    with mock.patch.object(file_format, "from_bytes", from_bytes):
        yield


def run_on_nan(net, inputs, outputs, batch=False):
    """Whatever a later run wrongly reads of this one's memory will show."""
    with suppress(InputError):  # a host layer may refuse it
        net.run(
            {name: np.full(x.shape, np.nan, np.float32) for name, x in inputs.items()}, outputs, batch=batch
        )


@contextmanager
def little_room():
    """Small blobs outgrow their plans as soon as large ones do."""
    with mock.patch.object(capacity, "_CHEAP_BYTES", 0):
        yield


def assert_same_bits(actual, expected, label):
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, f"{label}, blob {name}", strict=True)
