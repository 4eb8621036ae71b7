"""GPUs as the compiler sees them, for tests that need none."""

import numpy as np

from pyncnn_vk.capabilities import Capabilities, MatrixShape
from pyncnn_vk.compiler.fragments import fragments_from_probe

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
    cores=132,
    rounds_halves=True,
)

# Each thread holds pairs of neighbours in the four 8x8 quarters of a matrix; the right operand is transposed.
_thread, _element = np.ogrid[:32, :8]
_row, _column = _thread // 4 + _element // 2 % 2 * 8, _thread % 4 * 2 + _element % 2 + _element // 4 * 8
NVIDIA_FRAGMENTS = fragments_from_probe(_SHAPE, _row * 16 + _column, _column * 16 + _row, _row * 16 + _column)
