"""All that is done to pictures before and after an interpolation model, as layers that fuse with it."""

from dataclasses import dataclass

from .. import ir
from ..ir import Tensor
from ..pictures.picture import Picture, PictureLayer, as_bytes
from ..pictures.resize import to_bytes
from ..upscaling.depth import AnyDepthLayer, AnyDepthPicture
from ..upscaling.yuv import Yuv420
from .signature import Signature

_LEAST_ALPHA = 1 / 512  # below this, a pixel is clear and its colour does not matter


@dataclass(frozen=True, kw_only=True)
class Ends(AnyDepthPicture):
    """Describes the conversions of both fed pictures and of the result."""

    signature: Signature
    yuv: Yuv420 | None = None

    def _layer(self, is_fed: bool) -> PictureLayer:
        return _Entry(self) if is_fed else _Exit(self)


class _End(AnyDepthLayer):
    def __init__(self, ends: Ends) -> None:
        super().__init__(ends, is_yuv=ends.yuv is not None)
        self.ends, self.colours = ends, ends.colours

    def planes(self, pixels: Tensor) -> Tensor:
        """Gives (1, c, h, w) in 0..1."""
        yuv = self.ends.yuv
        levels = yuv.to_rgb(pixels) if yuv else ir.cast(ir.transpose(pixels, (0, 3, 1, 2)), "float32")
        return levels * (1 / self.ends.white)


class _Entry(_End):
    """Alpha goes through the model as a second, grey picture. The colours are weighted by it beforehand."""

    def lower(self, *inputs: Tensor) -> Tensor:
        signature, planes = self.ends.signature, self.planes(inputs[0])
        height, width = planes.shape[2:]
        x = ir.broadcast(ir.narrow(planes, 1, 0, self.colours), (1, 3, height, width))
        if self.ends.has_alpha:
            alpha = ir.narrow(planes, 1, self.colours, 1)
            x = ir.concat([x * alpha, ir.broadcast(alpha, x.shape)], 0)
        after = 0, 0, signature.padded(height) - height, signature.padded(width) - width
        # The models' own programs pad with zeros too, which a model takes for the end of the picture.
        return ir.pad(x - signature.grey if signature.grey else x, (0, 0, 0, 0), after)


class _Exit(_End):
    def __init__(self, ends: Ends) -> None:
        super().__init__(ends)
        self.also_reads = as_bytes(ends.signature.first), as_bytes(ends.signature.second)

    def lower(self, *inputs: Tensor) -> Tensor:
        ends, (y, *fed) = self.ends, inputs
        height, width = ends.yuv.extents(fed[0].shape[1:]) if ends.yuv else fed[0].shape[1:3]
        y = ir.narrow(ir.narrow(y, 2, 0, height), 3, 0, width)
        y = y + ends.signature.grey if ends.signature.grey else y
        if self.colours == 1:
            y = _grey(y)
        if ends.has_alpha:
            y = self._with_alpha(ir.narrow(y, 0, 0, 1), ir.narrow(y, 0, 1, 1), fed)
        levels = ir.elementwise("clip", y, 0, 1) * ends.white
        if ends.yuv:
            return to_bytes(ends.yuv.from_rgb(levels))
        return ir.transpose(to_bytes(levels) if self.is_bytes else levels, (0, 2, 3, 1))

    def _with_alpha(self, weighted: Tensor, alpha: Tensor, fed: list[Tensor]) -> Tensor:
        alpha = _grey(alpha)
        # A model's own noise must not make holes between two opaque pictures.
        given = [ir.narrow(self.planes(pixels), 1, self.colours, 1) for pixels in fed]
        least = ir.reduce(ir.elementwise("min", *given), "min", (2, 3))
        alpha = ir.elementwise("max", alpha, ir.reshape(least, (1, 1, 1, 1)))
        return ir.concat([weighted / ir.elementwise("clip", alpha, _LEAST_ALPHA, 1), alpha], 1)


def _grey(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return (ir.narrow(x, 1, 0, 1) + ir.narrow(x, 1, 1, 1) + ir.narrow(x, 1, 2, 1)) * (1 / 3)


@dataclass(frozen=True, kw_only=True)
class Time(Picture):
    """Spreads one fed number over a map of `size`, so that the host need not fill and send that map."""

    batch: int

    def _layer(self, is_fed: bool) -> PictureLayer:
        return _Spread(self)


class _Spread(PictureLayer):
    is_bytes = False

    def lower(self, *inputs: Tensor) -> Tensor:
        assert isinstance(self.picture, Time) and self.picture.size
        width, height = self.picture.size
        return ir.broadcast(ir.reshape(inputs[0], (1, 1, 1, 1)), (self.picture.batch, 1, height, width))
