"""Memory, pipelines and commands on a real device."""

import contextlib
import gc
import itertools
import signal
import struct
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import gpu
from pyncnn_vk.errors import DeviceError
from pyncnn_vk.gpu import (
    Barrier,
    Copy,
    Cut,
    Dispatch,
    PipelineSpec,
    Range,
    api,
    compile_glsl,
    pipelines,
    upload,
)
from support import driver

pytestmark = pytest.mark.vulkan

AFFINE = """#version 450
layout(local_size_x = 64) in;
layout(constant_id = 0) const int scale = 1;
layout(binding = 0) readonly buffer X { int x[]; };
layout(binding = 1) writeonly buffer Y { int y[]; };
layout(push_constant) uniform P { int shift; };
void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] * scale + shift; }
"""
X = np.arange(64, dtype=np.int32)


@pytest.fixture
def device():
    seen = len(gpu.validation_messages())
    yield gpu.open_device(gpu.choose_device(None))
    assert gpu.validation_messages()[seen:] == []


def whole(buffer):
    return Range(buffer, 0, buffer.size)


def affine_spec(scale):
    return PipelineSpec(compile_glsl(AFFINE), ("storage", "storage"), (scale,), 4)


def affine(device, source, target, scale, shift):
    (pipeline,) = device.pipelines([affine_spec(scale)])
    return Dispatch(pipeline, [whole(source), whole(target)], struct.pack("i", shift), (1, 1, 1))


def run(device, *commands):
    device.submission([device.record(commands)]).run()


def read(device, buffer, dtype=np.int32):
    out = device.buffer(buffer.size, "readback")
    run(device, Copy(whole(buffer), whole(out)))
    out.invalidate()
    return out.array.view(dtype)


def run_shader(device, source, arrays, out_bytes, dtype, **spec):
    buffers = [device.buffer(size, "device") for size in [*(array.nbytes for array in arrays), out_bytes]]
    device.upload([(buffer, 0, array) for buffer, array in zip(buffers, arrays, strict=False)])
    (pipeline,) = device.pipelines([PipelineSpec(compile_glsl(source), ("storage",) * len(buffers), **spec)])
    run(device, Dispatch(pipeline, [whole(buffer) for buffer in buffers], b"", (1, 1, 1)))
    return read(device, buffers[-1], dtype)


def inject(monkeypatch, call, failure):
    """Make the next `call` end in `failure`, a result code or an exception."""
    real, pending = api.check, [failure]

    def check(result, name):
        if name == call and pending:
            result = pending.pop()
            if isinstance(result, BaseException):
                raise result
        real(result, name)

    monkeypatch.setattr(api, "check", check)


@pytest.mark.parametrize("polls", [False, True])
def test_replay_across_barriers_cuts_and_recordings(device, polls):
    source, out = device.buffer(256, "upload"), device.buffer(256, "readback")
    a, b, c = (device.buffer(256, "device") for _ in range(3))
    first = device.record(
        [
            *(Copy(whole(source), whole(a)), Barrier(), affine(device, a, b, 2, 1), Barrier(), Cut()),
            *(affine(device, b, c, 2, 5), Barrier(), Copy(whole(c), whole(a))),
        ],
        timestamps=True,
    )
    submission = device.submission([first, device.record([Copy(whole(a), whole(out))])])
    submission._polls = polls
    with pytest.raises(DeviceError, match="after a run"):
        first.times()
    for turn in range(4):
        source.array.view(np.int32)[:] = X + turn
        source.flush()
        submission.run()
        out.invalidate()
        np.testing.assert_array_equal(out.array.view(np.int32), (X + turn) * 4 + 7)
    times = first.times()
    assert len(times) == 4 and all(start <= end for start, end in times) and times[-1][1] > 0


@pytest.mark.parametrize("staged", [False, True])
def test_upload(device, monkeypatch, staged):
    device.close()
    if staged:
        adapter = device._context.adapter
        monkeypatch.setattr(adapter, "heaps", replace(adapter.heaps, unified=False))
        monkeypatch.setattr(upload, "_MOST_STAGING_BYTES", 1024)
    data = np.random.default_rng(0).integers(0, 255, 5000, np.uint8)
    buffer = device.buffer(data.size, "device")
    device.upload([(buffer, a, data[a:b]) for a, b in itertools.pairwise([0, 3, 3, 1000, 4001, 5000])])
    np.testing.assert_array_equal(read(device, buffer, np.uint8), data)
    with pytest.raises(ValueError, match="leave a buffer"):
        device.upload([(buffer, 1, data)])


def test_import_host(device):
    size = device.import_alignment
    block = np.zeros(3 * size, np.uint8)
    start = -block.ctypes.data % size
    assert device.import_host(block[start + 1 : start + 1 + size]) is None
    imported = device.import_host(block[start : start + size])
    assert (imported is not None) == device.info.host_import
    if imported:
        source = device.buffer(256, "device")
        device.upload([(source, 0, X)])
        run(device, Copy(whole(source), whole(imported)))
        np.testing.assert_array_equal(block[start : start + 256].view(np.int32), X)
        alive = weakref.ref(block)
        del block
        assert alive() is not None
        imported.close()
        assert alive() is None


@pytest.mark.parametrize("format", ["r32f", "rgba32f", "rgba16f", "r32i", "rgba32i"])
def test_images_and_uniforms(device, format):
    i = "i" if format.endswith("i") else ""
    head = f"""#version 450
    layout(local_size_x = 4, local_size_y = 4, local_size_z = 4) in;
    layout(binding = 0, {format}) uniform {i}image3D picture;
    #define AT ivec3(gl_LocalInvocationID)
    """
    store = f"""layout(binding = 1) uniform U {{ uint shift; }};
    void main() {{ imageStore(picture, AT, {i}vec4(gl_LocalInvocationIndex + shift)); }}"""
    load = """layout(binding = 1) writeonly buffer Y { int y[]; };
    void main() { y[gl_LocalInvocationIndex] = int(imageLoad(picture, AT).x); }"""
    writer, reader = device.pipelines(
        [
            PipelineSpec(compile_glsl(head + store), ("image", "uniform")),
            PipelineSpec(compile_glsl(head + load), ("image", "storage")),
        ]
    )
    image, shift, out = (
        device.image(4, 4, 4, format),
        device.buffer(16, "device"),
        device.buffer(256, "device"),
    )
    device.upload([(shift, 0, np.int32([7]))])
    run(
        device,
        Dispatch(writer, [image, whole(shift)], b"", (1, 1, 1)),
        Barrier(),
        Dispatch(reader, [image, whole(out)], b"", (1, 1, 1)),
    )
    np.testing.assert_array_equal(read(device, out), X + 7)
    assert image.size >= 256


def test_16_bit_storage_and_unrolling(device):
    if not device.capabilities.fp16_storage:
        pytest.skip("the device has no 16-bit storage")
    source = """#version 450
    #extension GL_EXT_shader_16bit_storage : require
    #extension GL_EXT_control_flow_attributes : require
    layout(binding = 0) readonly buffer X { f16vec4 x[]; };
    layout(binding = 1) writeonly buffer Y { f16vec4 y[]; };
    void main() { [[unroll]] for (int i = 0; i < 16; i++) y[i] = f16vec4(vec4(x[i]) * 2); }"""
    np.testing.assert_array_equal(run_shader(device, source, [X.astype("f2")], 128, "f2"), X * 2)


def test_integer_dot_product(device):
    if not device.capabilities.int8_dot:
        pytest.skip("the device has no int8 dot product")
    source = """#version 450
    #extension GL_EXT_integer_dot_product : require
    layout(binding = 0) readonly buffer X { int a, b; };
    layout(binding = 1) writeonly buffer Y { int y; };
    void main() { y = dotPacked4x8EXT(a, b); }"""
    assert run_shader(device, source, [np.int8([1, -2, 3, 4, 5, 6, -7, 100])], 4, "i4") == [372]


def test_cooperative_matrix(device):
    shape = device.capabilities.matrix
    if shape is None:
        pytest.skip("the device has no matrix units")
    source = """#version 450
    #extension GL_KHR_cooperative_matrix : require
    #extension GL_KHR_memory_scope_semantics : require
    #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
    layout(local_size_x_id = 3) in;
    layout(constant_id = 0) const int M = 8;
    layout(constant_id = 1) const int N = 8;
    layout(constant_id = 2) const int K = 8;
    layout(binding = 0) readonly buffer A { float16_t a[]; };
    layout(binding = 1) readonly buffer B { float16_t b[]; };
    layout(binding = 2) writeonly buffer C { float c[]; };
    #define SUM coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
    void main() {
        coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left;
        coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;
        coopMatLoad(left, a, 0, K, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, b, 0, N, gl_CooperativeMatrixLayoutRowMajor);
        SUM sum = coopMatMulAdd(left, right, SUM(0));
        coopMatStore(sum, c, 0, N, gl_CooperativeMatrixLayoutRowMajor);
    }"""
    m, n, k, size = shape.m, shape.n, shape.k, shape.subgroup_size
    a, b = (np.random.default_rng(0).integers(-4, 4, extent).astype("f2") for extent in [(m, k), (k, n)])
    c = run_shader(device, source, [a, b], 4 * m * n, "f4", constants=(m, n, k, size), subgroup_size=size)
    np.testing.assert_array_equal(c.reshape(m, n), a @ b)


@pytest.mark.parametrize(("format", "words"), [("R32_SINT", 1), ("R32G32B32A32_SINT", 4)])
def test_texel_buffers_are_read_from_their_offset_or_refused(device, format, words):
    source = """#version 450
    layout(local_size_x = 4) in;
    layout(binding = 0) uniform itextureBuffer x;
    layout(binding = 1) writeonly buffer Y { int y[]; };
    void main() { y[gl_LocalInvocationIndex] = texelFetch(x, int(gl_LocalInvocationIndex)).x; }"""
    spec = PipelineSpec(compile_glsl(source), (format, "storage"))
    if not device.capabilities.texel_reads:  # then their limits are unknown
        with pytest.raises(DeviceError, match="texel buffers"):
            device.pipelines([spec])
        return
    (pipeline,), x, y = device.pipelines([spec]), device.buffer(512, "device"), device.buffer(16, "device")
    device.upload([(x, 256, X)])
    run(device, Dispatch(pipeline, [Range(x, 256, 256), whole(y)], b"", (1, 1, 1)))
    np.testing.assert_array_equal(read(device, y), X[::words][:4])
    with pytest.raises(ValueError, match="whole number"):
        device.record([Dispatch(pipeline, [Range(x, 0, 6 * words), whole(y)], b"", (1, 1, 1))])


def test_the_pipeline_cache_starts_afresh_when_it_is_full(device, monkeypatch):
    monkeypatch.setattr(pipelines, "_PIPELINES_PER_SAVE", 1)
    monkeypatch.setattr(pipelines, "_MOST_CACHE_BYTES", 16)  # less than its header
    full = weakref.ref(device._pipelines._cache)
    device.pipelines([affine_spec(200)])
    assert full() is None


def test_pipelines_are_shared_and_unused_ones_bounded(device, monkeypatch):
    monkeypatch.setattr(pipelines, "_RECENT_PIPELINES", 2)
    before = device.pipelines_created
    made = device.pipelines([affine_spec(scale) for scale in (100, 101, 102, 103, 100)])
    assert made[0] is made[4] and device.pipelines([affine_spec(101)])[0] is made[1]
    assert device.pipelines_created == before + 4
    references = [weakref.ref(pipeline) for pipeline in made[:4]]
    del made
    assert sum(reference() is not None for reference in references) == 2


def test_threads_share_a_device(device):
    def work(shift):
        a, b = device.buffer(256, "device"), device.buffer(256, "device")
        device.upload([(a, 0, X)])
        run(device, affine(device, a, b, 55, shift))
        return read(device, b)

    before = device.pipelines_created
    with ThreadPoolExecutor(4) as pool:
        for shift, result in enumerate(pool.map(work, range(16))):
            np.testing.assert_array_equal(result, X * 55 + shift)
    assert device.pipelines_created == before + 1


def test_memory_lasts_as_long_as_its_last_user_without_the_collector(device):
    gc.collect()
    gc.disable()
    try:
        before = device.allocated_bytes
        a, b = device.buffer(256, "upload"), device.buffer(256, "readback")
        device.upload([(a, 0, X)])
        result = b.array.view(np.int32)
        recording = device.record([affine(device, a, b, 2, 0)])
        submission = device.submission([recording])
        for thing in (a, b, recording) * 2:
            thing.close()
        submission.run()
        submission.close()
        np.testing.assert_array_equal(result, X * 2)
        assert device.allocated_bytes > before
        del result
        assert device.allocated_bytes == before
    finally:
        gc.enable()
    for use in (submission.run, lambda: a.array, lambda: device.submission([recording])):
        with pytest.raises(DeviceError, match="closed"):
            use()


def test_commands_that_would_crash_a_driver_are_refused(device):
    a = device.buffer(256, "device")
    good = affine(device, a, a, 2, 0)
    for command in (
        Dispatch(good.pipeline, [whole(a)], good.push, (1, 1, 1)),
        Dispatch(good.pipeline, [whole(a), Range(a, 0, 260)], good.push, (1, 1, 1)),
        Dispatch(good.pipeline, [whole(a), Range(a, 4, 4)], good.push, (1, 1, 1)),
        Dispatch(good.pipeline, good.resources, b"", (1, 1, 1)),
        Dispatch(good.pipeline, good.resources, good.push, (1, 1, 2**31)),
        Copy(Range(a, 0, 8), Range(a, 8, 4)),
    ):
        with pytest.raises(ValueError):
            device.record([command])
    with pytest.raises(DeviceError, match="storage buffers"):
        device.pipelines([PipelineSpec(compile_glsl(AFFINE), ("storage",) * 33)])


def test_out_of_memory_gives_the_figures(device, monkeypatch):
    assert 0 < device.available_bytes() <= device.info.memory_bytes
    with pytest.raises(DeviceError, match="needed in one buffer"):
        device.buffer(1 << 40, "device")
    inject(monkeypatch, "vkAllocateMemory", api.vk.VK_ERROR_OUT_OF_DEVICE_MEMORY)
    with pytest.raises(DeviceError, match=r"1,048,576 bytes are needed and [\d,]+ are available"):
        device.buffer(1 << 20, "device")


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkResetFences", "vkWaitForFences"])
def test_an_interrupted_run_is_drained_and_can_be_repeated(device, monkeypatch, call):
    a, b = device.buffer(256, "upload"), device.buffer(256, "readback")
    submission = device.submission([device.record([affine(device, a, b, 2, 0)])])
    submission._polls = False
    for turn in range(6):
        device.upload([(a, 0, X + turn)])
        if turn % 3 == 1:
            inject(monkeypatch, call, KeyboardInterrupt())
            with pytest.raises(KeyboardInterrupt):
                submission.run()
        else:
            submission.run()
        np.testing.assert_array_equal(b.array.view(np.int32), (X + turn) * 2)


def test_new_submissions_need_no_new_fence_or_command_pool(device, monkeypatch):
    a, b = device.buffer(256, "upload"), device.buffer(256, "readback")
    run(device)
    faults = driver.Faults(monkeypatch, ["vkCreateFence", "vkCreateCommandPool"])
    for turn in range(5):
        device.upload([(a, 0, X)])
        device.submission([device.record([affine(device, a, b, turn, 0)])]).run()
        np.testing.assert_array_equal(b.array.view(np.int32), X * turn)
    assert faults.calls == []


def test_a_long_run_is_queued_little_by_little_so_that_it_can_be_interrupted(device, monkeypatch):
    counter = device.buffer(256, "readback")
    other = device.buffer(256, "device")
    step = [affine(device, counter, other, 1, 1), Barrier(), Copy(whole(other), whole(counter)), Barrier()]
    submission = device.submission([device.record([*step, Cut()] * 20)])

    def count():
        device.upload([(counter, 0, X * 0)])
        with contextlib.suppress(KeyboardInterrupt):
            submission.run()
        counter.invalidate()
        return counter.array.view(np.int32)[0]

    assert count() == 20
    inject(monkeypatch, "vkWaitForFences", KeyboardInterrupt())
    assert [count(), count()] == [3, 20]


def test_a_lost_device_is_replaced(device, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "shared_bytes=12345")  # a device of this test's own
    info = gpu.choose_device(None)
    doomed = gpu.open_device(info)
    assert doomed is gpu.open_device(info) and doomed is not device
    inject(monkeypatch, "vkQueueSubmit", api.vk.VK_ERROR_DEVICE_LOST)
    for _ in range(2):
        with pytest.raises(DeviceError, match="was lost"):
            run(doomed)
    assert doomed.lost and not gpu.open_device(info).lost
    run(gpu.open_device(info))


class SlowFences:
    """On a clock of their own, fences signal so long after each submit. Polling and waking take time."""

    def __init__(self, patch):
        self.now = self.end = self.polled = 0
        patch.setattr(gpu.submission, "perf_counter", lambda: self.now)
        self._really_wait = api.vk.vkWaitForFences
        driver.wrap(patch, "vkGetFenceStatus", self._status)
        driver.wrap(patch, "vkWaitForFences", self._wait)

    def _status(self, real, device, fence):
        self.now, self.polled = self.now + 2e-6, self.polled + 2e-6
        return (
            self._really_wait(device, 1, [fence], 1, 2**64 - 1)
            if self.now >= self.end
            else api.vk.VK_NOT_READY
        )

    def _wait(self, real, device, count, fences, every, nanoseconds):
        self.now = min(self.end, self.now + nanoseconds / 1e9) + 30e-6
        return real(device, count, fences, every, 2**64 - 1) if self.now >= self.end else api.vk.VK_TIMEOUT

    def run(self, submission, seconds):
        """The time spent in polling, and how late the end was noticed."""
        self.end, self.polled = self.now + seconds, 0
        submission.run()
        return self.polled, self.now - self.end


def test_a_wait_sleeps_until_near_the_expected_end(device, monkeypatch):
    a, b = device.buffer(256, "upload"), device.buffer(256, "readback")
    submission, fences = (
        device.submission([device.record([affine(device, a, b, 2, 0)])]),
        SlowFences(monkeypatch),
    )
    submission._polls = True
    for seconds in (100e-6, 3e-3, 15e-3, 100e-6, 400e-6):
        first, *_, last = (fences.run(submission, seconds) for _ in range(4))
        assert first[0] < 1.1e-3 and first[1] < 35e-6
        assert last[0] < 600e-6 and last[1] < 3e-6


def test_polling_can_be_switched_off(device, monkeypatch):
    hardware = replace(device.info.capabilities, software=False)
    monkeypatch.setattr(device._context, "info", replace(device.info, capabilities=hardware))
    fences = SlowFences(monkeypatch)
    for setting, polls in (("1", True), ("0", False)):
        monkeypatch.setenv("PYNCNN_VK_POLL", setting)
        assert (fences.run(device.submission([device.record([])]), 100e-6)[0] > 0) == polls


def test_dropping_a_struct_runs_no_python_in_which_ctrl_c_could_be_lost():
    info, calls = api.struct("FenceCreateInfo"), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del info
    sys.setprofile(None)
    assert "call" not in calls


def test_ctrl_c_while_an_object_is_destroyed_is_not_lost(ctrl_c):
    handle = api.Handle(None, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        del handle
        for _ in range(2000):
            time.sleep(0.005)


def test_a_first_download_may_be_empty(device):
    device.close()  # which frees the staging buffers
    assert device.download(Range(device.buffer(4, "device"), 0, 0)).size == 0
