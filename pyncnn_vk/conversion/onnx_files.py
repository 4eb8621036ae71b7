"""Reads an ONNX file's graph, and its tensors wherever they are stored."""

from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from ..errors import ModelError
from ..ir import Array


def read_model(path: Path) -> Any:
    """Weights in external files stay there until `read_tensor` asks for them."""
    model = onnx.load(path, "protobuf", load_external_data=False)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def weight_files(path: Path) -> set[Path]:
    entries = (entry for tensor in read_model(path).graph.initializer for entry in tensor.external_data)
    return {path.parent / entry.value for entry in entries if entry.key == "location"}


def read_tensor(tensor: Any, model_path: Path) -> Array:
    folder = model_path.parent
    for entry in tensor.external_data:
        # In Hugging Face's cache, a model and its weights are links into one folder. ONNX follows no links.
        if (
            entry.key == "location"
            and (real := (folder / entry.value).resolve()).parent == model_path.resolve().parent
        ):
            linked, tensor, folder = tensor, onnx.TensorProto(), real.parent
            tensor.CopyFrom(linked)
            next(x for x in tensor.external_data if x.key == "location").value = real.name
    try:
        array: Array = onnx.numpy_helper.to_array(tensor, str(folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"Its weights cannot be read: {error}") from error
    return array
