"""Finds or makes the plan for a call, and runs it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .. import ir
from ..errors import InputError
from ..ir import Array
from ..layers.loading.loader import LoadedModel
from ..options import CallOptions
from ..pictures.picture import Picture, channels_scaled, settings_but_size, with_size
from ..plan import plain_data
from ..runtime.arrays import REAL_KINDS, to_array
from ..runtime.device_array import DeviceArray
from ..runtime.interface import Argument, Backend, Delivery, Extents, Pending, PlanKey, Result, Runner
from ..runtime.plan_cache import RunnerCache
from . import checks, hints
from .request import Request
from .stages import StagedRunner

_Fact = TypeVar("_Fact")
Inputs = Mapping[str, ArrayLike] | ArrayLike
Pictures = Mapping[str, Picture]


class Planner:
    """A model on a back end, with its plans. Any number of threads may share it."""

    def __init__(self, model: LoadedModel, backend: Backend) -> None:
        self.model = model
        self.backend = backend
        self._plans = RunnerCache()
        self._picture_channels: dict[tuple[str, int], int] = {}
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._plans.clear()
            self.backend.close()

    def run(self, inputs: Inputs, call: CallOptions) -> list[Result]:
        try:
            plan, arguments = self.find(inputs, call)
            return plan.run(arguments)
        except MemoryError as error:
            raise ir.host_shortage("The run", error) from None

    def start(self, inputs: Inputs, call: CallOptions) -> Pending:
        with ir.reporting_memory_errors("The run"):
            plan, arguments = self.find(inputs, call)
            return plan.start(arguments)

    def find(self, inputs: Inputs, call: CallOptions) -> tuple[Runner, list[Argument]]:
        """Every inference takes this path, so whatever the key decides is checked in `_plan` instead."""
        wanted, batch, pictures, resident = call
        names: tuple[str, ...]
        arguments: list[Any]
        if type(inputs) is dict or (type(inputs) is not np.ndarray and isinstance(inputs, Mapping)):
            names, arguments = tuple(inputs), list(inputs.values())
        else:
            names, arguments = (checks.name_single_input(self.model),), [inputs]
        for number, array in enumerate(arguments):
            kind = type(array)
            if kind is not DeviceArray and (kind is not np.ndarray or array.dtype.kind not in REAL_KINDS):
                arguments[number] = self._as_array(names[number], array, pictures)
        key: tuple[Any, ...] = (batch, wanted, resident, names)
        if pictures is not None:
            for name, picture in _checked(pictures).items():
                key += (name, settings_but_size(picture))
                arguments += [Extents(picture.size)] if picture.size else []
        try:
            plan = self._plans.find(key)
        except TypeError:  # an unhashable argument, which this refuses
            self._plan(names, call)
            raise
        return plan or self._plans.find_or_build(key, lambda: self._plan(names, call)), arguments

    def _plan(self, fed: Sequence[str], call: CallOptions) -> Runner:
        self.check_is_open()
        request = Request(self.model, fed, call.wanted, call.batch, call.pictures or {})
        delivery = Delivery(bool(call.batch), checks.resident_numbers(call.resident, call.wanted))
        sizeless = [
            (name, with_size(picture, ()) if picture.size else picture)
            for name, picture in (call.pictures or {}).items()
        ]
        key = self.key(tuple(fed), call.wanted, sizeless)
        if request.has_host_layers:
            plan: Runner = StagedRunner(request, self.backend, delivery, key)
        else:
            plan = self.backend.plan(request.build, delivery, key)
        return _TakingBytes(plan, request.fed_bytes) if request.fed_bytes else plan

    def key(self, *parts: object) -> PlanKey | None:
        """Names what follows from the model and `parts`. None if another process could not tell it again."""
        try:
            digest = self.model.hash_files() if self.backend.keeps_plans else None
            return PlanKey(digest, plain_data.dumps(parts)) if digest else None
        except plain_data.NotPlainError:
            return None

    def remembered(self, compute: Callable[[], _Fact], *name: object) -> _Fact:
        """`compute()`, or what it gave in an earlier process. It must give plain data, and not None."""
        key = self.key(*name)
        fact: _Fact | None = self.backend.recall(key) if key else None
        if fact is None:
            fact = compute()
            if key:
                self.backend.remember(key, fact)
        return fact

    def _as_array(self, name: str, value: ArrayLike, pictures: Pictures | None) -> Array:
        """PIL images that are fed as a picture get the channels that the model takes."""
        if "PIL.Image" not in sys.modules:  # then this is no image, and Pillow is slow to import
            return to_array(name, value)
        from ..pictures.images import as_array, images_in, own_channels

        images = images_in(value) if pictures else []
        picture = _checked(pictures).get(name) if images else None
        if picture is None:
            return as_array(name, value)
        preferred = channels_scaled(picture) or max(map(own_channels, images))
        return as_array(name, value, self.picture_channels(name, preferred))

    def picture_channels(self, blob: str, preferred: int) -> int:
        if (blob, preferred) not in self._picture_channels:
            search = partial(hints.picture_channels, self.model, blob, preferred)
            self._picture_channels[blob, preferred] = self.remembered(search, "channels", blob, preferred)
        return self._picture_channels[blob, preferred]

    def check_is_open(self) -> None:
        if self._closed:
            raise InputError("This Net is closed. Load the model again to run it.")


def _checked(pictures: object) -> Pictures:
    if not (isinstance(pictures, Mapping) and all(isinstance(x, Picture) for x in pictures.values())):
        raise InputError(f"pictures must be a dict of Picture objects by blob name, not {pictures!r:.80}.")
    return pictures


class _TakingBytes(Runner):
    """Refuses a picture of another dtype, which the plan would convert."""

    def __init__(self, plan: Runner, pictures: Iterable[tuple[int, str]]) -> None:
        self._plan, self._pictures = plan, pictures

    def run(self, arguments: Sequence[Any]) -> list[Result]:
        return self._plan.run(self._checked(arguments))

    def start(self, arguments: Sequence[Any]) -> Pending:
        return self._plan.start(self._checked(arguments))

    def _checked(self, arguments: Sequence[Any]) -> Sequence[Argument]:
        for number, name in self._pictures:
            if arguments[number].dtype != np.uint8:
                raise InputError(f"Picture {name!r} must be uint8, not {arguments[number].dtype}.")
        return arguments
