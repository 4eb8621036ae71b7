"""Turning commands into command buffers that can be replayed."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from ..errors import DeviceError
from .api import Handle, ffi, struct, vk
from .commands import Barrier, Command, Copy, Cut, Dispatch, Range
from .context import Context
from .memory import Buffer, Image, whole_image

_INDIRECT, _COMPUTE, _TRANSFER, _HOST = 0x2, 0x800, 0x1000, 0x4000  # VkPipelineStageFlagBits
_READS = {_INDIRECT: 0x1, _COMPUTE: 0x20, _TRANSFER: 0x800, _HOST: 0x2000}  # VkAccessFlagBits, by stage
_WRITES = {_COMPUTE: 0x40, _TRANSFER: 0x1000, _HOST: 0x4000}
_UNIFORM_READ = 0x8
_QUEUE_FAMILY_IGNORED = 2**32 - 1


class Recording:
    """Command buffers, with everything they use. Only one Submission at a time may be running them."""

    def __init__(self, context: Context, buffers: Handle, queries: Handle | None, timed: int) -> None:
        self._context = context
        self._handle: Handle | None = buffers
        self._queries = queries
        self._timed = timed
        self.buffers: list[Any] = buffers.raw  # each Cut starts another
        self.has_run = False

    @property
    def handle(self) -> Handle:
        if self._handle is None:
            raise DeviceError("The recording is closed.")
        return self._handle

    def times(self) -> list[tuple[int, int]]:
        """When each Dispatch and Copy started and ended in the last run, in nanoseconds from its start.

        Each starts where the previous one ended, so commands that overlap share their time unevenly.
        """
        self._context.check_usable()
        queries, count = self._queries, self._timed + 1
        if queries is None or not self.has_run:
            raise DeviceError("Only an open recording with timestamps has times, and only after a run.")
        ticks = ffi.new("uint64_t[]", count)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        self._context.call("vkGetQueryPoolResults", queries.raw, 0, count, 8 * count, ticks, 8, flags)
        adapter = self._context.adapter
        period, wrap = adapter.properties.limits.timestampPeriod, 1 << adapter.timestamp_bits
        return list(pairwise(round((tick - ticks[0]) % wrap * period) for tick in ticks))

    def close(self) -> None:
        self._handle = self._queries = None


@contextmanager
def _recorder(context: Context, buffer_count: int = 1) -> Iterator["_Recorder"]:
    used: set[Handle] = set()
    with context.command_pool.recording(context.call, buffer_count, used) as buffers:
        yield _Recorder(context, buffers, used)


class _Recorder:
    def __init__(self, context: Context, buffers: Handle, used: set[Handle]) -> None:
        """`buffers` keeps the handles in `used` alive."""
        self._context, self._buffers, self._used = context, buffers, used
        self._barriers: dict[tuple[int, int], Any] = {}
        self._read_uniforms = 0
        self._queries: Handle | None = None
        self._timestamps = 0
        self._bound: Handle | None = None
        self._unused = iter(buffers.raw)
        self._begin()

    def _begin(self) -> None:
        self.current = next(self._unused)
        self._bound = None
        info = struct("CommandBufferBeginInfo")
        self._context.check(vk.vkBeginCommandBuffer(self.current, info), "vkBeginCommandBuffer")

    def _end(self) -> None:
        self._context.check(vk.vkEndCommandBuffer(self.current), "vkEndCommandBuffer")

    def cut(self) -> None:
        self._end()
        self._begin()

    def finish(self) -> Recording:
        self._end()
        return Recording(self._context, self._buffers, self._queries, self._timestamps - 1)

    def keep(self, handle: Handle) -> Any:
        self._used.add(handle)
        return handle.raw

    def _buffer(self, part: Range) -> Any:
        if not (part.offset >= 0 and 0 <= part.size <= part.buffer.size - part.offset):
            raise ValueError(f"{part.size} bytes at {part.offset} leave a buffer of {part.buffer.size}.")
        return self.keep(part.buffer.handle)

    def descriptor_sets(self, dispatches: list[Dispatch]) -> list[Any]:
        """A filled set for each dispatch, by one allocation and one update."""
        if not dispatches:
            return []
        context, layouts = self._context, [dispatch.pipeline.layout for dispatch in dispatches]
        counts = Counter(kind for layout in layouts for kind in layout.descriptor_types)
        counts[vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER] += 1  # a pool may not be empty
        if counts.get(vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER):
            self._read_uniforms = _UNIFORM_READ
        pool = context.create(
            "DescriptorPool",
            maxSets=len(layouts),
            poolSizeCount=len(counts),
            pPoolSizes=ffi.new("VkDescriptorPoolSize[]", list(counts.items())),
        )
        info = struct(
            "DescriptorSetAllocateInfo",
            descriptorPool=self.keep(pool),
            descriptorSetCount=len(layouts),
            pSetLayouts=ffi.new("VkDescriptorSetLayout[]", [layout.descriptor_set.raw for layout in layouts]),
        )
        sets = ffi.new("VkDescriptorSet[]", len(layouts))
        context.call("vkAllocateDescriptorSets", info, sets)
        self._write_descriptors(dispatches, sets, counts.total())
        return list(sets)

    def _write_descriptors(self, dispatches: list[Dispatch], sets: Any, most: int) -> None:
        limits = self._context.info.capabilities
        buffers, images = ffi.new("VkDescriptorBufferInfo[]", most), ffi.new("VkDescriptorImageInfo[]", most)
        views = ffi.new("VkBufferView[]", most)
        null, write = ffi.NULL, vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET
        image_type = vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
        uniform_bytes = self._context.adapter.properties.limits.maxUniformBufferRange
        ranges = {vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER: uniform_bytes}
        writes: list[tuple[Any, ...]] = []
        for dispatch, target in zip(dispatches, sets, strict=True):
            kinds = dispatch.pipeline.layout.descriptor_types
            for binding, (kind, resource) in enumerate(zip(kinds, dispatch.resources, strict=True)):
                slot = len(writes)
                if isinstance(resource, Image) != (kind == image_type):
                    raise ValueError(f"Binding {binding} cannot take a {type(resource).__name__}.")
                if isinstance(resource, Image):
                    images[slot].imageView = self.keep(resource.handle)
                    images[slot].imageLayout = vk.VK_IMAGE_LAYOUT_GENERAL
                    writes.append((write, null, target, binding, 0, 1, kind, images + slot))
                    continue
                offset, size = resource.offset, resource.size
                if offset % limits.offset_alignment or not 0 < size <= ranges.get(kind, limits.binding_bytes):
                    raise ValueError(f"This device cannot bind {size} bytes at offset {offset}.")
                buffers[slot] = (self._buffer(resource), offset, size)
                if kind == vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER:
                    views[slot] = self._texel_view(resource, dispatch.pipeline.spec.bindings[binding])
                writes.append((write, null, target, binding, 0, 1, kind, null, buffers + slot, views + slot))
        array = ffi.new("VkWriteDescriptorSet[]", writes)
        vk.vkUpdateDescriptorSets(self._context.raw, len(writes), array, 0, null)

    def _texel_view(self, part: Range, format: str) -> Any:
        if part.size % _texel_bytes(format):
            raise ValueError(f"{part.size} bytes are no whole number of {format} texels.")
        handle = part.buffer.handle
        code = getattr(vk, f"VK_FORMAT_{format}")
        return self.keep(
            self._context.create(
                "BufferView", handle, buffer=handle.raw, format=code, offset=part.offset, range=part.size
            )
        )

    def dispatch(self, command: Dispatch, descriptors: Any) -> None:
        pipeline, push, groups, current = command.pipeline, command.push, command.groups, self.current
        if len(push) != pipeline.spec.push_bytes:
            raise ValueError(f"The pipeline takes {pipeline.spec.push_bytes} push bytes, not {len(push)}.")
        if not isinstance(groups, Range) and max(groups) > self._context.info.capabilities.workgroup_count:
            raise ValueError(f"This device cannot dispatch {groups} workgroups.")
        layout, point = pipeline.layout.pipeline.raw, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        if pipeline.handle is not self._bound:
            self._bound = pipeline.handle
            vk.vkCmdBindPipeline(current, point, self.keep(pipeline.handle))
        vk.vkCmdBindDescriptorSets(current, point, layout, 0, 1, [descriptors], 0, ffi.NULL)
        if push:
            vk.vkCmdPushConstants(current, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(push), push)
        if isinstance(groups, Range):
            vk.vkCmdDispatchIndirect(current, self._buffer(groups), groups.offset)
        else:
            vk.vkCmdDispatch(current, *groups)

    def copy(self, command: Copy) -> None:
        source, target = command.source, command.target
        if source.size > target.size:
            raise ValueError(f"{source.size} bytes cannot be copied into {target.size}.")
        if source.size:
            region = [(source.offset, target.offset, source.size)]
            vk.vkCmdCopyBuffer(self.current, self._buffer(source), self._buffer(target), 1, region)

    def barrier(self, earlier: int, later: int) -> None:
        """Order the stages `earlier` before the stages `later`."""
        barrier = self._barriers.get((earlier, later))
        if barrier is None:
            # Any later recording may read uniforms, so the closing barrier always covers them.
            uniforms = (_UNIFORM_READ if later & _HOST else self._read_uniforms) * bool(later & _COMPUTE)
            barrier = self._barriers[earlier, later] = struct(
                "MemoryBarrier",
                srcAccessMask=sum(access for stage, access in _WRITES.items() if stage & earlier),
                dstAccessMask=sum(_READS[stage] | _WRITES.get(stage, 0) for stage in _READS if stage & later)
                | uniforms,
            )
        vk.vkCmdPipelineBarrier(self.current, earlier, later, 0, 1, barrier, 0, ffi.NULL, 0, ffi.NULL)

    def start_timing(self, commands: int) -> None:
        if not self._context.adapter.timestamp_bits:
            raise DeviceError(f"{self._context.info.name} cannot time commands.")
        count = commands + 1
        self._queries = self._context.create(
            "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=count
        )
        vk.vkCmdResetQueryPool(self.current, self.keep(self._queries), 0, count)
        self.timestamp()

    def timestamp(self) -> None:
        if self._queries is not None:
            stage = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
            vk.vkCmdWriteTimestamp(self.current, stage, self._queries.raw, self._timestamps)
            self._timestamps += 1


@functools.cache
def _texel_bytes(format: str) -> int:
    return sum(map(int, re.findall(r"\d+", format))) // 8  # "R32G32_UINT" gives its channels' bits


def _stages_between_barriers(commands: Sequence[Command]) -> list[int]:
    # Every barrier includes the compute stage. That chains them, so a copy is ordered with distant commands.
    stages = [_COMPUTE]
    for command in commands:
        if isinstance(command, Barrier):
            stages.append(_COMPUTE)
        elif isinstance(command, Copy):
            stages[-1] |= _TRANSFER
    return stages


def record(context: Context, commands: Sequence[Command], timestamps: bool) -> Recording:
    dispatches = [command for command in commands if isinstance(command, Dispatch)]
    stages = _stages_between_barriers(commands)
    barriers = pairwise(stages)
    with _recorder(context, 1 + sum(isinstance(command, Cut) for command in commands)) as recorder:
        sets = iter(recorder.descriptor_sets(dispatches))
        # An earlier recording wrote the indirect grids. This barrier may stall the device, so it is rare.
        if any(isinstance(dispatch.groups, Range) for dispatch in dispatches):
            recorder.barrier(_COMPUTE | _TRANSFER, _INDIRECT)
        if timestamps:
            recorder.start_timing(sum(isinstance(command, Dispatch | Copy) for command in commands))
        for command in commands:
            if isinstance(command, Dispatch):
                recorder.dispatch(command, next(sets))
                recorder.timestamp()
            elif isinstance(command, Barrier):
                recorder.barrier(*next(barriers))
            elif isinstance(command, Copy):
                recorder.copy(command)
                recorder.timestamp()
            else:
                recorder.cut()
        recorder.barrier(max(stages), _COMPUTE | _TRANSFER | _HOST)
        return recorder.finish()


def record_fill(context: Context, buffer: Buffer, word: int) -> Recording:
    """Fills a buffer for the host. The closing barrier of the recording before it makes it wait its turn."""
    with _recorder(context) as recorder:
        vk.vkCmdFillBuffer(recorder.current, recorder.keep(buffer.handle), 0, buffer.size, word)
        recorder.barrier(_TRANSFER, _HOST)
        return recorder.finish()


def record_general_layout(context: Context, image: Image, raw_image: Any) -> Recording:
    """The transition of a new image to the layout in which shaders read and write it."""
    barrier = struct(
        "ImageMemoryBarrier",
        dstAccessMask=_READS[_COMPUTE] | _WRITES[_COMPUTE],
        oldLayout=vk.VK_IMAGE_LAYOUT_UNDEFINED,
        newLayout=vk.VK_IMAGE_LAYOUT_GENERAL,
        srcQueueFamilyIndex=_QUEUE_FAMILY_IGNORED,
        dstQueueFamilyIndex=_QUEUE_FAMILY_IGNORED,
        image=raw_image,
        subresourceRange=whole_image(),
    )
    top = vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT
    with _recorder(context) as recorder:
        recorder.keep(image.handle)
        vk.vkCmdPipelineBarrier(recorder.current, top, _COMPUTE, 0, 0, ffi.NULL, 0, ffi.NULL, 1, barrier)
        return recorder.finish()
