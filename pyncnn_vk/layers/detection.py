"""The layers that turn a detector's maps into a list of boxes, whose length depends on the values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..errors import reporting_memory_errors
from ..ir import Array, ShapeError, Tensor, check_size
from ..plan.plain_data import host_function
from .base import HostLayer, LayerError, SplitLayer, param, register
from .common.blob_axes import UNSET
from .common.boxes import best_first, corners, suppress, suppress_by_rivals
from .common.windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader

_MOST_PAIRED_BOXES = 1 << 14  # the device compares every pair, so its worst time grows with their square


def _rows(labels: Array, scores: Array, boxes: Array) -> Array:
    """A row for each detection: label, score, x0, y0, x1, y1."""
    rows = np.empty((len(scores), 6), np.float32)
    rows[:, 0], rows[:, 1], rows[:, 2:] = labels, scores, boxes.T
    return rows


def _check_size(what: str, blob: Array, size: int, reason: str) -> None:
    if blob.size != size:
        raise ShapeError(f"expected {size} {what} ({reason}), got {blob.size}")


@register()
class DetectionOutput(HostLayer):
    """SSD's head. Its inputs are offsets, class scores and prior boxes; class 0 is the background."""

    takes = (3, 3)

    num_class: int = param(0, 0)  # UNSET: MXNet's layout, with a row of scores for each class
    nms_threshold: float = param(1, 0.05)
    nms_top_k: int = param(2, 300)  # negative, here and in keep_top_k: no limit
    keep_top_k: int = param(3, 100)
    confidence_threshold: float = param(4, 0.5)
    variance_x: float = param(5, 0.1)
    variance_y: float = param(6, 0.1)
    variance_w: float = param(7, 0.2)
    variance_h: float = param(8, 0.2)

    def load(self, weights: WeightReader) -> None:
        if self.num_class != UNSET:
            check_positive("num_class (key 0)", [self.num_class])
        variances = [self.variance_x, self.variance_y, self.variance_w, self.variance_h]
        self.variances = np.array(variances, np.float32)[:, None]

    @reporting_memory_errors("A detection layer")
    def forward(self, *inputs: Array) -> Array:
        offsets, confidences, prior_blob = inputs
        if prior_blob.size == 0 or prior_blob.shape[-1] % 4:
            raise ShapeError("expected prior boxes of 4 values each")
        if self.num_class == UNSET:
            priors = prior_blob.reshape(1, -1, 4)
        else:  # a second row holds the variances
            priors = prior_blob.reshape(-1, prior_blob.shape[-1] // 4, 4)
        _check_size("offsets", offsets, priors[0].size, "4 for each prior box")
        places, labels, scores = self._candidates(confidences, priors.shape[1])
        if len(places) == 0:
            return np.zeros((0, 6), np.float32)

        prior, *given = [row.take(places, 0).T for row in priors[:2]]
        shifts = offsets.reshape(-1, 4).take(places, 0).T * (given[0] if given else self.variances)
        centres, sizes = (prior[:2] + prior[2:]) * np.float32(0.5), prior[2:] - prior[:2]
        boxes = np.ascontiguousarray(corners(shifts[:2] * sizes + centres, np.exp(shifts[2:]) * sizes))
        kept = suppress(boxes, self.nms_threshold, self.keep_top_k, labels)
        return _rows(labels[kept], scores[kept], boxes[:, kept])

    def _candidates(self, confidences: Array, count: int) -> tuple[Array, Array, Array]:
        """The prior box, the class and the score of those that go on to suppression, best first."""
        by_class = self.num_class == UNSET
        classes = max(confidences.size // count, 1) if by_class else self.num_class
        _check_size("scores", confidences, classes * count, f"{classes} for each prior box")
        passes = confidences.reshape(-1) > np.float32(self.confidence_threshold)
        passes[slice(count) if by_class else slice(None, None, classes)] = False
        found = np.flatnonzero(passes)
        scores = confidences.take(found)
        order = best_first(scores)
        found, scores = found[order], scores[order]
        places, labels = np.divmod(found, count)[::-1] if by_class else np.divmod(found, classes)
        if 0 <= self.nms_top_k < len(found):
            best = _rank_in_class(labels) < self.nms_top_k
            return places[best], labels[best], scores[best]
        return places, labels, scores


def _rank_in_class(labels: Array) -> Array:
    """For each label, how many equal ones come before it."""
    counts = np.bincount(labels)
    grouped = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")  # a radix sort
    ranks = np.empty_like(grouped)
    ranks[grouped] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


class YoloHead(SplitLayer):
    """Each input has, for each of `num_box` anchors, the channels x, y, w, h, objectness and the classes."""

    takes = (1, None)

    num_class: int = param(0, 20)
    num_box: int = param(1, 5)
    confidence_threshold: float = param(2, 0.01)
    nms_threshold: float = param(3, 0.45)
    biases: tuple[float, ...] = param(4, ())

    def anchor_numbers(self) -> list[int]:
        """Which pair of `biases` each anchor has, input after input."""
        raise NotImplementedError

    def stride(self, number: int) -> float:
        """The size of a cell of input `number`, in the units of `biases`."""
        raise NotImplementedError

    def score(self, objectness: Tensor, classes: Tensor, best: Tensor) -> Tensor:
        """Each box's score from its logits, which lie along axis 2. `best` is the largest of `classes`."""
        raise NotImplementedError

    def load(self, weights: WeightReader) -> None:
        check_positive("num_class (key 0)", [self.num_class])
        check_positive("num_box (key 1)", [self.num_box])
        pairs = np.array(self.biases[: len(self.biases) // 2 * 2], np.float32).reshape(-1, 2)
        self.anchors = pairs[self.anchor_numbers()].reshape(self.input_count, self.num_box, 2)

    def lower_front(self, *inputs: Tensor) -> list[Tensor]:
        """Gives each box's class, its score and corners, and its rivals unless there are very many boxes."""
        decoded = [self._decode(number, x) for number, x in enumerate(inputs)]
        labels, scores, boxes = [ir.concat(parts, 1) for parts in zip(*decoded, strict=True)]
        fronts = [ir.cast(labels, "int32"), ir.concat([ir.reshape(scores, (*scores.shape, 1)), boxes], 2)]
        if not 1 < scores.shape[1] <= _MOST_PAIRED_BOXES:
            return fronts
        return [*fronts, ir.apply(ir.Rivals(self.nms_threshold, self.confidence_threshold), boxes, scores)]

    @reporting_memory_errors("A detection layer")
    def finish(self, *fronts: Array) -> Array:
        labels, rows, *rivals = fronts
        scores, boxes = rows[:, 0], rows.T[1:]
        (found,) = (scores >= np.float32(self.confidence_threshold)).nonzero()
        order = found[best_first(scores[found])]
        if rivals and len(order) > 1:
            kept = suppress_by_rivals(boxes, order, rivals[0], self.nms_threshold)
        else:
            kept = order[suppress(boxes[:, order], self.nms_threshold)]
        # Label 0 is left for the background.
        return _rows(labels[kept] + 1, scores[kept], rows.take(kept, 0).T[1:])

    def forward(self, *inputs: Array) -> Array:
        fronts = self.lower_front(*[ir.constant(x[None]) for x in inputs])[:2]
        return self.finish(*[x[0] for x in ir.evaluate(fronts, {})])

    def _decode(self, number: int, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        depth = 5 + self.num_class
        if x.rank != 4 or x.shape[1] // self.num_box != depth:
            raise ShapeError(
                f"expected maps of {self.num_box * depth} channels: num_box * (5 + num_class), keys 1 and 0"
            )
        n, _, height, width = x.shape
        cells = height * width
        maps = ir.reshape(ir.narrow(x, 1, 0, self.num_box * depth), (n, self.num_box, depth, cells))
        classes = ir.narrow(maps, 2, 5, self.num_class)
        best = ir.reduce(classes, "max", [2])
        numbers = ir.constant(np.arange(self.num_class, dtype=np.float32).reshape(1, 1, -1, 1))
        is_best = ir.elementwise("equal", classes, best)
        labels = ir.reduce(ir.elementwise("where", is_best, numbers, self.num_class - 1), "min", [2])
        scores = self.score(ir.narrow(maps, 2, 4, 1), classes, best)

        # The last axis is x, y, x, y, so that one formula gives both corners.
        def pair(first: int) -> Tensor:
            by_cell = ir.transpose(ir.narrow(maps, 2, first, 2), (0, 1, 3, 2))
            return ir.concat([by_cell, by_cell], 3)

        places = ir.table((1, 1, cells, 4), "float32", _cell_corners, width, height)
        extents = ir.table((1, 1, 1, 4), "float32", _twice, width, height)
        anchors = tuple(self.anchors[number].ravel().tolist())
        reaches = ir.table(
            (1, self.num_box, 1, 4), "float32", _reaches, anchors, self.stride(number), width, height
        )
        centres = (places + ir.elementwise("sigmoid", pair(0))) / extents
        boxes, count = centres + ir.elementwise("exp", pair(2)) * reaches, self.num_box * cells
        return (
            ir.reshape(labels, (n, count)),
            ir.reshape(scores, (n, count)),
            ir.reshape(boxes, (n, count, 4)),
        )


@host_function
def _reaches(anchors: tuple[float, ...], stride: float, width: int, height: int) -> Array:
    """The way from each anchor's centre to its corners, as shares of the picture."""
    picture = np.trunc(np.float32(stride) * np.array([width, height], np.float32))
    with np.errstate(all="ignore"):
        halves = np.array(anchors, np.float32).reshape(-1, 2) / picture / 2
    return np.concatenate([-halves, halves], 1)


@host_function
def _cell_corners(width: int, height: int) -> Array:
    return np.stack(np.divmod(np.arange(width * height), width)[::-1] * 2, 1)


@host_function
def _twice(width: int, height: int) -> Array:
    return np.array([width, height] * 2)


@register()
class YoloDetectionOutput(YoloHead):
    """YOLOv2's head: anchors are measured in cells, and the classes share a softmax."""

    def anchor_numbers(self) -> list[int]:
        if len(self.biases) < 2 * self.num_box:
            raise LayerError(f"biases (key 4) needs a width and a height for each of {self.num_box} boxes")
        check_size((self.input_count, self.num_box, 2))
        return list(range(self.num_box)) * self.input_count

    def stride(self, number: int) -> float:
        return 1.0

    def score(self, objectness: Tensor, classes: Tensor, best: Tensor) -> Tensor:
        return ir.elementwise("sigmoid", objectness) / ir.reduce(
            ir.elementwise("exp", classes - best), "sum", [2]
        )


_FLOAT_BITS_FROM = 2**23  # as an index this is absurd, and as a float's bits it is the first normal number


@register()
class Yolov3DetectionOutput(YoloHead):
    """YOLOv3's head: anchors are measured in pixels, and `anchors_scale` holds each input's stride."""

    mask: tuple[float, ...] = param(5, ())
    anchors_scale: tuple[float, ...] = param(6, ())

    def load(self, weights: WeightReader) -> None:
        super().load(weights)
        strides = self.anchors_scale[: self.input_count]
        if len(strides) < self.input_count or not all(0 < stride < math.inf for stride in strides):
            raise LayerError(f"anchors_scale (key 6) needs a stride for each of {self.input_count} inputs")

    def anchor_numbers(self) -> list[int]:
        count, pairs = self.num_box * self.input_count, len(self.biases) // 2
        # Some converters write the floats' bit patterns as integers.
        numbers = [
            float(np.int32(item).view(np.float32)) if _FLOAT_BITS_FROM <= item < 2**31 else item
            for item in self.mask[:count]
        ]
        if len(numbers) < count or not all(0 <= number < pairs for number in numbers):
            raise LayerError(
                f"mask (key 5) needs {count} numbers, each naming one of the {pairs} pairs in biases (key 4)"
            )
        return list(map(int, numbers))

    def stride(self, number: int) -> float:
        return self.anchors_scale[number]

    def score(self, objectness: Tensor, classes: Tensor, best: Tensor) -> Tensor:
        # ncnn's formula, which is not quite the product of two sigmoids.
        return 1 / (1 + ir.elementwise("exp", -objectness) * (1 + ir.elementwise("exp", -best)))


_ANCHOR_RATIOS = (0.5, 1, 2)
_ANCHOR_SCALES = (8, 16, 32)


@register()
class Proposal(HostLayer):
    """Faster R-CNN's regions and their scores, from scores, offsets and (height, width, scale)."""

    takes = (3, 3)
    gives = (1, 2)

    feat_stride: int = param(0, 16)
    base_size: int = param(1, 16)
    pre_nms_top_n: int = param(2, 6000)  # 0 or negative: no limit
    after_nms_top_n: int = param(3, 300)  # negative: no limit
    nms_threshold: float = param(4, 0.7)
    min_size: int = param(5, 16)

    def load(self, weights: WeightReader) -> None:
        check_positive("feat_stride (key 0)", [self.feat_stride])
        check_positive("base_size (key 1)", [self.base_size])
        sizes = []
        for ratio in _ANCHOR_RATIOS:
            width = math.floor(self.base_size / math.sqrt(ratio) + 0.5)
            height = math.floor(width * ratio + 0.5)
            sizes += [(width * scale, height * scale) for scale in _ANCHOR_SCALES]
        self.anchor_sizes = np.array(sizes, np.float32).T[:, :, None]

    @reporting_memory_errors("A detection layer")
    def forward(self, *inputs: Array) -> list[Array]:
        score_maps, offsets, picture = inputs
        anchors = self.anchor_sizes.shape[1]
        if score_maps.ndim != 3 or len(score_maps) != 2 * anchors or picture.size < 3:
            raise ShapeError(f"expected {2 * anchors} maps of scores, offsets, and (height, width, scale)")
        _check_size("offsets", offsets, 2 * score_maps.size, "4 for each anchor")
        height, width, scale = picture.flat[:3]

        cells = np.indices(score_maps.shape[1:], np.float32)[::-1].reshape(2, 1, -1)
        shifts = np.ascontiguousarray(offsets.reshape(anchors, 4, -1).swapaxes(0, 1))
        centres = cells * np.float32(self.feat_stride) + self.base_size / 2 + self.anchor_sizes * shifts[:2]
        boxes = corners(centres, self.anchor_sizes * np.exp(shifts[2:])).reshape(4, -1)
        boxes = np.maximum(np.minimum(boxes, np.array([[width], [height]] * 2, np.float32) - 1), 0)

        scores = score_maps[anchors:].reshape(-1)
        large = np.flatnonzero((boxes[2:] - boxes[:2] + 1 >= np.float32(self.min_size) * scale).all(0))
        order = large[best_first(scores[large])][: self.pre_nms_top_n if self.pre_nms_top_n > 0 else None]
        kept = order[suppress(boxes.take(order, 1), self.nms_threshold, self.after_nms_top_n)]
        regions = np.ascontiguousarray(boxes[:, kept].T)
        return [regions[:, None], scores[kept][:, None, None]][: self.output_count]
