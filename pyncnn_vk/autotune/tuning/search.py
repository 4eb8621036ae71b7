"""Chooses the tiles to time next. It needs no device.

The cost models are fitted again to all the times so far, since they were made for another GPU. What they
still get wrong about a tile is guessed from its neighbours, by a Gaussian process.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...compiler.kernels.tile_space import TileSpace
from ...compiler.tunings import Choice, Task
from ...ir import Array
from .fitting import Timings, fit_costs

Spaces = Mapping[Task, Mapping[str, TileSpace]]  # by the kernel's name

_LENGTH_SCALE = 1.5  # a cost model's error stays alike over so many doublings of a tile's fields
_ERROR, _NOISE = 0.2, 0.04  # the standard deviations of a prediction and of a measurement, in log time
_FIRST_DARING, _DARING = 2.0, 0.35  # how far choices stray from the predictions, in standard deviations
_FIT_STEPS = 4


class Search:
    def __init__(self, spaces: Spaces, layers: Mapping[Task, int], seed: int = 0) -> None:
        """`layers` counts each task's layers. They are timed together, but a cost model predicts one."""
        self.spaces, self._layers = spaces, layers
        self.seconds: dict[Task, dict[Choice, float]] = {task: {} for task in spaces}
        self._costs: dict[Any, Any] = {}  # the fitted costs, by the default ones
        self._clock = 0.0  # the models' cycles in a second
        self._random = np.random.default_rng(seed)

    def note(self, task: Task, choice: Choice, seconds: float) -> None:
        """Keeps the shortest time, since whatever disturbs a measurement makes it longer."""
        self.seconds[task][choice] = min(seconds, self.seconds[task].get(choice, seconds))

    def fastest(self, task: Task) -> list[Choice]:
        return sorted(self.seconds[task], key=self.seconds[task].__getitem__)

    def timings(self, clock: float) -> Iterator[Timings]:
        for task, spaces in self.spaces.items():
            for kernel, space in spaces.items():
                tiles, seconds = self._timed(task, kernel)
                if len(tiles):
                    yield Timings(space._replace(tiles=tiles), seconds * clock)

    def next_rounds(self, count: int) -> list[dict[Task, Choice]]:
        """The next rounds to time. Each has an untimed choice for every task that has any left."""
        is_first = not any(self.seconds.values())
        if not is_first:
            self._fit()
        rounds: list[dict[Task, Choice]] = [{} for _ in range(count)]
        for task, spaces in self.spaces.items():
            kernels = [kernel for kernel, space in spaces.items() for _ in space.tiles]
            tiles = [tile for space in spaces.values() for tile in space.tiles]
            expected, doubt = np.concatenate([self._beliefs(task, kernel) for kernel in spaces], 1)
            for number, choices in enumerate(rounds):
                daring = (_FIRST_DARING if is_first else _DARING) * (number > 0)
                place = int(np.argmin(expected + daring * doubt * self._random.standard_normal(len(doubt))))
                if np.isfinite(expected[place]):
                    choices[task] = Choice(kernels[place], tuple(tiles[place].tolist()))
                    expected[place] = np.inf
        return [choices for choices in rounds if choices]

    def _timed(self, task: Task, kernel: str) -> tuple[Array, Array]:
        own = {
            choice.tile: seconds for choice, seconds in self.seconds[task].items() if choice.kernel == kernel
        }
        return np.array(list(own)), np.array(list(own.values())) / self._layers[task]

    def _fit(self) -> None:
        if not self._clock:
            self._clock = float(
                np.median(np.concatenate([t.space.cycles() / t.cycles for t in self.timings(1)]))
            )
        by_model = defaultdict(list)
        for timings in self.timings(self._clock):
            by_model[timings.space.costs].append(timings)
        for costs, each in by_model.items():
            self._costs[costs] = fit_costs(each, self._costs.get(costs, costs), _FIT_STEPS)

    def _beliefs(self, task: Task, kernel: str) -> tuple[Array, Array]:
        """The mean and the deviation of each tile's log cycles. A timed tile's mean is infinite."""
        space, (tiles, seconds) = self.spaces[task][kernel], self._timed(task, kernel)
        costs = self._costs.get(space.costs)
        expected = np.log(space.cycles(costs))
        if not len(tiles):
            return expected, np.full(len(expected), _ERROR)
        errors = np.log(seconds * self._clock / space._replace(tiles=tiles).cycles(costs))
        likeness = _likeness(space.tiles, tiles)
        gains = likeness @ np.linalg.inv(
            _likeness(tiles, tiles) + (_NOISE / _ERROR) ** 2 * np.eye(len(tiles))
        )
        expected += np.median(errors) + gains @ (errors - np.median(errors))
        expected[likeness.max(1) > 1 - 1e-6] = np.inf
        return expected, _ERROR * np.sqrt(np.maximum(1 - (gains * likeness).sum(1), 0))


def _likeness(first: Array, second: Array) -> Array:
    a, b = (np.log2(np.maximum(tiles, 0.5)) / _LENGTH_SCALE for tiles in (first, second))
    return np.asarray(np.exp(a @ b.T - (a * a).sum(1)[:, None] / 2 - (b * b).sum(1) / 2))
