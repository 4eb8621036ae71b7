"""Net: the wheel's way of loading, step by step, over the native Net."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .. import net as native
from ..backends.opening import open_backend
from ..errors import InputError, warn
from ..layers.loading.loader import LoadedModel, load_layers
from ..layers.plumbing import SHAPE_HINTS_KEY, recorded_shape
from ..model import BinReader, Graph, LayerSpec, Source, WeightReader, open_weights, read_graph
from ..options import Options
from ..planning.lazy_model import LazyModel
from .devices import VulkanDevice, device_for
from .extractor import Extractor
from .failures import in_ncnn_terms
from .layers import Layer, custom_definition, layer_to_index, type_name_of
from .mat import Mat, shape_mat
from .options import Option, precision_for
from .parameters import DataReaderFromEmpty, ZeroWeights
from .provider import Provider

Path = str | bytes | os.PathLike[str]


@dataclass
class Blob:
    name: str = ""
    producer: int = -1
    consumer: int = -1
    shape: Mat = field(default_factory=Mat)


class Net:
    """The device is opened by `create_extractor`, so options may be set or changed at any time before it."""

    def __init__(self) -> None:
        self.opt = Option()
        self._lock = threading.Lock()
        self._vkdev: VulkanDevice | None = None
        self._creators: dict[str, Callable[[], Layer]] = {}
        self._destroyers: dict[str, Callable[[Layer], None] | None] = {}
        self._custom_layers: dict[int, Layer] = {}  # by index in the graph
        self._graph: Graph | None = None
        self._blob_names: dict[int, str] = {}
        self._blob_indexes: dict[str, int] = {}
        self._model: LoadedModel | None = None
        self._provider: Provider | None = None
        self._settings: object = None  # those that the provider was made with

    def __enter__(self) -> Net:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def set_vulkan_device(
        self, device_index: int | VulkanDevice = 0, *, vkdev: VulkanDevice | None = None
    ) -> None:
        device = vkdev or device_index
        self._vkdev = device if isinstance(device, VulkanDevice) else VulkanDevice(device)

    def vulkan_device(self) -> VulkanDevice | None:
        return self._vkdev

    def register_custom_layer(
        self,
        type: str | int | None = None,
        creator: Callable[[], Layer] | None = None,
        destroyer: Callable[[Layer], None] | None = None,
        *,
        index: int | None = None,
    ) -> int:
        kind = index if type is None else type
        if kind is None or not callable(creator):
            raise InputError("register_custom_layer needs a type, and a function that creates a Layer.")
        name = type_name_of(kind)
        self._creators[name], self._destroyers[name] = creator, destroyer
        return 0

    def load_param(self, protopath: Path) -> int:
        return self._load_graph(_as_path(protopath))

    load_param_bin = load_param

    def load_param_mem(self, mem: str | bytes) -> int:
        return self._load_graph(mem.encode() if isinstance(mem, str) else mem)

    def _load_graph(self, source: Source) -> int:
        self.clear()
        with in_ncnn_terms():
            graph = self._graph = read_graph(source)
        names = dict.fromkeys(blob for spec in graph.layers for blob in (*spec.inputs, *spec.outputs))
        is_binary = not any(spec.line for spec in graph.layers)  # then a blob's name is its index
        self._blob_names = dict(sorted((int(x), x) for x in names) if is_binary else enumerate(names))
        self._blob_indexes = {name: index for index, name in self._blob_names.items()}
        return 0

    def load_model(self, modelpath: Path | DataReaderFromEmpty) -> int:
        with in_ncnn_terms():
            if isinstance(modelpath, DataReaderFromEmpty):
                self._load_weights(ZeroWeights())
            else:
                self._load_weights(self._open(_as_path(modelpath)))
        return 0

    def load_model_mem(self, mem: bytes) -> None:
        with in_ncnn_terms():
            self._load_weights(self._open(mem))

    def _open(self, source: Source) -> BinReader:
        self._drop_weights()  # after a failure, the weights of an earlier load must not run
        return open_weights(source, b"")

    def _load_weights(self, reader: WeightReader) -> LoadedModel:
        graph = self._loaded_graph()
        self._drop_weights()
        pending: list[Callable[[], tuple[Layer, LayerSpec]]] = [
            partial(self._create_custom_layer, index, spec)
            for index, spec in enumerate(graph.layers)
            if spec.type in self._creators
        ]
        try:
            custom = dict.fromkeys(self._creators, custom_definition(pending, self.opt)) if pending else None
            model = load_layers(graph, reader, custom)
        finally:
            pending.clear()  # the definition outlives this Net in a cache
        unused = reader.finish(allow_unused=True) if isinstance(reader, BinReader) else []
        for notice in (*unused, *model.notices):
            warn(notice)
        self._model = model
        return model

    def _create_custom_layer(self, index: int, spec: LayerSpec) -> tuple[Layer, LayerSpec]:
        layer = self._creators[spec.type]()
        if not isinstance(layer, Layer):
            raise InputError(f"The creator must return a Layer, not {layer!r:.60}.")
        self._custom_layers[index] = self._describe(layer, spec)
        return layer, spec

    def _loaded_graph(self) -> Graph:
        if self._graph is None:
            raise InputError("This Net has no graph. Call load_param first.")
        return self._graph

    def create_extractor(self) -> Extractor:
        opt = self.opt
        settings = (bool(opt.use_vulkan_compute), precision_for(opt), self._vkdev and self._vkdev._info)
        with self._lock, in_ncnn_terms():
            model = self._model or self._load_weights(BinReader(None, "the .bin"))
            if self._provider is None or settings != self._settings:
                backend, name = open_backend(device_for(opt, self._vkdev), Options(precision_for(opt)))
                net = native.Net(LazyModel.of(model), backend, name)
                self._provider, self._settings = Provider(model, net), settings
            return Extractor(self._provider, self._blob_names)

    def clear(self) -> None:
        self._drop_weights()
        self._graph, self._blob_names, self._blob_indexes = None, {}, {}

    def _drop_weights(self) -> None:
        provider, self._provider, self._model = self._provider, None, None
        if provider:
            provider.net.close()
        while self._custom_layers:
            _, layer = self._custom_layers.popitem()
            layer.destroy_pipeline(self.opt)
            if destroyer := self._destroyers.get(layer.type):
                destroyer(layer)

    def input_names(self) -> list[str]:
        return list(self._graph.input_names) if self._graph else []

    def output_names(self) -> list[str]:
        return list(self._graph.output_names) if self._graph else []

    def input_indexes(self) -> list[int]:
        return [self._blob_indexes[name] for name in self.input_names()]

    def output_indexes(self) -> list[int]:
        return [self._blob_indexes[name] for name in self.output_names()]

    def blobs(self) -> list[Blob]:
        if self._graph is None:
            return []
        producers = self._graph.producers
        consumers = {blob: index for index, spec in enumerate(self._graph.layers) for blob in spec.inputs}
        return [
            Blob(name, producers.get(name, -1), consumers.get(name, -1), self._shape_of(name))
            for name in self._blob_indexes
        ]

    def _shape_of(self, blob: str) -> Mat:
        """The shape that the blob's producer hints at. As in the wheel, an Input's sizes do not count."""
        graph = self._loaded_graph()
        spec = graph.layers[graph.producers[blob]] if blob in graph.producers else None
        hints = spec.params.get(SHAPE_HINTS_KEY) if spec else None
        if not spec or not isinstance(hints, list) or not all(isinstance(item, int) for item in hints):
            return Mat()
        shape = recorded_shape(hints, spec.outputs.index(blob), len(spec.outputs))
        return shape_mat((1, *shape)) if shape else Mat()

    def layers(self) -> list[Layer]:
        """Custom layers themselves, and descriptions of the others."""
        specs = enumerate(self._graph.layers if self._graph else ())
        return [self._custom_layers.get(index) or self._describe(Layer(), spec) for index, spec in specs]

    def _describe(self, layer: Layer, spec: LayerSpec) -> Layer:
        layer.type, layer.name, layer.typeindex = spec.type, spec.name, layer_to_index(spec.type)
        layer.bottoms = [self._blob_indexes[blob] for blob in spec.inputs]
        layer.tops = [self._blob_indexes[blob] for blob in spec.outputs]
        layer.bottom_shapes = [self._shape_of(blob) for blob in spec.inputs]
        layer.top_shapes = [self._shape_of(blob) for blob in spec.outputs]
        return layer


def _as_path(path: Path) -> str:
    """To the wheel bytes are a path, and not the contents as they are to the native API."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputError(f"Expected a path, not {type(path).__name__}.")
    return os.fsdecode(path)
