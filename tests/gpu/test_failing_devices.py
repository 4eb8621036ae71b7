"""A Net on a device that runs out of memory or is lost."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import DeviceError, gpu
from pyncnn_vk.gpu import adapter, submission
from pyncnn_vk.gpu.api import vk
from pyncnn_vk.net import planner_of
from support import doubling, driver
from support.doubling import POOLED, SMALL, check
from support.series import plans_on_disk

pytestmark = pytest.mark.vulkan

OBJECTS = (
    "Device Buffer BufferView CommandPool ComputePipelines DescriptorPool DescriptorSetLayout Fence "
    "PipelineCache PipelineLayout ShaderModule"
)
CALLS = (
    "AllocateMemory BindBufferMemory MapMemory FlushMappedMemoryRanges InvalidateMappedMemoryRanges "
    "AllocateCommandBuffers AllocateDescriptorSets BeginCommandBuffer EndCommandBuffer QueueSubmit "
    "ResetFences WaitForFences GetPipelineCacheData"
)
FALLIBLE = [f"vkCreate{name}" for name in OBJECTS.split()] + [f"vk{name}" for name in CALLS.split()]
# Caching pipelines and importing a result's memory are only for speed.
DISPENSABLE = {
    "vkCreatePipelineCache",
    "vkGetPipelineCacheData",
    *("vkCreateBuffer", "vkAllocateMemory", "vkBindBufferMemory"),
}


def wait_by(monkeypatch, call):
    """Hardware is polled at first, and a software driver never: the tests choose for both."""
    real = submission.Submission._wait
    polls = call == "vkGetFenceStatus"
    monkeypatch.setattr(submission.Submission, "_wait", lambda self, fence, _: real(self, fence, polls))


def figures(error):
    found = re.search(r"([\d,]+) bytes are needed and ([\d,]+) are available", str(error.value))
    return [int(figure.replace(",", "")) for figure in found.groups()]


@pytest.mark.parametrize("memory", ["DISCRETE", "UNIFIED_UNCACHED"])
def test_a_run_that_cannot_fit_is_refused_before_anything_is_allocated(monkeypatch, memory):
    driver.pretend_memory(monkeypatch, *getattr(driver, memory))
    net = doubling.load()
    check(net)
    device = planner_of(net).backend.device
    allocated = device.allocated_bytes
    faults = driver.Faults(monkeypatch, ["vkAllocateMemory", "vkCreateComputePipelines"])
    # The input and the result fit where they have a heap to themselves, but not beside the staged input.
    too_big = np.broadcast_to(np.float32(1), (4, 2048, 768 if device.unified else 2048))
    with pytest.raises(DeviceError, match="out of memory") as error:
        net.run(too_big)
    needed, available = figures(error)
    assert needed > 64 * driver.MIB > available > 63 * driver.MIB
    assert (faults.calls, device.allocated_bytes) == ([], allocated)
    check(net)
    check(net, POOLED)


def test_closing_another_net_makes_room(monkeypatch):
    _, types, unified = driver.UNIFIED_UNCACHED
    driver.pretend_memory(monkeypatch, [3 * driver.MIB // 2], types, unified)
    first, second = doubling.load(), doubling.load()
    check(first, POOLED)
    with pytest.raises(DeviceError, match="close other Nets"):
        check(second, POOLED)
    first.close()
    check(second, POOLED)


@pytest.mark.parametrize("range_is_stored", [False, True])
@pytest.mark.parametrize("memory", ["DISCRETE", "UNIFIED_UNCACHED"])
def test_an_input_that_fits_by_itself_fits_after_other_shapes(monkeypatch, memory, range_is_stored):
    """A plan for a range of shapes reserves room to grow, which other programs may have taken."""

    def run_two_shapes():
        with doubling.load() as net:
            check(net)
            check(net, POOLED)

    driver.pretend_memory(monkeypatch, *getattr(driver, memory))
    with plans_on_disk():
        if range_is_stored:
            run_two_shapes()
        monkeypatch.setattr(adapter.Adapter, "heap_budget", lambda self, heap: driver.MIB)
        run_two_shapes()


def test_the_number_of_allocations_is_limited_too(monkeypatch):
    driver.forget_devices(monkeypatch)
    net = doubling.load()
    limits = planner_of(net).backend.device._context.adapter.properties.limits
    limits.maxMemoryAllocationCount = 2
    with pytest.raises(DeviceError, match="allows 2 allocations"):
        check(net)
    limits.maxMemoryAllocationCount = 4096
    check(net)


@pytest.mark.parametrize("result", ["OUT_OF_DEVICE_MEMORY", "DEVICE_LOST"])
@pytest.mark.parametrize("memory", [None, "DISCRETE"])
def test_whichever_call_fails_the_next_run_is_right(monkeypatch, memory, result):
    if memory:
        driver.pretend_memory(monkeypatch, *getattr(driver, memory))
    wait_by(monkeypatch, "vkWaitForFences")
    faults = driver.Faults(monkeypatch, FALLIBLE)

    def life_of_a_net():
        """On a device of its own. Returns how many steps failed at first."""
        monkeypatch.setattr(gpu.device, "_devices", {})
        errors = 0

        def retried(step, *arguments):
            nonlocal errors
            try:
                return step(*arguments)
            except DeviceError as error:
                assert ("was lost" in str(error)) == (result == "DEVICE_LOST")
                errors += 1
            return step(*arguments)

        net = retried(doubling.load)
        kept = [retried(check, net, POOLED, seed) for seed in range(2)]
        device = planner_of(net).backend.device
        net.close()
        assert device.allocated_bytes == 0
        assert all(np.array_equal(y, doubling.sample(POOLED, seed)[1]) for seed, y in enumerate(kept))
        return errors

    life_of_a_net()  # fills the disk cache, which changes the calls that are made
    faults.calls.clear()
    assert life_of_a_net() == 0
    calls = faults.calls.copy()
    assert {"vkCreateDevice", "vkCreateComputePipelines", "vkQueueSubmit"} < set(calls)
    for name in dict.fromkeys(calls):
        # Allocations differ the most from each other. Of the rest, the first and the last are tried.
        count = calls.count(name)
        for skip in range(count) if name == "vkAllocateMemory" else {0, count - 1}:
            faults.plan(name, getattr(vk, f"VK_ERROR_{result}"), skip)
            errors = life_of_a_net()
            assert faults.planned is None, f"{name} was not called {skip + 1} times"
            assert errors == 1 or (errors == 0 and name in DISPENSABLE), f"call {skip} of {name}"


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkGetFenceStatus", "vkWaitForFences"])
def test_every_net_on_a_lost_device_moves_to_one_new_device(monkeypatch, call):
    driver.forget_devices(monkeypatch)
    wait_by(monkeypatch, call)
    first, second = doubling.load(), doubling.load()
    kept = [check(net, POOLED, seed) for seed, net in enumerate([first, second])]
    old = planner_of(first).backend.device
    faults = driver.Faults(monkeypatch, [call, "vkCreateDevice"])

    faults.plan(call, vk.VK_ERROR_DEVICE_LOST)
    with pytest.raises(DeviceError, match=r"was lost.*next call") as held:
        check(first, POOLED)
    faults.plan("vkCreateDevice", vk.VK_ERROR_INITIALIZATION_FAILED)  # it is still being reset
    with pytest.raises(DeviceError, match="vkCreateDevice failed"):
        check(second, POOLED)
    for seed, shape in enumerate([POOLED, SMALL, POOLED], 2):
        check(first, shape, seed)
        check(second, shape, seed)

    assert planner_of(first).backend.device is planner_of(second).backend.device is not old
    assert all(np.array_equal(y, doubling.sample(POOLED, seed)[1]) for seed, y in enumerate(kept))
    assert held.tb and old.allocated_bytes == 0  # though a handler may still hold the error


def test_each_loss_shortens_submissions_here_and_in_later_processes(monkeypatch, tmp_path):
    def lose(device):
        with pytest.raises(DeviceError, match="shorter submissions"):
            device._context.check(vk.VK_ERROR_DEVICE_LOST, "vkQueueSubmit")

    def shortening():
        return (
            info.capabilities.core_submission_flops / gpu.open_device(info).capabilities.core_submission_flops
        )

    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path))
    driver.forget_devices(monkeypatch)
    info = replace(gpu.choose_device(None), kind="discrete")
    for expected in (1, 4, 16, 64, 64):
        assert shortening() == pytest.approx(expected)
        lose(gpu.open_device(info))
    driver.forget_devices(monkeypatch)
    assert shortening() == pytest.approx(64)
    driver.forget_devices(monkeypatch)
    next_week = time.time() + 8 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: next_week)
    assert shortening() == 1


def test_a_wait_that_succeeds_on_a_device_known_to_be_lost_gives_no_result(monkeypatch):
    driver.forget_devices(monkeypatch)
    wait_by(monkeypatch, "vkWaitForFences")
    net = doubling.load()
    check(net)
    context = planner_of(net).backend.device._context

    def lost_meanwhile(real, *arguments):
        context.lost = True  # as another thread's call would
        return real(*arguments)

    driver.wrap(monkeypatch, "vkWaitForFences", lost_meanwhile)
    with pytest.raises(DeviceError, match="was lost"):
        check(net)
    check(net)


@pytest.mark.parametrize("memory", [None, "DISCRETE", "UNIFIED_INCOHERENT"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_that_the_driver_drops_without_a_word_gives_no_result(monkeypatch, memory, streamed):
    driver.pretend_memory(monkeypatch, *getattr(driver, memory)) if memory else driver.forget_devices(
        monkeypatch
    )
    net, x = doubling.load(), doubling.sample(SMALL, 1)[0]
    check(net)
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="was lost"):
        driver.wrap(
            patch, "vkQueueSubmit", lambda real, queue, count, work, fence: real(queue, 0, work, fence)
        )
        next(net.stream([x] * 3)) if streamed else net.run(x)
    check(net, SMALL, 1)
