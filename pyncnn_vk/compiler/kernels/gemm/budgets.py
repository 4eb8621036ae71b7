"""What every model of a product's time must know of a device: its matrix units' speed and its registers."""

import numpy as np

from ....capabilities import Capabilities
from ....ir import Array
from .problem import Problem

_FITTED_RATE = 1536  # the `matrix_rate` of the GPU on which the costs were fitted
_BASIC_REGISTERS = 12  # beside a tile's sums, its operands and the positions of its pixels
_OVER_BUDGET = 100  # the slowdown of a tile with too many registers, so that it is taken only if all have


def multiply_slowdown(problem: Problem, capabilities: Capabilities) -> float:
    """How much longer the device takes over one product of fragments than the fitted costs say."""
    if not problem.fragments.matrix or capabilities.software:
        return 1.0
    doubled = problem.method.half_sums and capabilities.half_sums_doubled
    return _FITTED_RATE / capabilities.matrix_rate / (2 if doubled else 1)


def sum_registers(problem: Problem) -> int:
    """The registers that an invocation needs for one fragment of sums."""
    sums = problem.fragments.sums
    return (2 if problem.method.half_sums else 4) * len(sums.pixel_offsets) * sums.quads


def within_budget(cycles: Array, registers: Array, capabilities: Capabilities) -> Array:
    """The cycles of each tile, but far more for those whose live `registers` the device would spill."""
    excess = (registers + _BASIC_REGISTERS) / capabilities.tile_registers
    return np.where(excess > 1, cycles * _OVER_BUDGET * excess**2, cycles)
