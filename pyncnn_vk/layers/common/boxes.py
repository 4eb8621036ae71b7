"""Ranking and non-maximum suppression. A set of boxes is a (4, count) array: x0, y0, x1, y1."""

from __future__ import annotations

import numpy as np

from ...integers import ceil_div
from ...ir import Array, overlap

# Boxes are settled in blocks, each a multiple of 8: small ones cost more calls, and large ones more pairs.
_FIRST_BLOCK, _LARGEST_BLOCK = 128, 512
_LEVELS = 128  # the rough test rounds to so many values
_MOST_PAIRS = 1 << 18  # the host compares at most so many, to complete the device's lists of rivals
_MOST_TRIES = 3  # after so many tries to complete them, the host starts from the boxes alone
_SAFETY = 0.999  # lowers the rough test's threshold, so that rounding hides no pair from the exact test


def corners(centres: Array, sizes: Array) -> Array:
    """Boxes from (2, count) centres and sizes."""
    halves = sizes * np.float32(0.5)
    return np.concatenate([centres - halves, centres + halves])


def best_first(scores: Array) -> Array:
    """The order of float32 scores from the highest down; equal ones stay in their order."""
    # One plain sort of (score, position) words is several times quicker than a stable argsort.
    bits = scores.view(np.int32)
    ascending = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    words = (~ascending).astype(np.int64) << 32 | np.arange(len(scores))
    words.sort()
    return np.asarray(words & 0xFFFFFFFF)


def suppress(boxes: Array, threshold: float, most: int = -1, labels: Array | None = None) -> Array:
    """The positions of the boxes, given best first, that no better surviving box overlaps.

    Boxes overlap if their intersection over union exceeds `threshold` and their labels, if any, are equal.
    The search ends after `most` survivors, unless that is negative.
    """
    count = boxes.shape[1]
    most = count if most < 0 else most
    if count < 2:
        return np.arange(count)[:most]
    overlaps = _Overlaps(boxes, threshold, labels)
    kept = np.zeros(count, bool)
    start, size = 0, _FIRST_BLOCK
    while start < count and np.count_nonzero(kept) < most:
        block = np.arange(start, min(start + size, count))
        if start:
            block = np.delete(block, overlaps.find(block, kept)[0] - start)
        kept[block] = True
        alive = bytearray(kept[: start + size])
        # The pairs come in order of their worse box, so the better one's fate is settled by then.
        worse, better = overlaps.find(block, kept, start)
        for box, rival in zip(worse.tolist(), better.tolist(), strict=True):
            if alive[rival]:
                alive[box] = False
        kept[: start + size] = np.frombuffer(alive, bool)
        start, size = start + size, min(2 * size, _LARGEST_BLOCK)
    return np.flatnonzero(kept)[:most]


def suppress_by_rivals(boxes: Array, order: Array, rivals: Array, threshold: float) -> Array:
    """The boxes of `order`, which is best first, that survive suppression. `rivals` comes from ir.Rivals."""
    lists = rivals.take(order, 0)
    (places,) = (lists.ravel() >= 0).nonzero()
    worse, better = order.take(places // lists[0].size), lists.take(places).astype(np.intp)
    is_crowded = np.zeros(len(order), bool)
    is_crowded[np.flatnonzero(lists[:, :, -1] != -1) // lists.shape[1]] = True

    # A box whose list is full may have more rivals. Those matter only if it survives, which is rare.
    for _ in range(_MOST_TRIES):
        survives = _survivors(worse, better, len(rivals)).take(order)
        kept, (doubtful,) = order[survives], is_crowded[survives].nonzero()
        if len(doubtful) * len(kept) > _MOST_PAIRS:
            break
        if len(doubtful) == 0:
            return np.asarray(kept)
        ranked = boxes.take(kept, 1)
        rows, columns = overlap(ranked[:, doubtful, None], ranked[:, None], threshold).nonzero()
        missed = columns < doubtful[rows]
        if not missed.any():
            return np.asarray(kept)
        worse, better = (
            np.append(worse, kept[doubtful[rows[missed]]]),
            np.append(better, kept[columns[missed]]),
        )
    return np.asarray(order[suppress(boxes.take(order, 1), threshold)])


def _survivors(worse: Array, better: Array, count: int) -> Array:
    """Which of `count` boxes survive, given the pairs that overlap."""
    alive = np.ones(count, bool)
    while len(worse):
        # The boxes with no living rival left are safe, and they suppress all whose rival they are.
        is_safe = np.ones(count, bool)
        is_safe[worse] = False
        alive[worse.compress(is_safe.take(better))] = False
        (undecided,) = (alive.take(worse) & alive.take(better)).nonzero()
        worse, better = worse.take(undecided), better.take(undecided)
    return alive


class _Overlaps:
    """Finds overlapping pairs: a rough test looks at 64 of them at a time, and an exact one at the rest."""

    def __init__(self, boxes: Array, threshold: float, labels: Array | None) -> None:
        self._threshold = threshold
        self._boxes = boxes
        self._labels = labels
        low, high = _intervals(boxes, threshold * _SAFETY)
        if labels is not None:
            low, high = (np.concatenate([end, labels[None] % _LEVELS]) for end in (low, high))
        # Two intervals meet if each starts before the other ends. Mirroring makes the two tests alike.
        starts, ends = np.concatenate([low, _LEVELS - 1 - high]), np.concatenate([high, _LEVELS - 1 - low])
        first_rows = _LEVELS * np.arange(len(starts))[:, None]
        self._rows_to_meet = first_rows + ends
        self._started = _started_by_level(first_rows + starts)

    def find(self, subjects: Array, among: Array, first: int = 0) -> tuple[Array, Array]:
        """Pairs `subjects` with the better boxes, from `first` on, that overlap them and are `among`."""
        near = np.bitwise_and.reduce(self._started.take(self._rows_to_meet.take(subjects, 1), 0))
        allowed = np.packbits(among[first:], bitorder="little")
        near = (near.view(np.uint8)[:, first // 8 :][:, : len(allowed)] & allowed).ravel()
        occupied = (near != 0).nonzero()[0]
        bits = np.unpackbits(near.take(occupied), bitorder="little").view(bool).nonzero()[0]
        rows = occupied // len(allowed)
        firsts = (occupied - rows * len(allowed)) * 8 + first
        worse, better = subjects.take(rows).take(bits >> 3), firsts.take(bits >> 3) + (bits & 7)
        in_order = (better < worse).nonzero()[0]
        worse, better = worse.take(in_order), better.take(in_order)
        found = self._overlap(worse, better).nonzero()[0]
        return worse.take(found), better.take(found)

    def _overlap(self, first: Array, second: Array) -> Array:
        meet = overlap(self._boxes.take(first, 1), self._boxes.take(second, 1), self._threshold)
        if self._labels is not None:
            meet &= self._labels.take(first) == self._labels.take(second)
        return meet


def _started_by_level(rows: Array) -> Array:
    """Builds a row for each test and level, with a bit for each box that starts at or below that level."""
    tests, count = rows.shape
    positions, width = np.arange(count), ceil_div(count, 64) * 8
    table = np.zeros(tests * _LEVELS * width, np.uint8)
    bits = np.tile((1 << (positions & 7)).astype(np.uint8), tests)
    np.add.at(table, (rows * width + (positions >> 3)).ravel(), bits)
    words = table.view(np.uint64).reshape(tests, _LEVELS, -1)
    return np.bitwise_or.accumulate(words, 1).reshape(tests * _LEVELS, -1)


def _intervals(boxes: Array, threshold: float) -> tuple[Array, Array]:
    """Gives each box three intervals of levels. Boxes can overlap only if all three intervals meet.

    With an intersection over union above t, two boxes still touch when each is shrunk about its centre by
    (1 - t) / (1 + t), and the smaller has more than t of the larger's area.
    """
    if not threshold > 0:
        everywhere = np.zeros((1, boxes.shape[1]), np.intp)
        return everywhere, everywhere
    wide = boxes.astype(np.float64)
    sizes = wide[2:] - wide[:2]
    middles = np.concatenate([(wide[:2] + wide[2:]) / 2, np.log(sizes[:1] * sizes[1:])])
    middles[~np.isfinite(middles)] = 0  # such a box overlaps nothing
    reaches = np.empty_like(middles)
    reaches[:2], reaches[2] = sizes * ((1 - threshold) / (1 + threshold) / 2), -np.log(threshold) / 2
    middles -= middles.min(1, keepdims=True)
    scales = _LEVELS / middles.max(1, keepdims=True, initial=1e-6)
    ends = np.stack([middles - reaches, middles + reaches]) * scales
    low, high = np.fmin(np.fmax(ends, 0), _LEVELS - 1).astype(np.intp)
    return low, high
