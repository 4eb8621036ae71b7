"""Net: a loaded model, and the calls that run it."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from . import arguments, ir
from .device_choice import check_device, open_backend
from .errors import InputError, RuntimeNotice
from .ir.tensor import Array, Shape, Tensor
from .layers.loader import LoadedModel, load_layers
from .layers.lowering import lower
from .layers.user_defined import CustomLayers
from .model import Source, open_weights, read_graph
from .pixels import Picture, as_bytes, with_pictures
from .runtime.interface import Backend, Options, Plan, Precision, Storage
from .runtime.plan_cache import PlanCache
from .stages import LendingPlan, StagedPlan, split_into_stages

Inputs = Mapping[str, ArrayLike] | ArrayLike
Pictures = Mapping[str, Picture]


class Net:
    """An ncnn model on a device. Make one with `Net.load`; any number of threads may share it."""

    def __init__(self, model: LoadedModel, backend: Backend, device: str) -> None:
        self._model = model
        self._backend = backend
        self._device = device
        self._default_outputs = tuple(model.graph.output_names)
        self._plans = PlanCache()
        self._closed = False
        self._load_again: Callable[[], Net] | None = None

    @classmethod
    def load(
        cls,
        param: Source,
        weights: Source | None = None,
        *,
        device: int | str = "auto",
        precision: Precision = "auto",
        max_elempack: int | None = None,
        storage: Storage = "buffer",
        fuse: bool = True,
        layers: CustomLayers | None = None,
    ) -> Net:
        """Loads a .param or .param.bin and its .bin, each given as a path or as bytes.

        `weights` defaults to the .bin beside `param`. `device` is "auto", "vulkan", "cpu", an index or part
        of a name from `devices()`. `layers` defines custom layer types, by name: see `pyncnn_vk.custom`.
        """
        options = Options(precision=precision, max_elempack=max_elempack, storage=storage, fuse=fuse)
        check_device(device)
        if layers is not None:
            arguments.check_custom_layers(layers)
        graph = read_graph(param)
        reader = open_weights(weights, param)
        model = load_layers(graph, reader, layers)
        reader.finish()
        for notice in model.notices:
            warnings.warn(notice, RuntimeNotice, stacklevel=2)
        net = cls(model, *open_backend(device, options))
        keywords = {"device": device, "layers": None if layers is None else dict(layers), **vars(options)}
        net._load_again = partial(cls.load, graph.contents, reader.contents, **keywords)
        return net

    def __reduce__(self) -> tuple[Callable[[], Net], tuple[()]]:
        """A pickle is a call of `load` on the files' contents, so that any later release opens it."""
        assert self._load_again
        return self._load_again, ()

    @property
    def input_names(self) -> list[str]:
        return list(self._model.graph.input_names)

    @property
    def output_names(self) -> list[str]:
        return list(self._default_outputs)

    @property
    def input_shapes(self) -> dict[str, Shape | None]:
        """The shape that the file suggests for each input, if any. Other shapes may work as well."""
        return {name: self._model.hinted_shape(name) for name in self._model.graph.input_names}

    @property
    def device(self) -> str:
        """The Vulkan device's name, or "cpu" for NumPy."""
        return self._device

    def extract(
        self, output: str, inputs: Inputs, *, batch: bool = False, pictures: Pictures | None = None
    ) -> Array:
        """Computes one blob. `inputs` is a dict by blob name, or a bare array for a single input."""
        result = self._execute(inputs, (output,), batch, pictures)[0]
        return result if batch else result[0]

    def run(
        self,
        inputs: Inputs,
        outputs: Iterable[str] | None = None,
        *,
        batch: bool = False,
        pictures: Pictures | None = None,
    ) -> dict[str, Array]:
        """Computes several blobs in one pass; by default, the model's outputs.

        With `batch`, the first axis of every input and output is the batch. `pictures` names the blobs that
        are given or wanted as uint8 (h, w, c); see `Picture`.
        """
        if outputs is None:
            wanted = self._default_outputs
        elif isinstance(outputs, str) or not hasattr(outputs, "__iter__"):
            wanted = (outputs,)  # type: ignore[assignment]  # one name; anything else is refused as a name
        else:
            wanted = tuple(outputs)
        results = self._execute(inputs, wanted, batch, pictures)
        return {name: results[i] if batch else results[i][0] for i, name in enumerate(wanted)}

    def close(self) -> None:
        """Frees the device's resources now. Arrays already returned stay valid."""
        if not self._closed:
            self._closed = True
            self._plans.clear()
            self._backend.close()

    def __enter__(self) -> Net:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Net {self.input_names} -> {self.output_names} on {self._device}>"

    def _execute(
        self, inputs: Inputs, wanted: tuple[str, ...], batch: bool, pictures: Pictures | None
    ) -> list[Array]:
        """Every inference takes this path, so whatever the key decides is checked in `_prepare` instead."""
        if type(inputs) is dict or (type(inputs) is not np.ndarray and isinstance(inputs, Mapping)):
            named: Iterable[tuple[str, ArrayLike]] = inputs.items()
        else:
            named = ((arguments.name_single_input(self._model), inputs),)
        arrays = []
        shapes = []
        for name, array in named:
            if type(array) is not np.ndarray or array.dtype.kind not in arguments.REAL_KINDS:
                array = arguments.to_array(name, array)
            arrays.append(array)
            shapes.append((name, array.shape))
        key = (batch, wanted, pictures is None or _pictures_key(pictures), *shapes)
        try:
            plan = self._plans.find(key)
        except TypeError:  # an unhashable argument
            self._check_call(dict(shapes), wanted, batch)
            raise
        try:
            if plan is None:
                prepare = partial(_PicturePlan, self, pictures) if pictures else self._prepare
                plan = self._plans.find_or_build(key, lambda: prepare(dict(shapes), wanted, batch))
            return plan.run(arrays)
        except MemoryError as error:
            raise ir.host_shortage("The run", error) from None

    def _check_is_open(self) -> None:
        if self._closed:
            raise InputError("This Net is closed. Load the model again to run it.")

    def _check_call(self, fed: Iterable[str], wanted: tuple[str, ...], batch: bool) -> None:
        self._check_is_open()
        if not isinstance(batch, bool | np.bool_):
            raise InputError(f"batch must be True or False, not {batch!r}.")
        if not wanted:
            raise InputError("Name at least one blob to compute.")
        graph = self._model.graph
        arguments.check_blob_names(graph, fed, "inputs", graph.input_names)
        arguments.check_blob_names(graph, wanted, "outputs", graph.output_names)

    def _prepare(self, shapes: dict[str, Shape], wanted: tuple[str, ...], batch: bool) -> Plan:
        self._check_call(shapes, wanted, batch)
        model = self._model
        needed, missing = model.graph.trace(shapes, wanted)
        arguments.check_nothing_is_missing([name for name in missing if name not in model.caches], wanted)
        fed = arguments.with_batch_axis(shapes, batch)

        if any(model.layers[index].runs_on_host for index in needed):
            self._refuse_silent_mistakes(fed, wanted, needed)
            net = weakref.proxy(self)  # a cycle would keep device memory after the last reference is gone
            return StagedPlan(model, list(fed), wanted, batch, lambda *stage: net._find_stage(*stage))
        inputs, outputs = self._lower(fed, wanted)
        self._refuse_silent_mistakes(fed, wanted, needed)
        if not batch:
            for name, tensor in zip(wanted, outputs, strict=True):
                arguments.check_is_one_item(name, tensor.shape)
        return self._backend.prepare(inputs, outputs)

    def _refuse_silent_mistakes(
        self, fed: dict[str, Shape], wanted: tuple[str, ...], needed: list[int]
    ) -> None:
        """Those that layers let through: a Flatten takes a picture in any order, and a ReLU an empty one."""
        model = self._model
        arguments.check_nothing_is_empty(model, fed, needed)
        meant = arguments.as_declared(model, fed)
        if meant == fed:
            return
        try:
            lower(model, meant, list(split_into_stages(model, fed, wanted)[0].outputs))
        except InputError:
            return  # the layers refuse the declared layout, so it is the declaration that is wrong
        mistaken = {name: shape for name, shape in fed.items() if shape != meant[name]}
        raise InputError(
            f"{model.graph.source} takes pictures as (c, h, w).{arguments.shape_advice(model, mistaken)} "
            "If the shape is right, remove the sizes from the model's Input layer."
        )

    def _find_stage(self, fed: tuple[tuple[str, Shape], ...], wanted: tuple[str, ...]) -> Plan:
        def prepare() -> Plan:
            self._check_is_open()
            return LendingPlan(self._backend, *self._lower(dict(fed), wanted))

        key = (LendingPlan, wanted, fed)
        return self._plans.find(key) or self._plans.find_or_build(key, prepare)

    def _lower(self, fed: dict[str, Shape], wanted: tuple[str, ...]) -> tuple[list[Tensor], list[Tensor]]:
        try:
            return lower(self._model, fed, wanted)
        except InputError as error:
            raise InputError(f"{error}{arguments.shape_advice(self._model, fed)}") from error.__cause__


def _pictures_key(pictures: object) -> tuple[tuple[str, Picture], ...]:
    if not (isinstance(pictures, Mapping) and all(isinstance(x, Picture) for x in pictures.values())):
        raise InputError(f"pictures must be a dict of Picture objects by blob name, not {pictures!r:.80}.")
    return tuple(pictures.items())


class _PicturePlan:
    """The plan of a Net's twin, whose model has a layer for each picture."""

    def __init__(
        self, net: Net, pictures: Pictures, shapes: dict[str, Shape], wanted: tuple[str, ...], batch: bool
    ) -> None:
        net._check_call(shapes, wanted, batch)
        for name in pictures:
            if name not in shapes and name not in wanted:
                raise InputError(f"pictures names {name!r}, which is neither fed nor asked for.")
        self._fed_pictures = [(number, name) for number, name in enumerate(shapes) if name in pictures]
        self._twin = Net(with_pictures(net._model, pictures, shapes), net._backend, net.device)
        renamed = {name: as_bytes(name) for name in pictures}
        fed = {renamed.get(name, name): shape for name, shape in shapes.items()}
        asked = tuple(name if name in shapes else renamed.get(name, name) for name in wanted)
        self._plan = self._twin._prepare(fed, asked, batch)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for number, name in self._fed_pictures:
            if arrays[number].dtype != np.uint8:
                raise InputError(f"Picture {name!r} must be uint8, not {arrays[number].dtype}.")
        return self._plan.run(arrays)
