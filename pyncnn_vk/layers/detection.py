"""The layers that turn a detector's maps into a list of boxes, whose length depends on the values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..ir import Array, ShapeError, check_size, reporting_memory_errors
from .base import HostLayer, LayerError, param, register
from .common.blob_axes import UNSET
from .common.boxes import best_first, corners, suppress
from .common.windows import check_positive

if TYPE_CHECKING:
    from ..model import WeightReader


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


class YoloHead(HostLayer):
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

    def anchor_units(self, number: int, width: int, height: int) -> tuple[float, float]:
        """The picture's size in the units of `biases`, given the size of input `number`."""
        raise NotImplementedError

    def score(self, objectness: Array, classes: Array) -> Array:
        """From logits of shapes (anchors, cells) and (anchors, classes, cells)."""
        raise NotImplementedError

    def load(self, weights: WeightReader) -> None:
        check_positive("num_class (key 0)", [self.num_class])
        check_positive("num_box (key 1)", [self.num_box])
        pairs = np.array(self.biases[: len(self.biases) // 2 * 2], np.float32).reshape(-1, 2)
        self.anchors = pairs[self.anchor_numbers()].reshape(self.input_count, self.num_box, 2)

    @reporting_memory_errors("A detection layer")
    def forward(self, *inputs: Array) -> Array:
        decoded = [self._decode(number, x) for number, x in enumerate(inputs)]
        labels, scores, boxes = [np.concatenate(parts, -1) for parts in zip(*decoded, strict=True)]
        order = best_first(scores)
        kept = order[suppress(boxes.take(order, 1), self.nms_threshold)]
        return _rows(labels[kept] + 1, scores[kept], boxes[:, kept])  # label 0 is left for the background

    def _decode(self, number: int, x: Array) -> tuple[Array, Array, Array]:
        depth = 5 + self.num_class
        if x.ndim != 3 or len(x) // self.num_box != depth:
            raise ShapeError(
                f"expected maps of {self.num_box * depth} channels: num_box * (5 + num_class), keys 1 and 0"
            )
        _, height, width = x.shape
        maps = x[: self.num_box * depth].reshape(self.num_box, depth, height * width)
        scores = self.score(maps[:, 4], maps[:, 5:])
        found = np.flatnonzero(scores >= np.float32(self.confidence_threshold))
        anchors, cells = np.divmod(found, height * width)
        logits = maps[anchors, :, cells]
        geometry = np.ascontiguousarray(logits[:, :4].T)
        cell_corners = np.array(np.divmod(cells, width)[::-1], np.float32)
        centres = (cell_corners + 1 / (1 + np.exp(-geometry[:2]))) / np.array([[width], [height]], np.float32)
        units = np.array(self.anchor_units(number, width, height), np.float32)
        sizes = np.exp(geometry[2:]) * (self.anchors[number] / units).T.take(anchors, 1)
        return logits[:, 5:].argmax(1), scores.take(found), corners(centres, sizes)


@register()
class YoloDetectionOutput(YoloHead):
    """YOLOv2's head: anchors are measured in cells, and the classes share a softmax."""

    def anchor_numbers(self) -> list[int]:
        if len(self.biases) < 2 * self.num_box:
            raise LayerError(f"biases (key 4) needs a width and a height for each of {self.num_box} boxes")
        check_size((self.input_count, self.num_box, 2))
        return list(range(self.num_box)) * self.input_count

    def anchor_units(self, number: int, width: int, height: int) -> tuple[float, float]:
        return width, height

    def score(self, objectness: Array, classes: Array) -> Array:
        powers = classes - classes.max(1, keepdims=True)
        return np.asarray(1 / ((1 + np.exp(-objectness)) * np.exp(powers, out=powers).sum(1)))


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

    def anchor_units(self, number: int, width: int, height: int) -> tuple[float, float]:
        stride = np.float32(self.anchors_scale[number])
        return np.trunc(stride * np.float32(width)), np.trunc(stride * np.float32(height))

    def score(self, objectness: Array, classes: Array) -> Array:
        # ncnn's formula, which is not quite the product of two sigmoids.
        return np.asarray(1 / (1 + np.exp(-objectness) * (1 + np.exp(-classes.max(1)))))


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
