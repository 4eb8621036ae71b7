"""Buffers and images, each with an allocation of its own."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DeviceError, OutOfMemoryError
from . import api
from .api import Handle, ffi, struct, vk
from .context import Context
from .heaps import COHERENT, VISIBLE, MemoryType

_WHOLE_SIZE = 2**64 - 1
_FORMATS = {
    "r32f": "R32_SFLOAT",
    "rgba32f": "R32G32B32A32_SFLOAT",
    "rgba16f": "R16G16B16A16_SFLOAT",
    "r32i": "R32_SINT",
    "rgba32i": "R32G32B32A32_SINT",
}


class Resource:
    """Device memory. After `close` it lasts only while a recording or a mapped array still uses it."""

    def __init__(self, context: Context, handle: Handle, size: int) -> None:
        self._context = context
        self._handle: Handle | None = handle
        self.size = size

    @property
    def handle(self) -> Handle:
        if self._handle is None:
            raise DeviceError(f"The {type(self).__name__.lower()} is closed.")
        return self._handle

    def close(self) -> None:
        self._handle = None


class Buffer(Resource):
    def __init__(
        self,
        context: Context,
        handle: Handle,
        size: int,
        memory: Any,
        array: NDArray[np.uint8] | None,
        coherent: bool,
    ) -> None:
        super().__init__(context, handle, size)
        self._memory = memory
        self._array = array
        self.coherent = coherent

    @property
    def mapped(self) -> bool:
        return self._array is not None

    @property
    def array(self) -> NDArray[np.uint8]:
        """The mapped bytes. Never hand them to a user: they are lost with the device."""
        api.check_not_forked()
        if self._array is None:
            raise DeviceError("The buffer is closed, or the host cannot see it.")
        return self._array

    def flush(self) -> None:
        """Make the host's writes to `array` visible to later submissions."""
        if not self.coherent:
            self._synchronise("vkFlushMappedMemoryRanges")

    def invalidate(self) -> None:
        """Make the writes of finished submissions visible in `array`."""
        if not self.coherent:
            self._synchronise("vkInvalidateMappedMemoryRanges")

    def _synchronise(self, call: str) -> None:
        self._context.check_usable()
        whole = api.holding(struct("MappedMemoryRange", memory=self._memory, size=_WHOLE_SIZE), self.handle)
        self._context.call(call, 1, whole)

    def close(self) -> None:
        super().close()
        self._array = None


class Image(Resource):
    """A 3-D storage image. Its handle is that of its view."""


def _allocate(context: Context, size: int, allowed: int, kind: str) -> tuple[Handle, int]:
    """An allocation and its property flags. Room is checked first: some drivers promise what they lack."""
    suited = context.adapter.heaps.suited(kind, allowed)
    if not suited:
        raise DeviceError(f"{context.info.name} has no type of memory for {kind} use.")
    available = 0
    for memory_type in suited:
        room = context.available_bytes(memory_type.heap)
        available = max(available, room)
        if size <= room:
            with suppress(OutOfMemoryError):
                return _allocate_from(
                    context, memory_type, size, counted=kind != "receipt"
                ), memory_type.flags
    raise context.out_of_memory(size, available, refused=size <= available)


def _allocate_from(
    context: Context,
    memory_type: MemoryType,
    size: int,
    imported: NDArray[np.uint8] | None = None,
    counted: bool = True,
) -> Handle:
    """An allocation that is not `counted` is left out of `allocated_bytes`."""
    most = context.adapter.properties.limits.maxMemoryAllocationCount
    if len(context.allocations) >= most:
        raise api.CallFailed(
            f"{context.info.name} allows {most:,} allocations, and all are in use. Close other Nets."
        )
    info = struct("MemoryAllocateInfo", allocationSize=size, memoryTypeIndex=memory_type.number)
    if imported is not None:
        source = struct(
            "ImportMemoryHostPointerInfoEXT",
            handleType=vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
            pHostPointer=ffi.cast("void*", imported.ctypes.data),
        )
        info = api.chain(info, [source])
    out = ffi.new("VkDeviceMemory*")
    context.call("vkAllocateMemory", info, ffi.NULL, out)
    device, raw, allocations, token = context.raw, out[0], context.allocations, object()

    def free() -> None:
        vk.vkFreeMemory(device, raw, ffi.NULL)
        allocations.pop(token, None)

    handle = Handle(raw, free, (imported, context.handle))
    allocations[token] = memory_type.heap, size if counted else 0
    return handle


def _check_one_allocation_holds(context: Context, nbytes: int, what: str) -> None:
    most = context.info.capabilities.allocation_bytes
    if nbytes > most:
        raise OutOfMemoryError(
            f"{nbytes:,} bytes are needed in one {what}, and {most:,} are available on {context.info.name}."
        )


def _unbound(context: Context, kind: str, **fields: Any) -> tuple[Handle, list[Handle], Any]:
    """A buffer or image without memory, a list that will keep its memory alive, and its requirements."""
    backing: list[Handle] = []
    handle = context.create(kind, backing, **fields)
    requirements = struct("MemoryRequirements")
    getattr(vk, f"vkGet{kind}MemoryRequirements")(context.raw, handle.raw, requirements)
    return handle, backing, requirements


def create_buffer(context: Context, nbytes: int, kind: str) -> Buffer:
    if kind not in ("device", "input", "upload", "readback", "receipt") or nbytes < 0:
        raise ValueError(f"There is no {kind!r} buffer of {nbytes} bytes.")
    _check_one_allocation_holds(context, nbytes, "buffer")
    usage = (
        vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
        | vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT * context.info.capabilities.texel_reads
        | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
        | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    )
    handle, backing, needed = _unbound(context, "Buffer", size=max(nbytes, 1), usage=usage)
    memory, flags = _allocate(context, needed.size, needed.memoryTypeBits, kind)
    backing.append(memory)
    context.call("vkBindBufferMemory", handle.raw, memory.raw, 0)
    if not flags & VISIBLE or (kind == "device" and not context.adapter.heaps.unified):
        return Buffer(context, handle, nbytes, memory.raw, None, coherent=True)
    address = ffi.new("void**")
    context.call("vkMapMemory", memory.raw, 0, _WHOLE_SIZE, 0, address)
    array = np.frombuffer(ffi.buffer(api.holding(address[0], handle), nbytes), np.uint8)
    return Buffer(context, handle, nbytes, memory.raw, array, bool(flags & COHERENT))


def import_buffer(context: Context, array: NDArray[np.uint8]) -> Buffer | None:
    alignment, address, size = context.adapter.import_alignment, array.ctypes.data, array.nbytes
    if not (array.flags.c_contiguous and array.flags.writeable):
        return None
    if address % alignment or size % alignment or not 0 < size <= context.info.capabilities.allocation_bytes:
        return None
    host = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
    pointer = ffi.cast("void*", address)
    call = "vkGetMemoryHostPointerPropertiesEXT"
    query = ffi.cast(f"PFN_{call}", vk.vkGetDeviceProcAddr(context.raw, call.encode()))
    offered = struct("MemoryHostPointerPropertiesEXT")
    try:
        context.check(query(context.raw, host, pointer, offered), call)
        handle, backing, needed = _unbound(
            context,
            "Buffer",
            pNext=struct("ExternalMemoryBufferCreateInfo", handleTypes=host),
            size=size,
            usage=vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        )
        suited = context.adapter.heaps.suited("imported", needed.memoryTypeBits & offered.memoryTypeBits)
        suited = [entry for entry in suited if size <= context.adapter.heaps.sizes[entry.heap]]
        if needed.size > size or not suited:
            return None
        memory = _allocate_from(context, suited[0], size, imported=array, counted=False)
        backing.append(memory)
        context.call("vkBindBufferMemory", handle.raw, memory.raw, 0)
    except api.CallFailed as error:
        # A driver that refuses the first import will refuse them all, and may print an error each time.
        if context.imports_work is None and error.result and not isinstance(error, OutOfMemoryError):
            context.imports_work = False
        return None
    return Buffer(context, handle, size, memory.raw, array, coherent=True)


def whole_image() -> dict[str, int]:
    """The VkImageSubresourceRange of every image made here."""
    return {"aspectMask": vk.VK_IMAGE_ASPECT_COLOR_BIT, "levelCount": 1, "layerCount": 1}


def create_image(context: Context, extent: tuple[int, int, int], format: str) -> tuple[Image, Any]:
    """An image whose layout is still undefined, and its VkImage."""
    most = context.info.capabilities.image_extent
    if format not in _FORMATS or min(extent) < 1:
        raise ValueError(f"There is no {format!r} image of extent {extent}.")
    if max(extent) > most:
        raise DeviceError(f"An image of extent {extent} exceeds the {most} that {context.info.name} allows.")
    code = getattr(vk, f"VK_FORMAT_{_FORMATS[format]}")
    handle, backing, needed = _unbound(
        context,
        "Image",
        imageType=vk.VK_IMAGE_TYPE_3D,
        format=code,
        extent=extent,
        mipLevels=1,
        arrayLayers=1,
        samples=vk.VK_SAMPLE_COUNT_1_BIT,
        tiling=vk.VK_IMAGE_TILING_OPTIMAL,
        usage=vk.VK_IMAGE_USAGE_STORAGE_BIT,
    )
    _check_one_allocation_holds(context, needed.size, "image")
    memory, _ = _allocate(context, needed.size, needed.memoryTypeBits, "device")
    backing.append(memory)
    context.call("vkBindImageMemory", handle.raw, memory.raw, 0)
    view = context.create(
        "ImageView",
        handle,
        image=handle.raw,
        viewType=vk.VK_IMAGE_VIEW_TYPE_3D,
        format=code,
        subresourceRange=whole_image(),
    )
    return Image(context, view, needed.size), handle.raw
