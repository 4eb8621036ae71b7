"""Measures which elements of a cooperative matrix each invocation owns."""

import weakref

import numpy as np

from ... import gpu
from ...capabilities import MatrixShape
from ...compiler.fragments import Fragments, fragments_from_probe
from ...ir import Array
from ...kernels.codegen.templates import render

_MOST_OWNERS = 4  # of one element: AMD repeats operands in every 16 lanes
_known: weakref.WeakKeyDictionary[gpu.Device, Fragments | None] = weakref.WeakKeyDictionary()


def matrix_fragments(device: gpu.Device) -> Fragments | None:
    """None if the device has no cooperative matrices that the kernels can use."""
    if device not in _known:
        shape = device.capabilities.matrix
        _known[device] = _probe(device, shape) if shape else None
    return _known[device]


def _probe(device: gpu.Device, shape: MatrixShape) -> Fragments | None:
    elements = max(shape.m, shape.n, shape.k) ** 2
    room = max(_MOST_OWNERS * elements // shape.subgroup_size, 1)
    unowned = np.full((3, shape.subgroup_size, room), -1, np.int32)
    arrays: list[Array] = [
        np.arange(elements, dtype=np.float16),
        np.arange(elements, dtype=np.float32),
        unowned,
    ]
    buffers = [device.buffer(array.nbytes, "readback") for array in arrays]
    device.upload([(buffer, 0, array) for buffer, array in zip(buffers, arrays, strict=True)])
    source = render("probe.comp", shape=shape, room=room)
    spec = gpu.PipelineSpec(source, ("storage",) * 3, subgroup_size=shape.subgroup_size)
    ranges = [gpu.Range(buffer, 0, buffer.size) for buffer in buffers]
    dispatch = gpu.Dispatch(device.pipelines([spec])[0], ranges, b"", (1, 1, 1))
    device.submission([device.record([dispatch])]).run()
    buffers[-1].invalidate()
    a, b, c = (table[:, table[0] >= 0] for table in buffers[-1].array.view(np.int32).reshape(unowned.shape))
    return fragments_from_probe(shape, a, b, c)
