"""Which blobs are int8, and how they pass through layers that know nothing of it.

Such a layer is lowered on float32 whole numbers, and its results are cast back. Fusion removes the floats.
Whether a blob is int8 follows from the graph alone, so one that is fed means what one that is extracted
means: whole numbers, already scaled.
"""

from collections.abc import Sequence

from ... import ir
from ...ir import Tensor
from ...model import Graph
from ..base import Layer
from ..common.quantization import Quantizable

# The layer types that keep a blob's scale, and so leave an int8 blob int8.
_JOINING = {"Concat", "CopyTo"}
_COMPUTING = {"Dropout", "Interp", "Pooling", "Pooling1D", "Pooling3D", "ReLU"}
MOVING = {
    "Crop", "DeepCopy", "ExpandDims", "Flatten", "Flip", "Packing", "Padding", "Permute", "PixelShuffle",
    "Reorg", "Reshape", "ShuffleChannel", "Slice", "Split", "Squeeze", "Tile",
}  # fmt: skip


def find_int8_blobs(graph: Graph, layers: Sequence[Layer]) -> set[str]:
    found: set[str] = set()
    for spec, layer in zip(graph.layers, layers, strict=True):
        if isinstance(layer, Quantizable) and layer.gives_int8:
            found.update(spec.outputs)
        elif found.isdisjoint(spec.inputs):
            continue
        elif spec.type == "Noop":
            found.update([new for old, new in zip(spec.inputs, spec.outputs, strict=False) if old in found])
        elif spec.type in _JOINING:
            found.update(spec.outputs if found.issuperset(spec.inputs) else ())
        elif spec.type in MOVING or spec.type in _COMPUTING:
            # Further inputs only lend their shapes.
            found.update(spec.outputs if spec.inputs[0] in found else ())
    return found


def as_input_of(layer: Layer, blob: Tensor) -> Tensor:
    if blob.dtype != "int8" or (isinstance(layer, Quantizable) and layer.reads_int8):
        return blob
    return ir.cast(blob, "float32")


def as_int8_blob(x: Tensor, layer_type: str | None = None) -> Tensor:
    """Casts a layer's result, or a fed blob, to int8. Computed values are rounded, and pads truncated."""
    if isinstance(x.op, ir.Cast) and x.dtype == "float32" and x.inputs[0].dtype == "int8":
        return x.inputs[0]
    if layer_type is None or layer_type in _COMPUTING:
        x = ir.elementwise("round_away", x)
    return ir.cast(x, "int8")
