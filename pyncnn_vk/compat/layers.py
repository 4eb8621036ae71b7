"""Layer: users' subclasses run inside a Net, and built-in types run by themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import InputError, ModelError
from ..ir import Array
from ..layers import LayerError, layer_types
from ..layers.loading.loader import load_layers
from ..layers.loading.user_defined import FunctionLayer
from ..model import TYPE_NAMES, Graph, LayerSpec, Value, WeightReader
from ..net import Net
from ..planning.lazy_model import LazyModel
from ..runtime.numpy_backend import NumpyBackend
from .failures import in_ncnn_terms
from .mat import Mat, items_in, mat_of
from .options import Option
from .parameters import ListedWeights, ModelBin, ModelBinFromMatArray, ParamDict

Mats = Mat | list[Mat]


class Layer:
    """The base of custom layers. Methods return 0 for success. Blobs are lists unless `one_blob_only`."""

    one_blob_only = support_inplace = False
    support_vulkan = support_packing = support_any_packing = False
    support_bf16_storage = support_fp16_storage = False
    support_vulkan_packing = support_vulkan_any_packing = False
    support_image_storage = support_weight_fp16_storage = use_int8_inference = False  # of older wheels
    typeindex = -1
    type = name = ""
    bottoms: Sequence[int] = ()
    tops: Sequence[int] = ()
    bottom_shapes: Sequence[Mat] = ()
    top_shapes: Sequence[Mat] = ()

    def load_param(self, pd: ParamDict) -> int:
        return 0

    def load_model(self, mb: ModelBin) -> int:
        return 0

    def create_pipeline(self, opt: Option) -> int:
        return 0

    def destroy_pipeline(self, opt: Option) -> int:
        return 0

    def forward(self, bottom_blob: Any, top_blob: Any, opt: Option) -> int:
        if not self.support_inplace:
            raise ModelError(f"{type(self).__name__} must define forward.")
        for bottom, top in zip(_listed(bottom_blob), _listed(top_blob), strict=True):
            top.clone_from(bottom)
        return self.forward_inplace(top_blob, opt)

    def forward_inplace(self, bottom_top_blob: Any, opt: Option) -> int:
        raise ModelError(f"{type(self).__name__} must define forward_inplace.")


def _listed(blobs: Mats) -> list[Mat]:
    return list(blobs) if isinstance(blobs, list | tuple) else [blobs]


def custom_definition(
    pending: list[Callable[[], tuple[Layer, LayerSpec]]], opt: Option
) -> type[FunctionLayer]:
    """The native definition of custom types. `pending` creates their layers, in the order of the file."""

    class Adapter(FunctionLayer):
        def __init__(self) -> None:
            self._layer, self._spec = pending.pop(0)()

        def load(self, weights: WeightReader) -> None:
            parameters = ParamDict()
            parameters._values.update(self._spec.params)
            self._call("load_param", parameters)
            self._call("load_model", ModelBin(weights))
            self._call("create_pipeline", opt)

        def forward(self, *inputs: Array) -> list[Array]:
            layer, bottoms = self._layer, [mat_of(x[None]) for x in inputs]
            in_place = layer.support_inplace and type(layer).forward_inplace is not Layer.forward_inplace
            tops = bottoms if in_place else [Mat() for _ in self._spec.outputs]
            blobs = [bottoms] if in_place else [bottoms, tops]
            arguments = [mats[0] for mats in blobs] if layer.one_blob_only else blobs
            self._call("forward_inplace" if in_place else "forward", *arguments, opt)
            if not all(top.dims for top in tops):
                raise LayerError("its forward left an output unset. Fill it with clone_from or create.")
            return [top.numpy() for top in tops]

        def _call(self, method: str, *arguments: Any) -> None:
            if status := getattr(self._layer, method)(*arguments):
                raise LayerError(f"its {method} returned {status}.")

    return Adapter


class _BuiltIn(Layer):
    """Runs on NumPy, as a model of one layer."""

    def __init__(self, type_name: str) -> None:
        self.type, self.typeindex = type_name, layer_to_index(type_name)
        definition = layer_types([type_name])[type_name]
        self.one_blob_only = definition.takes == definition.gives == (1, 1)
        self._params: dict[int, Value] = {}
        self._buffers: list[Array] = []

    def load_param(self, pd: ParamDict) -> int:
        self._params = dict(pd._values)
        return 0

    def load_model(self, mb: ModelBin) -> int:
        if not isinstance(mb, ModelBinFromMatArray):
            raise InputError("A layer from create_layer takes its weights as ModelBinFromMatArray(mats).")
        self._buffers = mb._buffers
        return 0

    def forward(self, bottom_blob: Mats, top_blob: Mats, opt: Option) -> int:
        tops = _listed(top_blob)
        results = run_layer(self.type, self._params, _listed(bottom_blob), len(tops), self._buffers)
        for top, result in zip(tops, results, strict=True):
            top._hold(result)
        return 0

    def forward_inplace(self, bottom_top_blob: Mats, opt: Option) -> int:
        mats = _listed(bottom_top_blob)
        results = run_layer(self.type, self._params, mats, len(mats), self._buffers)
        for mat, result in zip(mats, results, strict=True):
            if (mat._items.shape, mat._items.dtype) == (result.shape, result.dtype):
                mat._own()[...] = result  # the Mat may be a view of another
            else:
                mat._hold(result)
        return 0


def run_layer(
    type_name: str,
    params: dict[int, Value],
    inputs: Sequence[Mat],
    output_count: int = 1,
    weights: Sequence[Array] = (),
) -> list[Array]:
    """The results, with the batch axis."""
    fed = {f"bottom{number}": items_in(mat) for number, mat in enumerate(inputs)}
    if not all(mat.dims for mat in inputs):
        raise InputError(f"{type_name} was given a Mat without contents.")
    wanted = [f"top{number}" for number in range(output_count)]
    graph = Graph("A single layer", [LayerSpec(type_name, type_name, list(fed), wanted, params)])
    with in_ncnn_terms():
        net = Net(LazyModel.of(load_layers(graph, ListedWeights(weights))), NumpyBackend(), "cpu")
        return list(net.run(fed, wanted, batch=True).values())


def layer_to_index(type: str) -> int:
    return TYPE_NAMES.index(type) if type in TYPE_NAMES else -1


def type_name_of(kind: str | int) -> str:
    """The type's name in a graph. A .param.bin has only indices, so a custom index is its own name."""
    return TYPE_NAMES[kind] if isinstance(kind, int) and 0 <= kind < len(TYPE_NAMES) else str(kind)


def create_layer(type: str | int) -> Layer:
    name = type_name_of(type)
    if name not in layer_types([name]):
        raise InputError(f"There is no built-in layer type {type!r}.")
    return _BuiltIn(name)
