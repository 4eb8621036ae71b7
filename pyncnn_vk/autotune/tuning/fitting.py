"""Fits a model's costs to measured times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...compiler.kernels.tile_space import TileSpace
from ...ir import Array

_NUDGE = 0.01  # the step of the finite differences
_OWN_SHARE = 0.7  # this share of a problem's mean error is put down to what is fused with it
_OUTLIER = 0.15  # larger errors count less than by their square
_PULL = 0.03  # a weak prior at the first costs settles those that the times say nothing of


class Timings(NamedTuple):
    space: TileSpace  # with just the tiles that were timed
    cycles: Array


def fit_costs(timings: Sequence[Timings], costs: Any, steps: int) -> Any:
    """Levenberg and Marquardt's least squares on logarithms, from `costs` on. Fast tiles count most."""

    def scaled(logs: Array) -> Any:
        return type(costs)(*(np.array(costs) * np.exp(logs)).tolist())

    def errors(logs: Array) -> Array:
        parts, trial = [_PULL * logs], scaled(logs)
        for space, cycles in timings:
            error, weights = np.log(space.cycles(trial) / cycles), cycles.min() / cycles
            error = error - _OWN_SHARE * np.average(error, weights=weights)
            parts.append(weights * error / (1 + (error / _OUTLIER) ** 2) ** 0.25)
        return np.concatenate(parts)

    logs, damping, identity = np.zeros(len(costs)), 0.1, np.eye(len(costs))
    error = errors(logs)
    for _ in range(steps):
        slopes = np.array([errors(logs + _NUDGE * unit) - error for unit in identity]) / _NUDGE
        for _ in range(6):
            tried = logs - np.linalg.solve(slopes @ slopes.T + damping * identity, slopes @ error).clip(-1, 1)
            if (new := errors(tried)) @ new < error @ error:
                logs, error, damping = tried, new, damping / 4
                break
            damping *= 5
    return scaled(logs)
