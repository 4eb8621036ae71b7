"""Finds or makes the plan for a call, and runs it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .. import ir
from ..errors import InputError, Message
from ..ir import Array, Shape, Tensor
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from ..pictures.images import as_array, images_in, own_channels
from ..pictures.picture import Picture, as_bytes, channels_scaled, with_pictures
from ..runtime.arrays import REAL_KINDS
from ..runtime.interface import Backend, Plan
from ..runtime.plan_cache import PlanCache
from . import checks, hints
from .stages import LendingPlan, StagedPlan, split_into_stages

Inputs = Mapping[str, ArrayLike] | ArrayLike
Pictures = Mapping[str, Picture]


class Planner:
    """A model on a back end, with its plans. Any number of threads may share it."""

    def __init__(self, model: LoadedModel, backend: Backend) -> None:
        self.model = model
        self.backend = backend
        self._plans = PlanCache()
        self._picture_channels: dict[tuple[str, int], int] = {}
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._plans.clear()
            self.backend.close()

    def run(
        self, inputs: Inputs, wanted: tuple[str, ...], batch: bool, pictures: Pictures | None
    ) -> list[Array]:
        """Every inference takes this path, so whatever the key decides is checked in `prepare` instead."""
        if type(inputs) is dict or (type(inputs) is not np.ndarray and isinstance(inputs, Mapping)):
            named: Iterable[tuple[str, ArrayLike]] = inputs.items()
        else:
            named = ((checks.name_single_input(self.model), inputs),)
        arrays = []
        shapes = []
        for name, array in named:
            if type(array) is not np.ndarray or array.dtype.kind not in REAL_KINDS:
                array = self._as_array(name, array, pictures)
            arrays.append(array)
            shapes.append((name, array.shape))
        key = (batch, wanted, pictures is None or _pictures_key(pictures), *shapes)
        try:
            plan = self._plans.find(key)
        except TypeError:  # an unhashable argument
            self.check_call(dict(shapes), wanted, batch)
            raise
        try:
            if plan is None:
                prepare = partial(_PicturePlan, self, pictures) if pictures else self.prepare
                plan = self._plans.find_or_build(key, lambda: prepare(dict(shapes), wanted, batch))
            return plan.run(arrays)
        except MemoryError as error:
            raise ir.host_shortage("The run", error) from None

    def _as_array(self, name: str, value: ArrayLike, pictures: Pictures | None) -> Array:
        """PIL images that are fed as a picture get the channels that the model takes."""
        images = images_in(value) if pictures else []
        picture = dict(_pictures_key(pictures)).get(name) if images else None
        if picture is None:
            return as_array(name, value)
        preferred = channels_scaled(picture) or max(map(own_channels, images))
        return as_array(name, value, self.picture_channels(name, preferred))

    def picture_channels(self, blob: str, preferred: int) -> int:
        if (blob, preferred) not in self._picture_channels:
            self._picture_channels[blob, preferred] = hints.picture_channels(self.model, blob, preferred)
        return self._picture_channels[blob, preferred]

    def _check_is_open(self) -> None:
        if self._closed:
            raise InputError("This Net is closed. Load the model again to run it.")

    def check_call(self, fed: Iterable[str], wanted: tuple[str, ...], batch: bool) -> None:
        self._check_is_open()
        if not isinstance(batch, bool | np.bool_):
            raise InputError(f"batch must be True or False, not {batch!r}.")
        if not wanted:
            raise InputError("Name at least one blob to compute.")
        graph = self.model.graph
        checks.check_blob_names(graph, fed, "inputs", graph.input_names)
        checks.check_blob_names(graph, wanted, "outputs", graph.output_names)

    def prepare(self, shapes: dict[str, Shape], wanted: tuple[str, ...], batch: bool) -> Plan:
        self.check_call(shapes, wanted, batch)
        model = self.model
        needed, missing = model.graph.trace(shapes, wanted)
        checks.check_nothing_is_missing([name for name in missing if name not in model.caches], wanted)
        fed = checks.with_batch_axis(shapes, batch)

        if any(model.layers[index].runs_on_host for index in needed):
            self._refuse_silent_mistakes(fed, wanted, needed)
            planner = weakref.proxy(self)  # a cycle would keep device memory after the last reference is gone
            return StagedPlan(model, list(fed), wanted, batch, lambda *stage: planner._find_stage(*stage))
        inputs, outputs = self.lower(fed, wanted)
        self._refuse_silent_mistakes(fed, wanted, needed)
        if not batch:
            for name, tensor in zip(wanted, outputs, strict=True):
                checks.check_is_one_item(name, tensor.shape)
        return self.backend.prepare(inputs, outputs)

    def _refuse_silent_mistakes(
        self, fed: dict[str, Shape], wanted: tuple[str, ...], needed: list[int]
    ) -> None:
        """Those that layers let through: a Flatten takes a picture in any order, and a ReLU an empty one."""
        model = self.model
        checks.check_nothing_is_empty(model, fed, needed)
        meant = checks.as_declared(model, fed)
        if meant == fed:
            return
        try:
            lower(model, meant, list(split_into_stages(model, fed, wanted)[0].outputs))
        except InputError:
            return  # the layers refuse the declared layout, so it is the declaration that is wrong
        mistaken = {name: shape for name, shape in fed.items() if shape != meant[name]}
        raise InputError(
            Message(
                f"{model.graph.source} takes pictures as (c, h, w).",
                checks.shape_advice(model, mistaken),
                " If the shape is right, remove the sizes from the model's Input layer.",
            )
        )

    def _find_stage(self, fed: tuple[tuple[str, Shape], ...], wanted: tuple[str, ...]) -> Plan:
        def prepare() -> Plan:
            self._check_is_open()
            return LendingPlan(self.backend, *self.lower(dict(fed), wanted))

        key = (LendingPlan, wanted, fed)
        return self._plans.find(key) or self._plans.find_or_build(key, prepare)

    def lower(self, fed: dict[str, Shape], wanted: tuple[str, ...]) -> tuple[list[Tensor], list[Tensor]]:
        try:
            return lower(self.model, fed, wanted)
        except InputError as error:
            advice = checks.shape_advice(self.model, fed), hints.multiple_advice(self.model, fed, wanted)
            raise InputError(Message(error, *advice)) from error.__cause__


def _pictures_key(pictures: object) -> tuple[tuple[str, Picture], ...]:
    if not (isinstance(pictures, Mapping) and all(isinstance(x, Picture) for x in pictures.values())):
        raise InputError(f"pictures must be a dict of Picture objects by blob name, not {pictures!r:.80}.")
    return tuple(pictures.items())


class _PicturePlan:
    """The plan of a planner's twin, whose model has a layer for each picture."""

    def __init__(
        self,
        planner: Planner,
        pictures: Pictures,
        shapes: dict[str, Shape],
        wanted: tuple[str, ...],
        batch: bool,
    ) -> None:
        planner.check_call(shapes, wanted, batch)
        for name in pictures:
            if name not in shapes and name not in wanted:
                raise InputError(f"pictures names {name!r}, which is neither fed nor asked for.")
        self._twin = Planner(with_pictures(planner.model, pictures, shapes), planner.backend)
        self._fed_pictures = [
            (number, name)
            for number, name in enumerate(shapes)
            if as_bytes(name) in self._twin.model.byte_blobs
        ]
        renamed = {name: as_bytes(name) for name in pictures}
        fed = {renamed.get(name, name): shape for name, shape in shapes.items()}
        asked = tuple(name if name in shapes else renamed.get(name, name) for name in wanted)
        self._plan = self._twin.prepare(fed, asked, batch)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for number, name in self._fed_pictures:
            if arrays[number].dtype != np.uint8:
                raise InputError(f"Picture {name!r} must be uint8, not {arrays[number].dtype}.")
        return self._plan.run(arrays)
