"""The precisions that "auto" tries, fastest first, and the check that each must pass against fp32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from ... import ir
from ...compiler.precision import FP16_SUMS, FP32, Precision, Rung
from ...errors import Error, OutOfMemoryError
from ...ir import Array, Shape, Tensor
from ..spare_time import in_spare_time
from .card import draw_like
from .measures import TOLERANCE, keeps_pictures, worst_error
from .sensitivity import layers_to_widen, work_of

# NumPy gives the reference for up to so much work, which takes less time than compiling a plan in fp32.
_QUICK_WORK = 4e10
_BEARABLE_WORK = 2e12  # and for this much if the device has no room for fp32
# A smaller test card is enlarged, by steps that keep the multiples which a model may ask of its sides.
_LEAST_SIDE = _SIDE_STEP = 192

Arguments = Sequence[Any]  # arrays and Extents, on the host


class Subject(Protocol):
    """The graph that is being checked."""

    batched: bool

    def graph(self, shapes: tuple[Shape, ...]) -> tuple[Sequence[Tensor], Sequence[Tensor]]: ...

    def results(self, rung: Rung, arguments: Arguments) -> list[Array] | None:
        """Runs it on the device. None if fp16 overflowed."""


def rung_for_pictures(subject: Subject, arguments: Arguments) -> Rung | None:
    """The rung with fp16 sums, if every result is a picture of bytes and a test card comes out as in fp32."""
    inputs, outputs = subject.graph(_shapes(arguments))
    if any(t.dtype != "uint8" for t in outputs) or not any(map(_is_picture, arguments)):
        return None
    cards = _with_test_cards(arguments, _are_yuv(inputs), subject.batched, _LEAST_SIDE)
    try:
        subject.graph(_shapes(cards))
    except Error:  # the model takes no other size
        cards = _with_test_cards(arguments, _are_yuv(inputs), subject.batched, 0)
    in_fp32 = cache(partial(_reference, subject, cards))
    try:
        with in_spare_time(in_fp32):
            results = subject.results(Rung(FP16_SUMS), cards)
        reference = results and in_fp32()
    except OutOfMemoryError:
        return None
    if results and reference and keeps_pictures(results, reference, subject.batched, _are_yuv(outputs)):
        return Rung(FP16_SUMS)
    return None


def rung_for_input(subject: Subject, half: Precision, arguments: Arguments) -> Rung | None:
    """The first rung that is close to fp32 on this input. None if the input cannot tell."""
    if any(map(_has_nan, arguments)):
        return None
    inputs, outputs = subject.graph(_shapes(arguments))
    # An int8 model gets no reference, and so keeps fp16: its own rounding is far coarser than fp16's.
    has_int8 = any(t.dtype == "int8" for t in ir.topological(outputs, lambda t: not t.is_constant))
    in_fp32 = cache(lambda: None if has_int8 else _reference(subject, arguments))
    with in_spare_time(in_fp32):
        results = subject.results(Rung(half), arguments)
    if results is None:
        return None
    reference = in_fp32()
    if reference is None:
        return Rung(half)
    error = worst_error(results, reference, subject.batched)
    if error <= TOLERANCE:
        return Rung(half)
    for layers in layers_to_widen(outputs, _feeds(inputs, arguments), error):
        results = subject.results(Rung(half, layers), arguments)
        if results is not None and worst_error(results, reference, subject.batched) <= TOLERANCE:
            return Rung(half, layers)
    return Rung(FP32)


def _reference(subject: Subject, arguments: Arguments) -> list[Array] | None:
    """The results in fp32. None if neither the device nor the host can give them."""
    inputs, outputs = subject.graph(_shapes(arguments))
    work = work_of(outputs)
    if work > _QUICK_WORK:
        try:
            return subject.results(Rung(FP32), arguments)
        except OutOfMemoryError:
            if work > _BEARABLE_WORK:
                return None
    try:
        return [x if subject.batched else x[0] for x in ir.evaluate(outputs, _feeds(inputs, arguments))]
    except OutOfMemoryError:
        return None


def _shapes(arguments: Arguments) -> tuple[Shape, ...]:
    return tuple([x.shape for x in arguments])


def _feeds(inputs: Sequence[Tensor], arguments: Arguments) -> dict[str, Array]:
    with np.errstate(all="ignore"):
        return {
            t.op.name: np.ascontiguousarray(array, t.dtype).reshape(t.shape)
            for t, array in zip(inputs, arguments, strict=False)
            if isinstance(t.op, ir.Input)
        }


def _has_nan(argument: Any) -> bool:
    return isinstance(argument, np.ndarray) and bool(np.isnan(argument).any())


def _is_picture(argument: Any) -> bool:
    return isinstance(argument, np.ndarray) and argument.dtype == np.uint8 and argument.ndim >= 2


def _are_yuv(tensors: Sequence[Tensor]) -> list[bool]:
    return [bool(t.origin and t.origin.is_yuv) for t in tensors]


def _with_test_cards(
    arguments: Arguments, are_yuv: Sequence[bool], batched: bool, least_side: int
) -> Arguments:
    """Replaces each picture by a test card. Several cards are shifted against each other, like frames."""
    cards = list(arguments)
    for number, picture in enumerate(arguments):
        if _is_picture(picture):
            items, sides, channels = np.split(picture.shape, [batched, batched + 2])
            height, width = (n + max(math.ceil((least_side - n) / _SIDE_STEP), 0) * _SIDE_STEP for n in sides)
            card = np.roll(draw_like((height, width, *channels), are_yuv[number]), 3 * number, 1)
            cards[number] = np.broadcast_to(card, (*items, *card.shape))
    return cards
