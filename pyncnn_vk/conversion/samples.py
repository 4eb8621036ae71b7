"""The inputs on which a model is converted and checked, with the original's results for them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from ..errors import InputError, ModelError
from ..ir import Array, Shape, ShapeError, check_size
from .originals import InputSpec, Original

Sample = list[Array]  # an array for each input
Axis = tuple[int, int]  # an input's number, and one of its axes

# The guesses for a free extent, in turn. Each first one is a multiple of the usual strides.
_PICTURE_SIDES = 64, 224, 256, 512
_LENGTHS = 64, 16_000, 16, 512, 4  # the second is a second of sound
_MOST_GUESSED_VALUES = 1 << 24
_WIDER_INTEGERS = (-50, 50), (0, 100), (-4, 4), (0, 4)  # the ranges to try, in turn
_SHAPE = re.compile(r"([1-9]\d{0,8}(?:[,x][1-9]\d{0,8})*)(?::(float32|float16|int32|int64|bool))?")


@dataclass(frozen=True)
class Case:
    sample: Sample
    expected: list[Array]

    @property
    def shapes(self) -> list[Shape]:
        return [x.shape for x in self.sample]

    def __str__(self) -> str:
        return ", ".join("x".join(map(str, shape)) or "a scalar" for shape in self.shapes)


@dataclass(frozen=True)
class Cases:
    seen: list[Case]  # the converter gets these one or two
    given: list[Case]  # the user asked for these, so the result must take them all
    unseen: list[Case]  # these check smaller and larger shapes that the original takes
    free_axes: frozenset[Axis]
    wider: Case | None  # the first shapes with values beyond 0..1, unless the user gave real ones

    def __iter__(self) -> Iterator[Case]:
        return iter({id(case): case for case in (*self.seen, *self.given, *self.unseen)}.values())


def choose_cases(original: Original, first: Sequence[str], second: Sequence[str]) -> Cases:
    """`first` and `second` are the values of --shape and --shape2."""
    slots = _with_batch_named(original.slots) if first else _with_batch_found(original)
    if not first and not slots:
        raise InputError("the file does not give its inputs' shapes: add, say, --shape 1,3,224,224")
    samples = [_parse_sample(texts, slots, seed) for seed, texts in enumerate((first, second)) if texts]
    given = [Case(sample, original.run(sample)) for sample in samples]
    # pnnx takes no first shapes but those of a trace.
    is_traced = original.kind == "torchscript" and bool(slots)
    if first and not (is_traced and given[0].shapes != [slot.example for slot in slots]):
        base = given[0]
    else:
        base = _own_case(original, slots, given[0].sample if given else None)
    if any(x.ndim != y.ndim for case in given for x, y in zip(base.sample, case.sample, strict=True)):
        raise InputError("each input needs the same number of axes in all of its shapes")
    others = [case for case in given if case.shapes != base.shapes]
    free = {axis for case in others for axis in _axes(base) if _extent(case, axis) != _extent(base, axis)}
    # Another size of a batch of one needs no free axis, as a blob does not have that axis.
    free -= {
        (n, 0) for n, slot in enumerate(slots) if slot.shape[:1] == ("batch",) and base.shapes[n][:1] == (1,)
    }
    if not second:
        free |= _declared_free(slots, base)
        others = others or _first_accepted(original, base, free, [lambda n, _: 2 * n, lambda n, _: n + 32])
    seen = [base, *others[-1:]]
    has_real_values = any(text.lower().endswith(".npy") for text in first)
    wider = None if has_real_values else _wider(original, base)
    return Cases(seen, given, _unseen(original, seen, free), frozenset(free), wider)


def _axes(case: Case) -> list[Axis]:
    return [(number, axis) for number, shape in enumerate(case.shapes) for axis in range(len(shape))]


def _extent(case: Case, axis: Axis) -> int:
    return int(case.sample[axis[0]].shape[axis[1]])


def _usual_extent(name: int | str) -> int | None:
    """The extent of an axis that is declared free but is the batch, or a picture's channels."""
    return 1 if "batch" in str(name).lower() else 3 if "channel" in str(name).lower() else None


def _with_batch_named(slots: Sequence[InputSpec]) -> list[InputSpec]:
    """Takes each free first axis for the batch. A vector's axis counts only if it has such an axis's name."""
    names = {slot.shape[0] for slot in slots if len(slot.shape) > 1} - {"?"}
    return [
        replace(slot, shape=("batch", *slot.shape[1:]))
        if slot.shape and isinstance(slot.shape[0], str) and (len(slot.shape) > 1 or slot.shape[0] in names)
        else slot
        for slot in slots
    ]


def _with_batch_found(original: Original) -> list[InputSpec]:
    """Takes a free first axis for the batch if it holds independent items, and not, say, a table's rows."""
    slots = _with_batch_named(original.slots)
    firsts = [
        own.shape[0] if slot.shape[:1] == ("batch",) else None
        for own, slot in zip(original.slots, slots, strict=True)
    ]
    certain = {x.shape[0] for x in original.slots if len(x.shape) > 3 or 1 in map(_usual_extent, x.shape[:1])}
    doubtful = set(firsts) - certain - {None}
    if not doubtful:
        return slots
    try:
        one = _own_case(original, slots, None)
    except ModelError:
        others = doubtful
    else:
        others = {name for name in doubtful if not _is_batch(original, one, firsts, name)}
    return [
        own if name in others else slot for own, slot, name in zip(original.slots, slots, firsts, strict=True)
    ]


def _is_batch(original: Original, one: Case, firsts: Sequence[object], name: object) -> bool:
    """`firsts` has the name of each input's free first axis, or None. In `one`, each such axis is 1."""

    def results(count: int, other_count: int) -> list[Array] | None:
        """The last item is the one of `one`."""
        counts = [count if first == name else 1 if first is None else other_count for first in firsts]
        sample = [
            np.concatenate([noise((n - 1, *x.shape[1:]), x.dtype.name, 1), x]) if n > 1 else x
            for n, x in zip(counts, one.sample, strict=True)
        ]
        with suppress(ModelError):
            return original.run(sample)
        return None

    def is_unmixed(alone: Array, both: Array) -> bool:
        lasts = [both, *(both.take([1], axis) for axis, n in enumerate(both.shape) if n == 2)]
        return any(x.shape == alone.shape and np.allclose(x, alone, 1e-2, 1e-3, True) for x in lasts)

    # A model has one batch, so an axis whose extent may differ from another first axis's is something else.
    if set(firsts) - {name, None} and results(2, 3):
        return False
    return all(map(is_unmixed, one.expected, results(2, 1) or ()))


def _declared_free(slots: Sequence[InputSpec], base: Case) -> set[Axis]:
    """Returns the axes that the file declares free, but for channels and for a batch of one."""
    declared = [
        (number, axis)
        for number, slot in enumerate(slots)
        for axis, n in enumerate(slot.shape)
        if isinstance(n, str) and len(slot.shape) == base.sample[number].ndim
    ]
    usual = {axis: _usual_extent(slots[axis[0]].shape[axis[1]]) for axis in declared}
    return {axis for axis, n in usual.items() if n is None or (n == 1 and _extent(base, axis) > 1)}


def _own_case(original: Original, slots: Sequence[InputSpec], like: Sample | None) -> Case:
    """The shapes that the file gives, with the first guess for its free extents that the original takes."""
    errors = list[ModelError]()
    for guess in _PICTURE_SIDES if any(len(slot.shape) > 3 for slot in slots) else _LENGTHS:
        shapes = [_filled(slot, guess) for slot in slots]
        if errors and max(np.prod(shape, dtype=float) for shape in shapes) > _MOST_GUESSED_VALUES:
            continue
        sample = [noise(shape, slot.dtype, 0) for shape, slot in zip(shapes, slots, strict=True)]
        if like and [x.ndim for x in like] == [x.ndim for x in sample]:
            sample = list(map(_resized, like, shapes))
        try:
            return Case(sample, original.run(sample))
        except ModelError as error:
            errors.append(error)
    raise ModelError(f"{errors[0]}\nGive each input's shape with --shape, or its values in a .npy file.")


def _filled(slot: InputSpec, guess: int) -> list[int]:
    guesses = slot.example or [guess] * len(slot.shape)
    return [
        n if isinstance(n, int) else _usual_extent(n) or other
        for n, other in zip(slot.shape, guesses, strict=True)
    ]


def _unseen(original: Original, seen: Sequence[Case], free: set[Axis]) -> list[Case]:
    """A much smaller shape, an odd one and a larger one, as far as the original takes such shapes."""

    def along(share: float) -> Callable[[int, Axis], int]:
        """Extents on the line through the seen ones, which keeps relations such as total = past + new."""
        return lambda _, axis: round(low(axis) + share * (high(axis) - low(axis) or low(axis)))

    def low(axis: Axis) -> int:
        return min(_extent(case, axis) for case in seen)

    def high(axis: Axis) -> int:
        return max(_extent(case, axis) for case in seen)

    def divided(parts: int) -> Callable[[int, Axis], int]:
        return lambda _, axis: max(low(axis) // parts, 2)

    def odd(skew: int) -> Callable[[int, Axis], int]:
        return lambda _, axis: (low(axis) * 3 // 4 | 1) + skew * (axis[1] > 2)

    smaller = [divided(8), divided(4), divided(2), along(-1), along(-0.5)]
    kinds = smaller, [odd(2), odd(0)], [along(2), along(1.5)]
    cases = [case for kind in kinds for case in _first_accepted(original, seen[0], free, kind)]
    known = [case.shapes for case in seen]
    return [case for n, case in enumerate(cases) if case.shapes not in known + [x.shapes for x in cases[:n]]]


def _first_accepted(
    original: Original, base: Case, free: set[Axis], rules: Iterable[Callable[[int, Axis], int]]
) -> list[Case]:
    """Changes the free extents of `base` by each rule in turn, and gives the first case that runs, if any."""
    for rule in rules if free else ():
        shapes = [
            [rule(n, (number, axis)) if (number, axis) in free else n for axis, n in enumerate(shape)]
            for number, shape in enumerate(base.shapes)
        ]
        if all(n > 0 for shape in shapes for n in shape):
            sample = list(map(_resized, base.sample, shapes))
            with suppress(ModelError):
                return [Case(sample, original.run(sample))]
    return []


def _wider(original: Original, base: Case) -> Case | None:
    """A wrong sign, rounding or cast does not show on floats in 0..1, or on integers that are 0 or 1.

    Each input in turn gets the first wider values for which the original gives finite results.
    """
    rng, case = np.random.default_rng(2), base
    for number, (x, slot) in enumerate(zip_longest(base.sample, original.slots)):
        if x.dtype.kind == "b" or (slot and "mask" in slot.name.lower()):
            continue
        if x.dtype.kind == "f":
            candidates: list[Array] = [rng.uniform(low, 3, x.shape) for low in (-3, 0)]
        else:
            # ONNX takes negative ids for any table, though the model was never meant to get them.
            is_signed = original.kind != "onnx" and x.dtype.kind == "i"
            candidates = [rng.integers(a, b, x.shape) for a, b in _WIDER_INTEGERS if is_signed or a == 0]
        for values in candidates:
            sample = [*case.sample[:number], np.asarray(values, x.dtype), *case.sample[number + 1 :]]
            with suppress(ModelError):
                expected = original.run(sample)
                if all(map(_is_as_finite, expected, base.expected)):
                    case = Case(sample, expected)
                    break
    return None if case is base else case


def _is_as_finite(result: Array, usual: Array) -> bool:
    return result.shape == usual.shape and bool(np.isfinite(result).all() or not np.isfinite(usual).all())


def _resized(x: Array, shape: Sequence[int]) -> Array:
    """Repeats or cuts the values, so that real ids stay valid ones.

    Floats are also scaled at random, since repeats would tie in a top-k, and hide a wrong position.
    """
    if x.shape == tuple(shape):
        return x
    _check_size(shape, x.dtype.name)
    resized: Array = x[np.ix_(*(np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)))]
    if x.dtype.kind != "f":
        return resized
    return np.asarray(resized * np.random.default_rng(1).uniform(0.75, 1, shape), x.dtype)


def _check_size(shape: Sequence[int], dtype: str) -> None:
    try:
        check_size(shape)
        np.dtype(dtype)
    except (ShapeError, TypeError) as error:
        raise InputError(f"cannot make an input of {dtype} {tuple(shape)}: {error}") from error


def noise(shape: Sequence[int], dtype: str, seed: int) -> Array:
    """Floats lie in 0..1. Integers are 0 or 1, which suits ids and masks alike, and start with a 1."""
    _check_size(shape, dtype)
    values = np.array(np.random.default_rng(seed).random(shape, np.float32))
    if np.dtype(dtype).kind != "f":
        values = np.array(values > 0.25)
        values.flat[:1] = True
    return values.astype(dtype)


def _parse_sample(texts: Sequence[str], slots: Sequence[InputSpec], seed: int) -> Sample:
    if slots and len(texts) != len(slots):
        names = ", ".join(slot.name for slot in slots)
        raise InputError(f"the model has {len(slots)} input(s) ({names}), and needs a shape for each")
    sample = []
    for text, slot in zip_longest(texts, slots):
        if text.lower().endswith(".npy"):
            try:
                array = np.load(text, allow_pickle=False)
                sample.append(array.astype(slot.dtype) if slot else array)
            except (ValueError, TypeError, EOFError) as error:
                raise InputError(f"{text} is damaged, or is not a NumPy file of numbers") from error
        elif match := _SHAPE.fullmatch(text):
            dtype = match[2] or (slot.dtype if slot else "float32")
            sample.append(noise(list(map(int, re.split("[,x]", match[1]))), dtype, seed))
        else:
            raise InputError(f"a shape is like 1,3,224,224 or 1,16:int64, or is a .npy file, not '{text}'")
    return sample
