"""Measures which elements of a cooperative matrix each invocation owns."""

import weakref

import numpy as np

from .. import gpu
from ..capabilities import MatrixShape
from ..compiler.codegen.templates import render
from ..compiler.fragments import Fragments, fragments_from_probe
from ..ir import Array

_MOST_OWNERS = 4  # so many invocations may hold one element: AMD repeats operands in every 16 lanes
_BASE = 64  # a position is loaded as two digits, since a byte cannot hold it
_known: weakref.WeakKeyDictionary[gpu.Device, dict[bool, Fragments | None]] = weakref.WeakKeyDictionary()


def matrix_fragments(device: gpu.Device, int8: bool = False) -> Fragments | None:
    """None if the device has no cooperative matrices that the kernels can use."""
    known = _known.setdefault(device, {})
    if int8 not in known:
        shape = device.capabilities.int8_matrix if int8 else device.capabilities.matrix
        known[int8] = _probe(device, shape, int8) if shape else None
    return known[int8]


def _probe(device: gpu.Device, shape: MatrixShape, int8: bool) -> Fragments | None:
    numbers = np.arange(max(shape.m, shape.n, shape.k) ** 2)
    room = max(_MOST_OWNERS * len(numbers) // shape.subgroup_size, 1)
    half_sums = device.capabilities.half_sums and not int8
    unowned = np.full((3 + half_sums, shape.subgroup_size, room), -1, np.int32)
    if unowned.nbytes > device.capabilities.binding_bytes:
        return None
    digits = np.concatenate(np.divmod(numbers, _BASE))
    operands, sums = (np.int8, np.int32) if int8 else (np.float16, np.float32)
    arrays: list[Array] = [digits.astype(operands), digits.astype(sums), unowned]
    buffers = [device.buffer(array.nbytes, "readback") for array in arrays]
    device.upload([(buffer, 0, array) for buffer, array in zip(buffers, arrays, strict=True)])
    source = render(
        "probe.comp", shape=shape, room=room, int8=int8, half_sums=half_sums, count=len(numbers), base=_BASE
    )
    spec = gpu.PipelineSpec(gpu.compile_glsl(source), ("storage",) * 3, subgroup_size=shape.subgroup_size)
    ranges = [gpu.Range(buffer, 0, buffer.size) for buffer in buffers]
    dispatch = gpu.Dispatch(device.pipelines([spec])[0], ranges, b"", (1, 1, 1))
    device.submission([device.record([dispatch])]).run()
    buffers[-1].invalidate()
    tables = buffers[-1].array.view(np.int32).reshape(unowned.shape)
    a, b, c, *halves = (table[:, table[0] >= 0] for table in tables)
    return fragments_from_probe(shape, a, b, c, int8, *halves)
