"""Notices an input whose values are all so small that a layer without a bias would underflow fp16."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...array_types import Array
from ...plan.compiled import CompiledPlan
from ..device_array import DeviceArray
from .blocks import Region

_SAMPLE_BYTES = 64 << 10  # so much of a DeviceArray is read first, which mostly settles it


def faint_input(plan: CompiledPlan, arguments: Sequence[Any]) -> str | None:
    """The name of the first such input. In a batch, one faint item is enough."""
    for number, name, least in plan.watched_inputs:
        array = arguments[number]
        if type(array) is DeviceArray:
            if _starts_bright(array, least, plan.batched):
                continue
            array = np.asarray(array)
        for item in array if plan.batched else (array,):
            if _is_faint(item, least):
                return name
    return None


def _is_faint(array: Array, least: float) -> bool:
    # Most inputs show a large enough value among a few samples, which spares a scan.
    last = array.size - 1
    for place in (last // 2, last // 3, last, 0, last // 5, last - last // 7):
        if abs(array.item(place)) >= least:
            return False
    return bool(0 < max(float(array.max()), -float(array.min())) < least)


def _starts_bright(array: DeviceArray, least: float, batched: bool) -> bool:
    """Whether each item has a large enough value near its start."""
    region = array._residence
    if not isinstance(region, Region) or region.form:
        return False
    item_bytes = array.dtype.itemsize * math.prod(array.shape[batched:])
    starts = range(0, array.dtype.itemsize * math.prod(array.shape), item_bytes)
    samples = (region.read_bytes(min(item_bytes, _SAMPLE_BYTES), start).view(array.dtype) for start in starts)
    return all(np.abs(sample).max() >= least for sample in samples)
