"""Keeps weights on the device, each once, for as long as a plan uses them."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ... import gpu
from ...plan.compiled import Weight, WeightSource, aligned

_BUFFER_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class DeviceWeight:
    memory: gpu.Range
    overflows: bool  # a finite value became infinite in fp16


class WeightStore:
    """Any thread may use it."""

    def __init__(self, device: gpu.Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._placed: weakref.WeakValueDictionary[Weight, DeviceWeight] = weakref.WeakValueDictionary()

    def missing_bytes(self, weights: Sequence[Weight]) -> int:
        return sum(aligned(weight.nbytes) for weight in weights if weight not in self._placed)

    def place(self, weights: Sequence[Weight], source: WeightSource) -> list[DeviceWeight]:
        """Uploads the weights that are not on the device yet."""
        with self._lock:
            found = {weight: placed for weight in weights if (placed := self._placed.get(weight))}
            missing = [weight for weight in weights if weight not in found]
            for batch in self._batches(missing):
                found.update(zip(batch, self._upload(batch, source), strict=True))
            self._placed.update(found)
        return [found[weight] for weight in weights]

    def _batches(self, weights: Sequence[Weight]) -> list[list[Weight]]:
        """Splits the weights into batches that each fit one buffer."""
        batches: list[list[Weight]] = []
        room = 0
        for weight in weights:
            if aligned(weight.nbytes) > room:
                batches.append([])
                room = min(_BUFFER_BYTES, self._device.capabilities.allocation_bytes)
            batches[-1].append(weight)
            room -= aligned(weight.nbytes)
        return batches

    def _upload(self, batch: list[Weight], source: WeightSource) -> list[DeviceWeight]:
        *offsets, end = accumulate((aligned(weight.nbytes) for weight in batch), initial=0)
        buffer = self._device.buffer(end, "device")
        overflowing = set()
        for parts in source(batch):
            self._device.upload([(buffer, offsets[part.number] + part.start, part.data) for part in parts])
            overflowing |= {part.number for part in parts if part.overflows}
        return [
            DeviceWeight(gpu.Range(buffer, offset, aligned(weight.nbytes)), number in overflowing)
            for number, (weight, offset) in enumerate(zip(batch, offsets, strict=True))
        ]
