"""The commonest kind of video frame, to and from RGB on the device. An encoder needs the host's cores."""

from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir import Array, Shape, Tensor
from ..plan.plain_data import host_function


@dataclass(frozen=True)
class Yuv420:
    """Bytes of (h * 3 / 2, w): the luma plane, then two of chroma with half the width and half the height."""

    red: float  # the weight of red in luma
    blue: float
    is_full_range: bool
    # Along each axis, a chroma sample lies either between two pixels or on the first of the two.
    # The defaults are those of MPEG-2, H.264 and HEVC.
    is_centred_across: bool = False
    is_centred_down: bool = True

    @staticmethod
    def extents(shape: Shape) -> tuple[int, int]:
        """The height and the width of the picture in a frame."""
        return shape[0] // 3 * 2, shape[1]

    def to_rgb(self, frame: Tensor) -> Tensor:
        """Gives (1, 3, h, w) in 0..255."""
        height, width = self.extents(frame.shape[1:])
        levels = ir.cast(frame, "float32")
        luma = ir.reshape(ir.narrow(levels, 1, 0, height), (1, 1, height, width))
        chroma = ir.reshape(ir.narrow(levels, 1, height, height // 2), (1, 2, height // 2, width // 2))
        chroma = ir.sample_by(chroma, 3, width, "bilinear", _spaced, -0.25 * self.is_centred_across, 0.5)
        chroma = ir.sample_by(chroma, 2, height, "bilinear", _spaced, -0.25 * self.is_centred_down, 0.5)
        rgb = mixed([luma - self._black, *planes_of(chroma - 128)], np.linalg.inv(self._matrix))
        return ir.elementwise("clip", rgb, 0, 255)

    def from_rgb(self, rgb: Tensor) -> Tensor:
        """Converts (1, 3, h, w) to a frame, whose levels are not yet rounded."""
        width = rgb.shape[3]
        luma = mixed(planes_of(rgb), self._matrix[:1]) + self._black
        rgb = _halved(_halved(rgb, 2, self.is_centred_down), 3, self.is_centred_across)
        chroma = mixed(planes_of(rgb), self._matrix[1:]) + 128
        return ir.concat([ir.reshape(plane, (1, -1, width)) for plane in (luma, chroma)], 1)

    @property
    def _black(self) -> int:
        return 0 if self.is_full_range else 16

    @property
    def _matrix(self) -> Array:
        """The matrix from red, green and blue, as ITU-T H.273 defines it."""
        luma = np.array([self.red, 1 - self.red - self.blue, self.blue])
        rows = luma, ([0, 0, 1] - luma) / (2 - 2 * self.blue), ([1, 0, 0] - luma) / (2 - 2 * self.red)
        matrix: Array = np.stack(rows) * (1 if self.is_full_range else np.array([[219], [224], [224]]) / 255)
        return matrix


@host_function
def _spaced(_old: int, new: int, first: float, step: float) -> Array:
    return first + step * np.arange(new)


@host_function
def _around_even_columns(width: int) -> tuple[Array, Array]:
    columns = (np.arange(0, width, 2)[:, None] + [-1, 0, 1]).clip(0)
    return columns, np.broadcast_to([0.25, 0.5, 0.25], columns.shape)


def _halved(x: Tensor, axis: int, is_centred: bool) -> Tensor:
    old = x.shape[axis]
    if is_centred:
        return ir.sample_by(x, axis, old // 2, "bilinear", _spaced, 0.5, 2)
    return ir.resample_by(x, axis, old // 2, 3, _around_even_columns, old)


@dataclass(frozen=True)
class YuvEnds:
    """How frames enter a model and leave it. A side that is None has RGB bytes of (h, w, 3)."""

    fed: Yuv420 | None = None
    result: Yuv420 | None = None

    def extents(self, shape: Shape) -> tuple[int, int]:
        """The height and the width of the picture in a fed frame."""
        return self.fed.extents(shape) if self.fed else (shape[0], shape[1])

    def to_rgb(self, frame: Tensor) -> Tensor:
        return self.fed.to_rgb(frame) if self.fed else ir.cast(ir.transpose(frame, (0, 3, 1, 2)), "float32")

    def from_rgb(self, rgb: Tensor) -> Tensor:
        return self.result.from_rgb(rgb) if self.result else ir.transpose(rgb, (0, 2, 3, 1))


def planes_of(x: Tensor) -> list[Tensor]:
    return [ir.narrow(x, 1, channel, 1) for channel in range(x.shape[1])]


def mixed(planes: list[Tensor], matrix: Array) -> Tensor:
    """Gives a channel for each row of the matrix. It is elementwise, so it fuses with its neighbours."""
    terms = [
        plane * ir.constant(weights.reshape(1, -1, 1, 1))
        for plane, weights in zip(planes, matrix.T, strict=True)
    ]
    return sum(terms[1:], terms[0])
