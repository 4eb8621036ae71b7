"""Finds or makes the runner for a call, and runs it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import Array
from ..errors import InputError, host_shortage, reporting_memory_errors
from ..options import CallOptions
from ..plan import plain_data
from ..runtime.arrays import REAL_KINDS, to_array
from ..runtime.device_array import DeviceArray
from ..runtime.interface import Argument, Backend, Delivery, Extents, GraphKey, Pending, Result, Runner
from ..runtime.runner_cache import RunnerCache
from . import checks
from .lazy_model import LazyModel

# A call that finds its plan on disk needs neither the layers nor `ir`, which are slow to import.
if TYPE_CHECKING:
    from ..layers.loading.loader import LoadedModel
    from ..pictures.picture import Picture
    from .request import Request

_Fact = TypeVar("_Fact")
Inputs = Mapping[str, ArrayLike] | ArrayLike
Pictures = Mapping[str, "Picture"]


class Planner:
    """A model on a back end, with a runner for each kind of call. Any number of threads may share it."""

    def __init__(self, model: LazyModel, backend: Backend) -> None:
        self.lazy_model, self.outline = model, model.outline
        self.backend = backend
        # What upscaling and interpolation have found out about this Net, each under its own name.
        self.findings: dict[str, Any] = {}
        self._runners = RunnerCache()
        self._picture_channels: dict[tuple[str, int], int] = {}
        self._closed = False

    @property
    def model(self) -> LoadedModel:
        return self.lazy_model.load()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._runners.clear()
            self.backend.close()

    def run(self, inputs: Inputs, call: CallOptions) -> list[Result]:
        try:
            runner, arguments = self.find(inputs, call)
            return runner.run(arguments)
        except MemoryError as error:
            raise host_shortage("The run", error) from None

    def start(self, inputs: Inputs, call: CallOptions) -> Pending:
        with reporting_memory_errors("The run"):
            runner, arguments = self.find(inputs, call)
            return runner.start(arguments)

    def find(self, inputs: Inputs, call: CallOptions) -> tuple[Runner, list[Argument]]:
        """Every inference takes this path, so arguments that are in the key are checked only on a miss."""
        wanted, batch, pictures, resident = call
        names: tuple[str, ...]
        arguments: list[Any]
        if type(inputs) is dict or (type(inputs) is not np.ndarray and isinstance(inputs, Mapping)):
            names, arguments = tuple(inputs), list(inputs.values())
        else:
            names, arguments = (checks.name_single_input(self.outline.required_inputs),), [inputs]
        for number, array in enumerate(arguments):
            kind = type(array)
            if kind is not DeviceArray and (kind is not np.ndarray or array.dtype.kind not in REAL_KINDS):
                arguments[number] = self._as_array(names[number], array, pictures)
        key: tuple[Any, ...] = (batch, wanted, resident, names)
        if pictures is not None:
            for name, picture in _checked(pictures).items():
                key += (name, picture._settings_but_size())
                arguments += [Extents(picture.size)] if picture.size else []
        try:
            runner = self._runners.find(key)
        except TypeError:  # an unhashable argument, which this refuses
            self._make_runner(names, call)
            raise
        return runner or self._runners.find_or_build(key, lambda: self._make_runner(names, call)), arguments

    def _make_runner(self, fed: Sequence[str], call: CallOptions) -> Runner:
        self.check_is_open()
        pictures = dict(call.pictures or {})
        request = cache(partial(_request, self.lazy_model, fed, call._replace(pictures=pictures)))
        sizeless = [(name, picture._with_size(picture.size and ())) for name, picture in pictures.items()]
        graph = tuple(fed), call.wanted, sizeless
        has_host_layers, fed_bytes = self.remembered(
            lambda: (request().has_host_layers, request().fed_bytes), "call", call.batch, *graph
        )
        delivery = Delivery(bool(call.batch), checks.resident_numbers(call.resident, call.wanted))
        if has_host_layers:
            from .partitions import PartitionedRunner

            runner: Runner = PartitionedRunner(request(), self.backend, delivery, self.key(*graph))
        else:
            runner = self.backend.runner(lambda shapes: request().build(shapes), delivery, self.key(*graph))
        return _TakingBytes(runner, fed_bytes) if fed_bytes else runner

    def key(self, *parts: object) -> GraphKey | None:
        """A name for what is made from the model and `parts`. None if it cannot hold across processes."""
        try:
            digest = self.lazy_model.digest() if self.backend.keeps_plans else None
            return GraphKey(digest, plain_data.dumps(parts)) if digest else None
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
        from ..pictures.picture import channels_scaled

        images = images_in(value) if pictures else []
        picture = _checked(pictures).get(name) if images else None
        if picture is None:
            return as_array(name, value)
        preferred = channels_scaled(picture) or max(map(own_channels, images))
        return as_array(name, value, self.picture_channels(name, preferred))

    def picture_channels(self, blob: str, preferred: int) -> int:
        if (blob, preferred) not in self._picture_channels:
            search = partial(_search_channels, self.lazy_model, blob, preferred)
            self._picture_channels[blob, preferred] = self.remembered(search, "channels", blob, preferred)
        return self._picture_channels[blob, preferred]

    def check_is_open(self) -> None:
        if self._closed:
            raise InputError("This Net is closed. Load the model again to run it.")


def _request(model: LazyModel, fed: Sequence[str], call: CallOptions) -> Request:
    from .request import Request

    return Request(model.load(), fed, call.wanted, call.batch, call.pictures or {})


def _search_channels(model: LazyModel, blob: str, preferred: int) -> int:
    from .hints import picture_channels

    return picture_channels(model.load(), blob, preferred)


def _checked(pictures: object) -> Pictures:
    from ..pictures.picture import Picture

    if not (isinstance(pictures, Mapping) and all(isinstance(x, Picture) for x in pictures.values())):
        raise InputError(f"pictures must be a dict of Picture objects by blob name, not {pictures!r:.80}.")
    return pictures


class _TakingBytes(Runner):
    """Refuses a picture of another dtype, which the plan would convert."""

    def __init__(self, runner: Runner, pictures: Iterable[tuple[int, str]]) -> None:
        self._runner, self._pictures = runner, pictures

    def run(self, arguments: Sequence[Any]) -> list[Result]:
        return self._runner.run(self._checked(arguments))

    def start(self, arguments: Sequence[Any]) -> Pending:
        return self._runner.start(self._checked(arguments))

    def _checked(self, arguments: Sequence[Any]) -> Sequence[Argument]:
        for number, name in self._pictures:
            if arguments[number].dtype != np.uint8:
                raise InputError(f"Picture {name!r} must be uint8, not {arguments[number].dtype}.")
        return arguments
