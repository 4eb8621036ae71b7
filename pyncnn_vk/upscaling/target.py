"""The size that a result is resized to."""

from dataclasses import dataclass

from .. import limits
from ..pictures.resize import Size
from ..plan.plain_data import host_function


@dataclass(frozen=True)
class Target:
    """A size, a width whose height follows, or so many times the picture. The first that is given counts."""

    size: Size | None = None
    width: int | None = None
    scale: float = 1

    @host_function
    def of(self, width: int, height: int) -> Size:
        if self.size:
            return self.size
        if self.width:
            return self.width, max(height * self.width // width, 1)
        scale = min(self.scale, limits.PICTURE_PIXELS)
        return max(round(width * scale), 1), max(round(height * scale), 1)
