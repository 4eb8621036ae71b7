"""What each explicit precision of `Net.load` means."""

from typing import NamedTuple


class Precision(NamedTuple):
    name: str
    half_quads: bool  # blobs and weights are stored in fp16, where they are packed
    half_storage: bool  # unpacked blobs too, and matrix units may be used; needs 16-bit storage
    half_arithmetic: bool  # products without matrix units multiply in fp16
    half_sums: bool = False  # large ones among them also add short runs of terms in fp16


FP32 = Precision("fp32", half_quads=False, half_storage=False, half_arithmetic=False)
FP16_PACKED = Precision("fp16-packed", half_quads=True, half_storage=False, half_arithmetic=False)
FP16 = Precision("fp16", half_quads=True, half_storage=True, half_arithmetic=False)
FP16_ARITHMETIC = Precision(
    "fp16-arithmetic", half_quads=True, half_storage=True, half_arithmetic=True, half_sums=True
)
# "auto" takes this for pictures that pass its check. It cannot be asked for by name.
FP16_SUMS = Precision("fp16", half_quads=True, half_storage=True, half_arithmetic=False, half_sums=True)

PRECISIONS = {precision.name: precision for precision in (FP32, FP16_PACKED, FP16, FP16_ARITHMETIC)}


class Rung(NamedTuple):
    """A precision as "auto" settles it for one model."""

    precision: Precision
    fp32_layers: tuple[int, ...] = ()  # the indices of the layers in which fp16 loses too much
