"""A model as its own framework runs it: the reference for a conversion."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from ..errors import ModelError
from ..extras import require
from ..ir import Array

FileFormat = Literal["onnx", "torchscript", "pt2"]

_ONNX_TYPES = {"float": "float32", "double": "float64"}  # the other names are NumPy's too
# ONNX Runtime's errors start with a status code, and quote the C++ function and the test that failed in it.
_ORT_INTERNALS = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned |\S+\.(?:h|cc):\d+ .*? was false\. "
)


@dataclass(frozen=True)
class InputSpec:
    """What a file says of one input."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]  # a name stands for an extent that may vary
    example: tuple[int, ...] | None = None  # the shape with which the model was traced or exported
    is_bfloat16: bool = False  # NumPy has no such type, so `dtype` is float32


class Original(Protocol):
    path: Path
    kind: FileFormat
    slots: list[InputSpec]  # empty if the file does not say

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


def open_original(path: Path) -> Original:
    """Opens a model to convert. Its contents decide its format, whatever the file's name."""
    if not zipfile.is_zipfile(path):
        return _Onnx(path)
    require("torch", "convert", "Converting a PyTorch file")
    with _blaming(f"{path} is a damaged archive"), zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return _ExportedProgram(path)
    return _TorchScript(path, is_traced="traced_inputs.pkl" in names)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Turns the frameworks' many kinds of error into ours, and silences their warnings and logs."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except MemoryError:
        raise
    except Exception as error:
        lines = [line for line in str(error).strip().splitlines() if "Please fix either" not in line]
        cause = _ORT_INTERNALS.sub("", (lines or [type(error).__name__])[-1])
        raise ModelError(f"{what}: {cause.strip()[:400]}") from error
    finally:
        logging.disable(logging.NOTSET)


def _running(original: Original, inputs: Sequence[Array]) -> Any:
    return _blaming(f"{original.path} itself refuses inputs of {[x.shape for x in inputs]}")


class _Onnx:
    kind: FileFormat = "onnx"

    def __init__(self, path: Path) -> None:
        for package in "onnxruntime", "onnx":
            require(package, "convert", "Converting an ONNX file")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors come as exceptions too
        options.add_session_config_entry("session.x64quantprecision", "1")  # else 8-bit sums may saturate
        with _blaming(f"{path} is neither TorchScript nor an ONNX file that ONNX Runtime loads"):
            self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self.path, self.slots = path, []
        for node in self._session.get_inputs():
            kind = node.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple("?" if extent is None else extent for extent in node.shape)
            self.slots.append(InputSpec(node.name, _ONNX_TYPES.get(kind, kind), shape))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with _running(self, inputs):
            fed = {slot.name: x for slot, x in zip(self.slots, inputs, strict=True)}
            return list(map(np.asarray, self._session.run(None, fed)))


class _TorchScript:
    kind: FileFormat = "torchscript"

    def __init__(self, path: Path, is_traced: bool) -> None:
        import torch

        if not hasattr(torch.jit, "load"):
            raise ModelError(
                f"PyTorch {torch.__version__} cannot read TorchScript. Give an ONNX file, or get a PyTorch "
                "that can: pip install 'pyncnn-vk[convert]'"
            )
        advice = "A checkpoint holds no graph: save the model with torch.jit.trace(model, inputs).save(...)"
        with _blaming(f"{path} is not TorchScript. {advice}. PyTorch says"):
            self._module = torch.jit.load(path, map_location="cpu", _restore_shapes=is_traced).eval()
            self.path, self.slots = path, []
            for node in list(self._module.graph.inputs())[1:] if is_traced else ():
                shape = tuple(node.type().sizes())
                self.slots.append(_torch_input(node.debugName(), node.type().dtype(), shape, shape))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        import torch

        with _running(self, inputs), torch.no_grad(), torch.jit.optimized_execution(False):
            return _flattened(self._module(*_tensors(self.slots, inputs)))


class _ExportedProgram:
    kind: FileFormat = "pt2"

    def __init__(self, path: Path) -> None:
        import torch

        with _blaming(f"{path} is not a program that torch.export.load reads"), path.open("rb") as file:
            program = torch.export.load(file)
            self._module, self._structure = program.module(), program.call_spec.in_spec
        self.path, self.slots = path, []
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        # This list holds the name of each tensor, and the value of any other argument, which is fixed.
        self._names = list(program.graph_signature.user_inputs)
        saved = self._structure.flatten_up_to(program.example_inputs) if program.example_inputs else []
        for position, name in enumerate(self._names):
            if isinstance(tensor := examples.get(name), torch.Tensor):
                shape = tuple(n if isinstance(n, int) else str(n) for n in tensor.shape)
                example = tuple(saved[position].shape) if saved else None
                self.slots.append(_torch_input(name, tensor.dtype, shape, example))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        import torch

        with _running(self, inputs), torch.no_grad():
            fed = {slot.name: x for slot, x in zip(self.slots, _tensors(self.slots, inputs), strict=True)}
            arguments, keywords = self._structure.unflatten([fed.get(name, name) for name in self._names])
            return _flattened(self._module(*arguments, **keywords))


def _torch_input(
    name: str, dtype: Any, shape: tuple[int | str, ...], example: tuple[int, ...] | None
) -> InputSpec:
    kind = str(dtype).removeprefix("torch.")
    return InputSpec(name, kind.replace("bfloat16", "float32"), shape, example, kind == "bfloat16")


def _tensors(slots: Sequence[InputSpec], inputs: Sequence[Array]) -> list[Any]:
    import torch

    tensors = [torch.from_numpy(x.copy()) for x in inputs]
    return [x.bfloat16() if slot and slot.is_bfloat16 else x for x, slot in zip_longest(tensors, slots)]


def _flattened(value: Any) -> list[Array]:
    if isinstance(value, dict):
        value = list(value.values())
    if hasattr(value, "numpy"):
        return [(value.float() if value.is_floating_point() else value).numpy(force=True)]
    if isinstance(value, int | float):
        return [np.asarray(value)]
    return [array for item in value if item is not None for array in _flattened(item)]
