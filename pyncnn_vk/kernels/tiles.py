"""Chooses how a product is shared out, from the device's size and the problem's."""

from dataclasses import dataclass
from functools import lru_cache

from ..capabilities import Capabilities
from ..compiler.fragments import Fragments


@dataclass(frozen=True)
class Problem:
    fragments: Fragments
    pixels: int
    tiles: int  # fragments along the output channels
    slices: int  # independent products, each with its own weights
    chunks: int  # columns of taps along the summed axis
    taps: int  # chunks in one block of input channels
    column: int  # taps in a column
    stride: int  # down the column
    stackable: bool


@dataclass(frozen=True)
class Tile:
    """A unit is a subgroup on cooperative matrices, and one invocation without them."""

    across: int  # a unit's fragments of neighbouring pixels
    stack: int  # times this many rows, which share their loads
    channels: int  # a unit's fragments of channels
    unroll: int  # chunks in one round of the loop
    ahead: int  # chunks loaded before they are needed; 0 loads a round and then multiplies it
    pixel_units: int
    channel_units: int
    parts: int  # units that share one sum
    splits: bool

    @property
    def units(self) -> int:
        return self.pixel_units * self.channel_units * self.parts

    def describe(self, fragments: Fragments) -> str:
        shape = f"{self.across * fragments.pixels}x{self.stack}x{self.channels * fragments.channels}"
        return f"{shape} by {self.pixel_units}x{self.channel_units}x{self.parts}"


@lru_cache(maxsize=4096)
def choose_tile(problem: Problem, capabilities: Capabilities) -> Tile:
    f = problem.fragments
    units = min(256, capabilities.workgroup_threads) // f.lanes
    units = min(units, 8) if f.matrix else min(units, 128)
    busy = capabilities.cores * (8 if f.matrix else 256)
    for rows, channels in ((4, 4), (4, 2), (2, 2), (1, 2), (1, 1)) if f.matrix else ((8, 2), (4, 2), (2, 1)):
        count = -(-problem.pixels // (rows * f.pixels)) * -(-problem.tiles // channels) * problem.slices
        if count >= busy and channels <= problem.tiles:
            break
    parts = 1
    while (
        count * parts < busy * 2
        and parts * 2 <= min(units // (1 if f.matrix else 8), problem.chunks // 2)
        and rows <= 2
    ):
        parts *= 2
    stack = min(rows, 4) if problem.stackable else 1
    unroll = 3 if problem.taps == 3 else 2
    channel_units = 2 if units // parts >= 4 and problem.tiles >= 2 * channels else 1
    return Tile(
        rows // stack,
        stack,
        channels,
        unroll,
        1,
        units // parts // channel_units,
        channel_units,
        parts,
        parts > 1,
    )
