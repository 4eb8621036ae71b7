"""What a mask hides, found once for all the heads and layers that share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .... import ir
from ....ir import Array, Shape, Tensor
from ...codegen.accessors import Accessors
from ...codegen.builder import Launch, ShaderBuilder
from ...codegen.index_space import Space
from ..bounds import PORTABLE_THREADS
from ..launching import launcher
from ..reduce import define_rows

# Floats of this size lie so far apart that no score makes up for the step to a larger one.
_HIDDEN = -1e30


@dataclass(frozen=True)
class MaskSpans(ir.AlongRows):
    """For each query of a mask: its first visible key, the end of its visible keys, 1 if the mask is zero
    all the way between them, and its largest value. A query that sees nothing spans all keys."""

    stores_wide = True

    @property
    def row_axes(self) -> tuple[int, ...]:
        return (3,)

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:3], 4)

    def evaluate(self, *arrays: Array) -> Array:
        (mask,) = arrays
        visible = ~(mask.astype(np.float32) < _HIDDEN)
        first, end = visible.argmax(3), mask.shape[3] - visible[..., ::-1].argmax(3)
        plain = np.count_nonzero(mask == 0, 3) == end - first
        return np.stack([first, end, plain, mask.max(3)], 3).astype(np.float32)

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 3

    def rereads(self, t: Tensor, cores: int) -> int:
        return 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs


@launcher(MaskSpans)
def mask_spans(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    (mask,) = shader.piece.group.domain.inputs
    accessors.define_load("load", mask, None)
    across, rows = Space(shader, mask.shape).walk(range(3))
    workgroups = define_rows(shader, rows, mask.shape[3], PORTABLE_THREADS)
    shader.parameter(mask.shape[3], "keys")
    return shader.launch("mask_spans.comp", PORTABLE_THREADS, workgroups, across=across, hidden=_HIDDEN)
