"""The size that a result is resized to."""

import math
import numbers
from dataclasses import dataclass

from .. import limits
from ..errors import InputError
from ..pictures.resize import Size
from ..plan.plain_data import host_function


@dataclass(frozen=True)
class OutputSize:
    """Gives the result's size, or one of its sides, or a scale. The first field that is set counts."""

    size: Size | None = None
    width: int | None = None
    height: int | None = None
    rounds_down: bool = False  # the side that follows is otherwise rounded to the nearest pixel
    scale: float = 1

    @host_function
    def of(self, width: int, height: int) -> Size:
        if self.size:
            return self.size
        if self.width:
            return self.width, self._share(height * self.width, width)
        if self.height:
            return self._share(width * self.height, height), self.height
        scale = min(self.scale, limits.PICTURE_PIXELS)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def _share(self, total: int, parts: int) -> int:
        return max((total + (0 if self.rounds_down else parts // 2)) // parts, 1)


def output_size_of(scale: float | None, width: int | None, height: int | None) -> OutputSize | None:
    """Checks what the user asked for. None leaves the result at the model's own scale."""
    if scale is not None and not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
        raise InputError(f"scale must be a number above 0, not {scale!r}.")
    for name, side in (("width", width), ("height", height)):
        if side is not None and not (isinstance(side, numbers.Integral) and 0 < int(side) <= limits.LENGTH):
            raise InputError(f"{name} must be a whole number from 1 to {limits.LENGTH}, not {side!r}.")
    if scale and (width or height):
        raise InputError("A scale cannot go with a width or a height; give one or the other.")
    if width and height:
        return OutputSize((int(width), int(height)))
    if width or height:
        return OutputSize(width=width and int(width), height=height and int(height))
    return OutputSize(scale=scale) if scale else None
