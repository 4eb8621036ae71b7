"""Lowers the layers that a call needs to primitives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from ... import ir
from ...errors import Error, InputError, ModelError, reporting_memory_errors
from ...ir.tensor import Origin, Shape, Tensor
from ..base import LayerError
from .int8_blobs import as_input_of, as_int8_blob
from .loader import LoadedModel
from .user_defined import UsersLayer

_Blob = TypeVar("_Blob")
_MOST_INPUTS_LISTED = 12


@np.errstate(all="ignore")  # a parameter may be huge, infinite or NaN
def lower(
    model: LoadedModel, fed: Mapping[str, Shape], wanted: Sequence[str]
) -> tuple[list[Tensor], list[Tensor]]:
    """The placeholders for `fed` (shapes with the batch axis), and the float32 tensors of `wanted`.

    `fed` must hold every input that `wanted` needs, caches aside, and no host layer may lie between them.
    """
    needed = model.graph.trace(fed, wanted)[0]
    # Users' layers are promised plain ints as extents, never Dims.
    if any(isinstance(model.layers[index], UsersLayer) for index in needed):
        fed = {name: tuple(map(int, shape)) for name, shape in fed.items()}
    blobs = {name: _placeholder(model, name, shape) for name, shape in fed.items()}
    placeholders = list(blobs.values())
    int8_blobs = model.int8_blobs
    for name in int8_blobs.intersection(fed):
        origin, blobs[name] = blobs[name].origin, as_int8_blob(blobs[name])
        ir.stamp([blobs[name]], origin)
    blobs = {name: ir.full((1, 0), 0) for name in model.caches} | blobs
    for index in needed:
        spec, layer = model.graph.layers[index], model.layers[index]
        inputs = [as_input_of(layer, blobs[name]) for name in spec.inputs]
        try:
            with reporting_memory_errors(model.graph.locate(index)):
                result = layer.lower(*inputs)
            outputs = one_per_output([result] if isinstance(result, Tensor) else result, spec.outputs)
        except (ValueError, ArithmeticError) as error:
            raise blame(model, index, [x.shape for x in inputs], error) from error
        outputs = [
            as_int8_blob(tensor, spec.type) if name in int8_blobs else tensor
            for name, tensor in zip(spec.outputs, outputs, strict=True)
        ]
        ir.stamp(outputs, model.origins[index])
        for name, tensor in zip(spec.outputs, outputs, strict=True):
            # If a layer runs for another of its outputs, it does not replace a blob that was fed.
            blobs.setdefault(name, tensor)
    batch = max((shape[0] for shape in fed.values()), default=1)
    return placeholders, [_as_result(name, blobs[name], batch, name in model.byte_blobs) for name in wanted]


def one_per_output(results: Sequence[_Blob], names: Sequence[str]) -> Sequence[_Blob]:
    if len(results) != len(names):
        raise LayerError(f"it names {len(names)} outputs but computes {len(results)}. Correct its blob list.")
    return results


def blame(model: LoadedModel, index: int, shapes: Sequence[Shape], error: Exception) -> Error:
    """The error for users when a layer refuses inputs of these shapes (with the batch axis)."""
    place = model.graph.locate(index)
    if isinstance(error, LayerError):
        return ModelError(f"{place}: {error}")
    names = model.graph.layers[index].inputs
    listed = [f"{name!r} {shape[1:]}" for name, shape in zip(names, shapes, strict=True)]
    inputs = ", ".join(listed[:_MOST_INPUTS_LISTED])
    if len(listed) > _MOST_INPUTS_LISTED:
        inputs += f" and {len(listed) - _MOST_INPUTS_LISTED} more"
    return InputError(f"{place}: {str(error).rstrip('.')}. Its inputs: {inputs or 'none'}.")


def _check_size(blob: str, shape: Shape) -> None:
    """Checks the size of an input or a result. Any other tensor is checked while its layer is lowered."""
    try:
        ir.check_size(shape)
    except ir.ShapeError as error:
        raise InputError(f"Blob {blob!r} is too large: {error}.") from None


def _placeholder(model: LoadedModel, name: str, shape: Shape) -> Tensor:
    index = model.graph.producers.get(name)
    _check_size(name, shape)
    tensor = ir.placeholder(name, shape, "uint8" if name in model.byte_blobs else "float32")
    if index is not None and model.graph.layers[index].type == "Input":
        ir.stamp([tensor], model.origins[index])
    else:
        ir.stamp([tensor], Origin(-1, name, is_yuv=name in model.yuv_blobs))
    return tensor


def _as_result(name: str, tensor: Tensor, batch: int, is_bytes: bool) -> Tensor:
    result = tensor if is_bytes else ir.cast(tensor, "float32")
    if result.shape[0] == 1:
        _check_size(name, (batch, *result.shape[1:]))
        result = ir.broadcast(result, (batch, *result.shape[1:]))
    ir.stamp([result], tensor.origin)
    return result
