"""The tiles that a kernel could take for one problem, with the model that predicts their times."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...capabilities import Capabilities
from ...ir import Array
from ..tunings import Numbers

WARP = 32  # invocations that issue together, where the device's subgroup plays no part
DISPATCH_CYCLES = 5800


class TileSpace(NamedTuple):
    model: Callable[[Any, Array, Capabilities, Any], Array]  # (problem, tiles, capabilities, costs): cycles
    problem: Any
    tiles: Array  # a row of integers for each
    capabilities: Capabilities
    costs: Any  # a NamedTuple of positive numbers; tools/benchmarks/fit_costs.py fits them

    def cycles(self, costs: Any = None) -> Array:
        return self.model(self.problem, self.tiles, self.capabilities, costs or self.costs) + DISPATCH_CYCLES

    def best(self) -> tuple[float, Numbers]:
        """The cycles of the fastest tile, and that tile. The space must not be empty."""
        cycles = self.cycles()
        return float(cycles.min()), tuple(self.tiles[np.argmin(cycles)].tolist())

    def has(self, tile: Numbers) -> bool:
        return len(tile) == self.tiles.shape[1] and bool((self.tiles == tile).all(1).any())
