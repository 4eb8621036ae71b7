"""The tall tiles that a convolution could take, and a model of one core that predicts their times.

shaders/include/tall_tiles.glsl says what they are.
"""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ....capabilities import Capabilities
from ....ir import Array
from ..tile_space import WARP, TileSpace
from .budgets import multiply_slowdown, sum_registers, within_budget
from .problem import Problem

BORDER_STACK = 2  # the rows of a tile on the border
_MOST_SUMS = 208  # the most registers that an invocation's sums may take
_LONGEST_ROUND = 640  # products of fragments in one round of the loop, which bounds the time to compile it
_MOST_BLOCKS = 6  # the most blocks of channels in one round
_MOST_REGISTERS = 255
_TAIL_TRANSFORMS = 4  # a shared step masks its inputs before it transforms them, which takes this much longer


class Costs(NamedTuple):
    """Cycles of one core for one warp, unless a comment says otherwise."""

    multiply: float  # one fragment by another
    input_load: float
    weight_load: float
    input_fetch: float  # a fragment that no other worker of the workgroup has brought into the cache
    weight_fetch: float
    transform: float  # Winograd's transform of one fragment of inputs
    store: float  # the epilogue of one fragment
    border: float  # how much longer a pixel takes on the border, as a factor
    start: float  # the wait for a worker's first loads
    round_wait: float  # the wait for the first loads of each later round
    prefetch: float  # the share of that wait which loading ahead leaves
    block_wait: float  # the wait for each block of channels within a round
    alone: float  # how much longer a warp takes than its share of a busy core, as a factor
    spare_registers: float  # the registers that hold no operand and no sum
    input_registers: float  # the registers of each fragment of inputs in flight
    weight_registers: float  # the registers of each fragment of weights
    code: float  # fetching the instructions of one product for the first time
    lockstep: float  # the slowdown for each warp of a workgroup, as they all wait at the same time


# Fitted to the times of 230 tiles on an H200. `code` follows from their slowdown within a model.
COSTS = Costs(
    multiply=2.9,
    input_load=4.3,
    weight_load=3.3,
    input_fetch=6.5,
    weight_fetch=0.49,
    transform=1.2,
    store=21,
    border=1.6,
    start=1700,
    round_wait=340,
    prefetch=0.41,
    block_wait=400,
    alone=4.5,
    spare_registers=45,
    input_registers=6.9,
    weight_registers=6.8,
    code=30,
    lockstep=0.0061,
)


def space_of(problem: Problem, capabilities: Capabilities) -> TileSpace:
    return TileSpace(cycles, problem, candidates(problem, capabilities), capabilities, COSTS)


def candidates(problem: Problem, capabilities: Capabilities) -> Array:
    """One row for each tile, in the order of Tile's fields."""
    most_workers = min(capabilities.workgroup_threads, 256) // problem.fragments.threads
    # On an H200, loading ahead in a single round pays only without Winograd and fp16 sums.
    is_direct = not (problem.method.winograd or problem.method.half_sums)
    tiles = _candidates(problem.k_steps // problem.taps, problem.taps, most_workers, is_direct)
    _, stack, n_fragments, unroll, _, _, n_workers, _ = tiles.T
    sums, products = _sum_rows(problem, stack) * n_fragments, _products(problem, stack) * n_fragments
    fits = (sums * sum_registers(problem) <= _MOST_SUMS) & (
        (unroll == problem.taps) | (unroll * products <= _LONGEST_ROUND)
    )
    has_work = n_fragments * n_workers < 2 * problem.n_fragments
    useful: Array = tiles[fits & has_work & (stack % (1 + problem.method.winograd) == 0)]
    return useful


@lru_cache
def _candidates(blocks: int, taps: int, most_workers: int, prefers_ahead: bool) -> Array:
    """Lists the tiles whose loop takes whole blocks of channels in each round.

    With only one round, loading ahead is a mere hint to the compiler, which the model cannot judge. The
    preferred hint comes first and so wins the tie, and tuning may find the other faster.
    """
    rounds = [n for n in range(1, min(max(blocks, 1), _MOST_BLOCKS) + 1) if blocks % n == 0]
    hints = (2, 0) if prefers_ahead else (0, 2)
    loops = [(n * taps, ahead) for n in rounds for ahead in (range(3) if n < blocks else hints)]
    loops = [(unroll, ahead) for unroll, ahead in loops if ahead < unroll and (blocks or not ahead)]
    worker_grids = [
        (m, n) for m, n in product((1, 2, 4, 8), (1, 2, 4)) if min(2, most_workers) <= m * n <= most_workers
    ]
    tiles = product((2, 3, 4, 6, 8), (1, 2, 3, 4), loops, worker_grids)
    return np.array([(1, stack, n_fragments, *loop, *grid, 1) for stack, n_fragments, loop, grid in tiles])


def _sum_rows(problem: Problem, stack: Array) -> Array:
    """The rows of sums that a stack needs. Winograd has four for each two results."""
    return stack * (2 if problem.method.winograd else 1)


def _products(problem: Problem, stack: Array) -> Array:
    """The products of one step, for one fragment of channels."""
    return stack * (2 if problem.method.winograd else problem.column)


def cycles(problem: Problem, tiles: Array, capabilities: Capabilities, costs: Costs) -> Array:
    """The busiest core's time for each of the tiles."""
    f, winograd = problem.fragments, problem.method.winograd
    _, stack, n_fragments, unroll, ahead, m_workers, n_workers, _ = tiles.T
    warps, blocks = m_workers * n_workers, problem.k_steps / problem.taps + (problem.tail_steps > 0)
    steps, ahead = problem.k_steps + problem.tail_steps, ahead * (unroll < problem.k_steps)

    # The border is taken to be that of a 3x3 kernel, and its tiles count as parts of interior ones.
    rows, columns = max(problem.height - 2 * BORDER_STACK, 0), max(problem.width - 2, 0)
    rows_inside = rows * (rows >= stack)
    border_pixels = problem.height * problem.width - rows_inside * columns
    stacks = np.ceil(rows_inside / stack) * problem.width + border_pixels / stack * costs.border
    m_blocks = np.ceil(stacks * problem.m / (problem.height * problem.width) / (m_workers * f.m))
    n_blocks = np.ceil(problem.n_fragments / (n_workers * n_fragments))
    workgroups = np.ceil(m_blocks * n_blocks * problem.slices / capabilities.cores)

    inputs = problem.column + (stack - 1) * min(problem.stride, problem.column)
    weights, products = (problem.column + winograd) * n_fragments, _products(problem, stack) * n_fragments
    multiplying = steps * products * costs.multiply * multiply_slowdown(problem, capabilities)
    loading = steps * (inputs * costs.input_load + weights * costs.weight_load)
    transforms = winograd * 2 * stack * (problem.k_steps + _TAIL_TRANSFORMS * problem.tail_steps)
    other = transforms * costs.transform + stack * n_fragments * costs.store
    warp = np.hypot(multiplying, loading + other)
    fetching = (
        blocks * inputs * m_workers * costs.input_fetch + steps * weights * n_workers * costs.weight_fetch
    )
    busy = workgroups * np.hypot(warps * warp, fetching)

    sums = _sum_rows(problem, stack) * n_fragments * sum_registers(problem)
    operands = (1 + ahead / 2) * inputs * costs.input_registers + n_fragments * costs.weight_registers
    registers = sums + operands + costs.spare_registers
    held = np.minimum(registers, _MOST_REGISTERS)
    resident = np.clip(capabilities.core_registers / (held * warps * WARP), 1, 64 / warps)
    later_rounds = np.maximum(problem.k_steps / unroll - 1, 0)
    waits = later_rounds * costs.round_wait * costs.prefetch**ahead + blocks * costs.block_wait
    alone = costs.alone * warp + costs.start + waits
    waiting = np.maximum(workgroups / resident, 1) * alone

    slowdown = (registers / held) ** 6 * (1 + warps * costs.lockstep)
    live = sums + f.operand_registers((1 + ahead) * inputs + winograd, 2 * n_fragments)
    # Later workgroups find the instructions in the cache, and hide part of the first ones' wait for them.
    code = (unroll + problem.tail_steps) * products * costs.code / np.maximum(workgroups / resident, 1)
    return within_budget(np.hypot(busy, waiting) * slowdown + code, live, capabilities)
