"""Keeps weights on the device, once for each layout, for as long as a plan uses them."""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

import numpy as np

from ... import gpu, ir
from ...compiler.kernels.gemm.quantized import QuantizedWeights
from ...compiler.kernels.gemm.weights import JOB_ELEMENTS, StoredWeights
from ...compiler.layout import ELEMENT_TYPES, Layout, make_layout
from ...compiler.passes.program import aligned
from ...ir import Array, Tensor
from ..workers import in_parallel

_MOST_HASHED_BYTES = 4096  # a larger array is recognised by its memory
_BUFFER_BYTES = 256 << 20
_PENDING_BYTES = 4 << 20  # so much is packed on the host before it goes up
_PENDING_JOBS = 8


@dataclass(frozen=True, eq=False)
class Resident:
    buffer: gpu.Buffer
    offset: int
    overflows: bool  # a finite weight became infinite in fp16
    tensor: Tensor  # keeps the host arrays alive, so that no others take their addresses


class ConstantStore:
    def __init__(self, device: gpu.Device) -> None:
        self._device = device
        self._residents: weakref.WeakValueDictionary[tuple[bytes, Layout], Resident] = (
            weakref.WeakValueDictionary()
        )

    def place(self, layouts: Mapping[Tensor, Layout], other_bytes: int) -> dict[Tensor, Resident]:
        """Uploads those that are missing, if the device has room for them and for `other_bytes` more."""
        digests = _digests(layouts)
        keys = {t: (digests[t], layout) for t, layout in layouts.items()}
        found = {key: resident for key in keys.values() if (resident := self._residents.get(key))}
        missing = {key: t for t, key in keys.items() if key not in found}
        self._device.check_room(sum(aligned(layout.nbytes) for _, layout in missing) + other_bytes)
        for batch in self._batches({t: layouts[t] for t in missing.values()}):
            for resident in self._upload(batch):
                key = keys[resident.tensor]
                found[key] = self._residents[key] = resident
        return {t: found[key] for t, key in keys.items()}

    def _batches(self, layouts: Mapping[Tensor, Layout]) -> list[list[tuple[Tensor, Layout]]]:
        batches: list[list[tuple[Tensor, Layout]]] = []
        room = 0
        for t, layout in layouts.items():
            if aligned(layout.nbytes) > room:
                batches.append([])
                room = min(_BUFFER_BYTES, self._device.capabilities.allocation_bytes)
            batches[-1].append((t, layout))
            room -= aligned(layout.nbytes)
        return batches

    def _upload(self, batch: list[tuple[Tensor, Layout]]) -> list[Resident]:
        buffer = self._device.buffer(sum(aligned(layout.nbytes) for _, layout in batch), "device")
        offsets = list(accumulate((aligned(layout.nbytes) for _, layout in batch), initial=0))
        jobs = ((n, job) for n, (t, layout) in enumerate(batch) for job in _packing_jobs(t, layout))
        writes, ends, overflowing = [], offsets.copy(), set()
        while some := list(islice(jobs, _PENDING_JOBS)):
            for (n, _), (array, overflows) in zip(
                some, in_parallel(_watched, [job for _, job in some]), strict=True
            ):
                writes.append((buffer, ends[n], array))
                ends[n] += array.nbytes
                if overflows:
                    overflowing.add(n)
            if sum(array.nbytes for *_, array in writes) >= _PENDING_BYTES:
                self._device.upload(writes)
                writes.clear()
        self._device.upload(writes)
        return [Resident(buffer, offsets[n], n in overflowing, t) for n, (t, _) in enumerate(batch)]


def _packing_jobs(t: Tensor, layout: Layout) -> list[Callable[[], Array]]:
    """Calls that give the constant's bytes, part after part."""
    if isinstance(t.op, QuantizedWeights):
        return list(t.op.jobs(*ir.evaluate(t.inputs, {})))
    if not isinstance(t.op, StoredWeights):
        return _jobs_by_slices(ir.evaluate([t], {}, keep_half=True)[0], layout)
    (weights,) = ir.evaluate(t.inputs, {}, keep_half=True)
    arrangement, channels = t.op.arrangement, weights.shape[1]
    height = arrangement.fragments.n
    step = -(-JOB_ELEMENTS // (height * weights[0, 0].size)) * height if len(weights) == 1 else channels
    parts = [weights[:, first : first + step] for first in range(0, channels, step)]
    return [partial(arrangement.apply_to_array, part, ELEMENT_TYPES[layout.element]) for part in parts]


def _jobs_by_slices(array: Array, layout: Layout) -> list[Callable[[], Array]]:
    axis = next((a for a in layout.order if array.shape[a] > 1), 0)
    step = -(-JOB_ELEMENTS * array.shape[axis] // (array.size * layout.elempack)) * layout.elempack
    parts = np.split(array, range(step, array.shape[axis], step), axis)
    settings = layout.element, layout.axis, layout.elempack, layout.order
    return [partial(make_layout(part.shape, *settings).pack, part) for part in parts]


def _watched(pack: Callable[[], Array]) -> tuple[Array, bool]:
    """The result, and whether a finite value became infinite."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return pack(), False
    except FloatingPointError:
        with np.errstate(all="ignore"):
            return pack(), True


def _digests(constants: Iterable[Tensor]) -> dict[Tensor, bytes]:
    """Equal for tensors that are computed alike from the same arrays, as when a model is lowered again."""
    digests: dict[Tensor, bytes] = {}
    for t in ir.topological(constants):
        if isinstance(t.op, ir.Constant):
            array = t.op.array
            small = array.nbytes <= _MOST_HASHED_BYTES
            identity = array.tobytes() if small else repr((array.ctypes.data, array.strides)).encode()
            description = repr((array.shape, array.dtype.str)).encode() + identity
        else:
            description = b"".join([repr(t.op).encode(), *(digests[x] for x in t.inputs)])
        digests[t] = hashlib.blake2b(description, digest_size=16).digest()
    return digests
