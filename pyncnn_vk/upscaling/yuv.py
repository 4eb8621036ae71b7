"""The commonest kind of video frame, to and from RGB on the device. An encoder needs the host's cores."""

from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir import Array, Shape, Tensor
from ..plan.plain_data import host_function


@dataclass(frozen=True)
class Yuv420:
    """Bytes of (h * 3 / 2, w): the luma plane, then two of chroma with half the width and half the height.

    A chroma sample lies on an even column and between two rows, as in MPEG-2, H.264 and HEVC.
    """

    red: float  # its weight in luma
    blue: float
    is_full_range: bool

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
        chroma = ir.sample_by(chroma, 3, width, "bilinear", _spaced, 0, 0.5)
        chroma = ir.sample_by(chroma, 2, height, "bilinear", _spaced, -0.25, 0.5) - 128
        rgb = mixed([luma - self._black, *planes_of(chroma)], np.linalg.inv(self._matrix))
        return ir.elementwise("clip", rgb, 0, 255)

    def from_rgb(self, rgb: Tensor) -> Tensor:
        """The levels are not yet rounded."""
        _, _, height, width = rgb.shape
        luma = mixed(planes_of(rgb), self._matrix[:1]) + self._black
        rgb = ir.sample_by(rgb, 2, height // 2, "bilinear", _spaced, 0.5, 2)
        rgb = ir.resample_by(rgb, 3, width // 2, 3, _around_even_columns, width)
        chroma = mixed(planes_of(rgb), self._matrix[1:]) + 128
        return ir.concat([ir.reshape(plane, (1, -1, width)) for plane in (luma, chroma)], 1)

    @property
    def _black(self) -> int:
        return 0 if self.is_full_range else 16

    @property
    def _matrix(self) -> Array:
        """From red, green and blue, as ITU-T H.273 defines it."""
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


def planes_of(x: Tensor) -> list[Tensor]:
    return [ir.narrow(x, 1, channel, 1) for channel in range(x.shape[1])]


def mixed(planes: list[Tensor], matrix: Array) -> Tensor:
    """A channel for each row of the matrix. Being elementwise, it fuses with its neighbours."""
    terms = [
        plane * ir.constant(weights.reshape(1, -1, 1, 1))
        for plane, weights in zip(planes, matrix.T, strict=True)
    ]
    return sum(terms[1:], terms[0])
