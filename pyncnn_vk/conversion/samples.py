"""The inputs on which a model is converted and checked."""

import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from ..errors import InputError
from ..ir import Array, Shape, ShapeError, check_size
from .originals import InputSpec, Original

Sample = list[Array]  # an array for each input

_FREE_EXTENT = 64  # a multiple of the usual strides
_SHAPE = re.compile(r"([1-9]\d{0,8}(?:[,x][1-9]\d{0,8})*)(?::(float32|float16|int32|int64|bool))?")


def choose_samples(original: Original, first: Sequence[str], second: Sequence[str]) -> list[Sample]:
    """One sample, or two of different shapes, from which pnnx learns the extents that vary."""
    slots = original.slots
    given = [_parse_sample(texts, slots, seed) for seed, texts in enumerate((first, second)) if texts]
    if not first and not slots:
        raise InputError("the file does not give its inputs' shapes: add, say, --shape 1,3,224,224")
    if not first or (original.is_traced and _shapes(given[0]) != [slot.shape for slot in slots]):
        given = [[noise(_filled(slot), slot.dtype, 0) for slot in slots], *given[-1:]]
    if len(given) == 1 and slots:
        given.append([_with_other_free_extents(x, slot) for x, slot in zip(given[0], slots, strict=True)])
    return given[:1] if _shapes(given[0]) == _shapes(given[-1]) else given


def unseen_sample(first: Sample, second: Sample) -> Sample:
    """A step beyond the two that pnnx saw."""
    if any(a.ndim != b.ndim for a, b in zip(first, second, strict=True)):
        raise InputError("each input needs as many axes in --shape2 as in --shape")
    return [
        noise([max(m, n) + abs(m - n) for m, n in zip(a.shape, b.shape, strict=True)], a.dtype.name, 2)
        for a, b in zip(first, second, strict=True)
    ]


def noise(shape: Sequence[int], dtype: str, seed: int) -> Array:
    """Floats lie in 0..1. Integers are 0 or 1, which suits ids and masks alike, and start with a 1."""
    try:
        check_size(shape)
        kind = np.dtype(dtype).kind
    except (ShapeError, TypeError) as error:
        raise InputError(f"cannot make an input of {dtype} {tuple(shape)}: {error}") from error
    values = np.array(np.random.default_rng(seed).random(shape, np.float32))
    if kind != "f":
        values = np.array(values > 0.25)
        values.flat[:1] = True
    return values.astype(dtype)


def _shapes(sample: Sample) -> list[Shape]:
    return [x.shape for x in sample]


def _is_free(slot: InputSpec, axis: int) -> bool:
    """A free first axis is the batch, which an ncnn graph does not have."""
    return isinstance(slot.shape[axis], str) and (axis > 0 or len(slot.shape) == 1)


def _filled(slot: InputSpec) -> Shape:
    return tuple(
        n if isinstance(n, int) else _FREE_EXTENT if _is_free(slot, axis) else 1
        for axis, n in enumerate(slot.shape)
    )


def _with_other_free_extents(x: Array, slot: InputSpec) -> Array:
    if x.ndim != len(slot.shape):
        return x
    shape = [2 * n if _is_free(slot, axis) else n for axis, n in enumerate(x.shape)]
    return noise(shape, x.dtype.name, 1)


def _parse_sample(texts: Sequence[str], slots: Sequence[InputSpec], seed: int) -> Sample:
    if slots and len(texts) != len(slots):
        names = ", ".join(slot.name for slot in slots)
        raise InputError(f"the model has {len(slots)} input(s) ({names}), and needs a shape for each")
    sample = []
    for text, slot in zip_longest(texts, slots):
        if text.lower().endswith(".npy"):
            try:
                array = np.load(text, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise InputError(f"{text} is damaged, or is not a NumPy file of numbers") from error
            sample.append(array.astype(slot.dtype) if slot else array)
        elif match := _SHAPE.fullmatch(text):
            dtype = match[2] or (slot.dtype if slot else "float32")
            sample.append(noise(list(map(int, re.split("[,x]", match[1]))), dtype, seed))
        else:
            raise InputError(f"a shape is like 1,3,224,224 or 1,16:int64, or is a .npy file, not '{text}'")
    return sample
