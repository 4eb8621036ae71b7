"""Makes the Vulkan driver seem to be another, or fail. The changes last for one test."""

import functools

from pyncnn_vk import gpu
from pyncnn_vk.gpu import adapter, device, discovery
from pyncnn_vk.gpu.api import ffi, struct, vk
from pyncnn_vk.gpu.heaps import CACHED, COHERENT, LOCAL, VISIBLE, Heaps

MIB = 1 << 20
# Each is the sizes of the heaps, the flags and heap of each type of memory, and whether they are the host's.
DISCRETE = [64 * MIB, 64 * MIB], [(LOCAL, 0), (VISIBLE | CACHED, 1), (VISIBLE | COHERENT, 1)], False
RESIZABLE_BAR = DISCRETE[0], [*DISCRETE[1], (LOCAL | VISIBLE | COHERENT, 0)], False
UNIFIED_INCOHERENT = [64 * MIB], [(LOCAL | VISIBLE | CACHED, 0)], True
UNIFIED_UNCACHED = [64 * MIB], [(LOCAL | VISIBLE | COHERENT, 0)], True
SMALL_CARVE_OUT = [MIB // 4, 64 * MIB], [(LOCAL | VISIBLE | COHERENT, 0), (VISIBLE | COHERENT, 1)], True


def wrap(patch, name, wrapper):
    """Calls of a Vulkan function go to `wrapper(real, *arguments)`."""
    patch.setattr(vk, name, functools.partial(wrapper, getattr(vk, name)))


def forget_devices(patch):
    """Devices are described and opened anew."""
    patch.setattr(discovery, "_adapters", functools.cache(discovery._adapters.__wrapped__))
    patch.setattr(device, "_devices", {})


def pretend_memory(patch, sizes, types, unified):
    """The device reports this memory. Where it is incoherent, a missing flush or invalidation loses data."""
    forget_devices(patch)
    info = gpu.choose_device(None)
    chosen = discovery.adapters(info.minimal)[info.index]
    real_type = chosen.heaps.suited("imported")[0].number  # visible and coherent
    properties = struct(
        "PhysicalDeviceMemoryProperties",
        memoryTypeCount=len(types),
        memoryTypes=types,
        memoryHeapCount=len(sizes),
        memoryHeaps=[(size, 0) for size in sizes],
    )
    chosen.heaps, chosen.import_alignment = Heaps.of(properties, unified), 0
    chosen.capabilities = chosen._capabilities()
    patch.setattr(adapter.Adapter, "heap_budget", lambda self, heap: None)
    allocations, host_caches = {}, {}

    def any_type_will_do(real, device, buffer, requirements):
        real(device, buffer, requirements)
        requirements.memoryTypeBits = (1 << len(types)) - 1

    def allocate(real, device, info, callbacks, out):
        flags, info.memoryTypeIndex = types[info.memoryTypeIndex][0], real_type
        result = real(device, info, callbacks, out)
        allocations[out[0]] = flags, info.allocationSize
        return result

    def map_memory(real, device, memory, offset, size, flags, out):
        flags, size = allocations[memory]
        assert flags & VISIBLE
        result = real(device, memory, offset, size, 0, out)
        if not flags & COHERENT:
            stale = ffi.new("char[]", b"\x7f" * size)
            host_caches[memory] = stale, out[0], size
            out[0] = stale
        return result

    def flush(real, device, count, ranges):
        cache, address, size = host_caches[ranges.memory]
        ffi.memmove(address, cache, size)
        return real(device, count, ranges)

    def invalidate(real, device, count, ranges):
        ffi.memmove(*host_caches[ranges.memory])
        return real(device, count, ranges)

    wrap(patch, "vkGetBufferMemoryRequirements", any_type_will_do)
    wrap(patch, "vkAllocateMemory", allocate)
    wrap(patch, "vkMapMemory", map_memory)
    wrap(patch, "vkFlushMappedMemoryRanges", flush)
    wrap(patch, "vkInvalidateMappedMemoryRanges", invalidate)


class Faults:
    """Lists the calls of these functions, and makes one of them fail without reaching the driver."""

    def __init__(self, patch, names):
        self.calls = []
        self.planned = None
        for name in names:
            wrap(patch, name, functools.partial(self._call, name))

    def plan(self, name, result, skip=0):
        self.calls.clear()
        self.planned = name, result, skip

    def _call(self, name, real, *arguments):
        self.calls.append(name)
        if self.planned and self.planned[0] == name and self.calls.count(name) > self.planned[2]:
            result, self.planned = self.planned[1], None
            return result
        return real(*arguments)
