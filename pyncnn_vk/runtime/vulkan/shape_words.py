"""What the device must know of a shape: the dispatches' changing parameters, and their grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.codegen.builder import Launch
from ...ir import Array
from ...ir.symbolic import is_symbolic


class ShapeWords:
    """One table of int32. Layers repeat themselves, so equal runs of words are there once."""

    def __init__(self, launches: Sequence[Launch], alignment: int) -> None:
        self._sources: dict[object, tuple[int, int]] = {0: (0, 0)}  # each distinct word, with its number
        self._index: list[int] = []
        self._offsets: dict[tuple[int, ...], int] = {}
        # For each launch, the byte offset in the table, or None if nothing changes.
        self.uniforms = [self._add(launch.uniform, max(alignment, 16) // 4) for launch in launches]
        self.grids = [self._add(launch.groups, 1) for launch in launches]
        self.dims = tuple([word for _, word in self._sources.values()])
        self.nbytes = 4 * len(self._index)
        self._gather = np.array(self._index, np.intp)

    def _add(self, words: Sequence[Any], alignment: int) -> int | None:
        if not is_symbolic(*words):
            return None
        sources = self._sources
        numbers = tuple([sources.setdefault(getattr(x, "name", x), (len(sources), x))[0] for x in words])
        if numbers not in self._offsets:
            self._index += [0] * (-len(self._index) % alignment)
            self._offsets[numbers] = 4 * len(self._index)
            self._index += numbers
        return self._offsets[numbers]

    def table(self, values: Sequence[int]) -> Array:
        """From the values of `dims`."""
        return np.array(values, np.int32).take(self._gather)
