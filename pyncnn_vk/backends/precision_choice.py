"""Settles the precision of one kind of call under "auto", by its first inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.precision import Precision, Rung
from ..runtime.device_array import DeviceArray

if TYPE_CHECKING:
    from ..autotune.precision.ladder import Subject

# So many constant inputs are scanned whole. Later ones are only sampled, so that such runs stay quick.
_MOST_SCANS, _SAMPLES = 8, 61


class PrecisionChoice:
    """`rung` is None until an input has settled it. Until then, runs take the usual fp16."""

    def __init__(
        self, half: Precision, adds_halves: bool, rung: Rung | None, keep: Callable[[Rung], None]
    ) -> None:
        """`adds_halves` says that the device is faster with sums in fp16."""
        self._half, self._tries_pictures, self._keep = half, adds_halves, keep
        self.rung = rung
        self._scans_left = _MOST_SCANS
        self._lock = threading.Lock()

    def settle(self, subject: Subject, arguments: Sequence[Any]) -> Rung:
        """The rung for these arguments, which are checked against fp32 if none is settled yet."""
        with self._lock:
            if self.rung is None and (self._tries_pictures or self._tells(arguments)):
                self.rung = self._climb(subject, arguments)
                if self.rung:
                    self._keep(self.rung)
            return self.rung or Rung(self._half)

    def _climb(self, subject: Subject, arguments: Sequence[Any]) -> Rung | None:
        from ..autotune.precision import ladder

        on_host = [np.asarray(x) if type(x) is DeviceArray else x for x in arguments]
        if self._tries_pictures:
            rung, self._tries_pictures = ladder.rung_for_pictures(subject, on_host), False
            if rung or not self._tells(on_host):
                return rung
        return ladder.rung_for_input(subject, self._half, on_host)

    def _tells(self, arguments: Sequence[Any]) -> bool:
        """Whether the inputs vary. Programs warm up on constant ones, whose errors are not typical."""
        arrays = [np.asarray(x) for x in arguments if isinstance(x, np.ndarray | DeviceArray)]
        arrays = [x for x in arrays if x.size > 1]
        self._scans_left -= 1
        if self._scans_left < 0:
            arrays = [x.flat[:: max(x.size // _SAMPLES, 1)] for x in arrays]
        return not arrays or any(x.min() != x.max() for x in arrays)
