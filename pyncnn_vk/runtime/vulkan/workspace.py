"""What the plans of one Net share on one device."""

import weakref
from collections.abc import Mapping
from typing import Any

from ... import gpu
from ...compiler.layout import ImageKind
from .constants import ConstantStore
from .result_pool import ResultPool

# A buffer's name: ("device", n) is arena n; the others are in host memory.
Name = tuple[str, int]
INPUTS, RESULTS, FLAGS = ("upload", 0), ("readback", 0), ("readback", 1)

_GROWTH = 1.25  # every growth makes all plans record again


class Workspace:
    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self.constants = ConstantStore(device)
        self.results = ResultPool(device)
        self.buffers: dict[Name, gpu.Buffer] = {}
        self._images: weakref.WeakValueDictionary[tuple[ImageKind, int], gpu.Image] = (
            weakref.WeakValueDictionary()
        )
        # Whatever refers to the buffers, by its owner. It is dropped when they are replaced.
        self.recorded: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def shortfall(self, sizes: Mapping[Name, int]) -> int:
        """How much more device memory `reserve` needs."""
        on_device = [name for name in sizes if name[0] == "device" or self.device.unified]
        return sum(max(sizes[name] - self._size(name), 0) for name in on_device)

    def images(self, sizes: Mapping[tuple[ImageKind, int], int]) -> dict[tuple[ImageKind, int], gpu.Image]:
        """Plans share them, and one goes with the last plan that uses it."""
        found = {key: image for key in sizes if (image := self._images.get(key))}
        self.device.check_room(sum(size for key, size in sizes.items() if key not in found))
        for key in sizes.keys() - found.keys():
            found[key] = self._images[key] = self.device.image(*key[0].extent, key[0].format)
        return found

    def reserve(self, sizes: Mapping[Name, int]) -> None:
        for name, size in sizes.items():
            if name in self.buffers and size <= self._size(name):
                continue
            roomy = min(int(self._size(name) * _GROWTH), self.device.capabilities.allocation_bytes)
            self.recorded.clear()
            self.buffers.pop(name, None)
            if roomy > size and roomy * 2 < self.device.available_bytes():
                size = roomy
            self.buffers[name] = self.device.buffer(size, name[0])
            if name == FLAGS:
                self.clear_flags()

    def clear_flags(self) -> None:
        self.buffers[FLAGS].array[:] = 0
        self.buffers[FLAGS].flush()

    def _size(self, name: Name) -> int:
        return self.buffers[name].size if name in self.buffers else 0
