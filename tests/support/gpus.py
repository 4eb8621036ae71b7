"""GPUs as the compiler sees them, for tests that have none."""

from dataclasses import replace

import numpy as np

from pyncnn_vk.capabilities import Capabilities, MatrixShape
from pyncnn_vk.compiler.fragments import fragments_from_probe
from pyncnn_vk.gpu.adapter import Adapter

_SHAPE = MatrixShape(16, 16, 16, 32)
H100 = Capabilities(
    shared_bytes=49152,
    workgroup_threads=1024,
    storage_buffers=32,
    storage_images=32,
    push_constant_bytes=256,
    fp16_storage=True,
    fp16_arithmetic=True,
    int8_dot=True,
    matrix=_SHAPE,
    half_sums=True,
    matrix_rate=1536,
    byte_storage=True,
    cores=132,
    rounds_halves=True,
    fuses_fma=True,
    defers_loads=True,
)

# As measured on an H200. Each thread holds pairs of neighbours in the four 8x8 quarters of a matrix, row by
# row; the right operand is transposed.
_thread, _element = np.ogrid[:32, :8]
_row, _column = _thread // 4 + _element // 4 * 8, _thread % 4 * 2 + _element % 2 + _element // 2 % 2 * 8
_by_rows = _row * 16 + _column
NVIDIA_FRAGMENTS = fragments_from_probe(_SHAPE, _by_rows, _column * 16 + _row, _by_rows, half_c=_by_rows)

# With RADV on RDNA3, two threads hold each row of the left operand and each column of the right one.
_thread, _element = np.ogrid[:32, :16]
RDNA3_FRAGMENTS = fragments_from_probe(
    _SHAPE,
    _thread % 16 * 16 + _element,
    _element * 16 + _thread % 16,
    (_element[:, :8] * 2 + _thread // 16) * 16 + _thread % 16,
)

# Each thread holds two runs of four bytes of the 16x32 left operand's rows, for each of two rows.
_thread, _element = np.ogrid[:32, :16]
_line, _term = _thread // 4 + _element // 4 % 2 * 8, _thread % 4 * 4 + _element % 4 + _element // 8 * 16
NVIDIA_INT8_FRAGMENTS = fragments_from_probe(
    MatrixShape(16, 16, 32, 32), _line * 32 + _term, _term * 16 + _line, _row * 16 + _column, int8=True
)


def pose_as_a_gpu(patch):
    """A software driver then gets a large GPU's choice of kernels and tiles, which it would never choose."""
    real = Adapter._capabilities
    budgets = {"cores": H100.cores, "tile_registers": 1024, "core_registers": 65536, "software": False}

    def posing(adapter):
        own = real(adapter)
        traits = {"fp16_doubled": own.fp16_arithmetic, "defers_loads": True}
        return replace(own, **budgets, **traits) if own.software else own

    patch.setattr(Adapter, "_capabilities", posing)
