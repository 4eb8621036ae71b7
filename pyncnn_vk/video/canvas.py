"""The one size and shape that all frames of a result have, though the source's may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ..pictures.resize import Size
from .looks import Look

_SAME_SHAPE = 0.012  # shapes that differ by less, as 1920x1080 and 1920x1088 do, are taken for one


@dataclass(frozen=True)
class Canvas:
    size: Size
    aspect: Fraction  # a pixel's width over its height

    @classmethod
    def around(cls, looks: Sequence[Look]) -> "Canvas":
        """Returns the smallest canvas that holds every frame as shown, with the largest frame's pixels."""
        aspect = max(looks, key=lambda look: (look.size[0] * look.size[1], look.aspect)).aspect
        width = max(round(look.size[0] * look.aspect / aspect) for look in looks)
        return cls((width, max(look.size[1] for look in looks)), aspect)

    @property
    def shape(self) -> Fraction:
        return self.size[0] * self.aspect / self.size[1]

    def aspect_at(self, size: Size) -> Fraction:
        """The pixel aspect with which a result of that size shows the same shape."""
        exact = self.shape * size[1] / size[0]
        near = (x for x in (Fraction(1), self.aspect) if abs(exact / x - 1) < _SAME_SHAPE)
        return next(near, exact.limit_denominator(255))

    def part_for(self, look: Look, size: Size) -> Size:
        """How much of a result of that size a frame fills. Bars take up the rest."""
        ratio = Canvas(look.size, look.aspect).shape / self.shape
        if abs(ratio - 1) < _SAME_SHAPE:
            return size
        across, down = min(ratio, Fraction(1)), min(1 / ratio, Fraction(1))
        return max(round(size[0] * across), 1), max(round(size[1] * down), 1)
