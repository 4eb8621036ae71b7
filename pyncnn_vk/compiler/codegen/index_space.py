"""The positions that a dispatch covers, as the parameters of shaders/include/space.glsl."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ...integers import ceil_div
from ...ir import Shape, Window
from ...ir.symbolic import computed, fixed, is_symbolic
from ...plan.plain_data import host_function
from .builder import ShaderBuilder

BUSY_THREADS_PER_CORE = 512  # with fewer in flight, a core waits for memory


@dataclass(frozen=True)
class Walk:
    """What a template needs to turn a number into a position. The last of `axes` varies fastest."""

    rank: int
    axes: tuple[int, ...]
    quad_axis: int | None
    stack_axis: int | None
    stack: int
    boxed: bool
    tiled: bool = False  # it covers one workgroup's tile, not the dispatch


@dataclass(frozen=True)
class AxisWindow:
    """A Window as the templates see it. The parameters before<axis> and extent<axis> complete it."""

    axis: int
    kernel: int
    stride: int
    dilation: int
    padded: bool


class Space:
    def __init__(self, shader: ShaderBuilder, shape: Shape, whole_axes: Iterable[int] = ()) -> None:
        """`whole_axes` are covered from end to end of `shape`, whatever the piece's box says."""
        self._shader, self._shape = shader, shape
        self.box = list(shader.piece.box or [(0, extent - 1) for extent in shape])
        for a in whole_axes:
            self.box[a] = 0, shape[a] - 1

    def length(self, axis: int) -> int:
        return self.box[axis][1] - self.box[axis][0] + 1

    def walk(
        self,
        axes: Iterable[int],
        quad_axis: int | None = None,
        elempack: int = 4,
        stack_axis: int | None = None,
        stack: int = 1,
    ) -> tuple[Walk, int]:
        """Steps by quads along `quad_axis`, through packs of `elempack`, and by `stack` along `stack_axis`.

        Returns the walk and its number of steps.
        """
        shader, boxed = self._shader, self._shader.piece.box is not None
        axes = tuple(a for a in axes if self._shape[a] > 1)
        counts = []
        for a in axes:
            count = ceil_div(self.length(a), 4 if a == quad_axis else stack if a == stack_axis else 1)
            counts.append(count)
            if a == quad_axis:
                run = (
                    1
                    if elempack is not self._shape[a] and elempack <= 4
                    else computed(_run, count, elempack, self._shape[a])
                )
                shader.parameter(run, "run")
                count //= run
            shader.parameter(count, f"count{a}")
            if boxed:
                shader.parameter(self.box[a][0], f"first{a}")
        if stack > 1 and stack_axis is not None:
            shader.parameter(self.box[stack_axis][1] + 1, "stack_end")
        walk = Walk(
            len(self._shape), axes, quad_axis if quad_axis in axes else None, stack_axis, stack, boxed
        )
        return walk, math.prod(counts)


@host_function
def _run(quads: int, elempack: int, extent: int) -> int:
    """How many quads of one pack neighbouring invocations take."""
    return quads if elempack >= extent else math.gcd(quads, max(elempack // 4, 1))


def axis_windows(
    shader: ShaderBuilder, windows: tuple[Window, ...], shape: Shape, always_padded: int | None
) -> tuple[AxisWindow, ...]:
    """The windows that move a position. Along `always_padded`, even an unpadded one checks its bounds."""
    found = []
    for axis, window in enumerate(windows):
        follows_shape = is_symbolic(window.before, window.after)
        if follows_shape or axis == always_padded or window != Window():
            padded = follows_shape or window.before > 0 or window.after > 0 or axis == always_padded
            shader.parameter(window.before, f"before{axis}")
            shader.parameter(shape[axis], f"extent{axis}")
            kernel, stride, dilation = map(fixed, (window.kernel, window.stride, window.dilation))
            found.append(AxisWindow(axis, kernel, stride, dilation, padded))
    return tuple(found)


def column_rows(window: Window | None, stack: int) -> tuple[int, ...]:
    """The input rows that `stack` results below one another read, counted from the topmost."""
    if window is None:
        return (0,)
    return tuple(
        sorted({r * window.stride + k * window.dilation for r in range(stack) for k in range(window.kernel)})
    )


def bucket(count: int) -> int:
    """Rounds up to a power of two. Tiles are chosen for such sizes, so near shapes share pipelines."""
    return 1 << (count - 1).bit_length()
