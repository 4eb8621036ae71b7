"""A model as its own framework runs it: the reference for a conversion."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..errors import ModelError
from ..extras import require
from ..ir import Array

_ONNX_TYPES = {"float": "float32", "double": "float64"}  # the other names are NumPy's too


@dataclass(frozen=True)
class InputSpec:
    """What a file says of one input."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]  # a name stands for an extent that may vary


class Original(Protocol):
    suffix: str  # which pnnx should find on the file
    slots: list[InputSpec]  # empty if the file does not say
    is_traced: bool  # then pnnx takes no first shapes but those of the slots

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


def open_original(path: Path) -> Original:
    return _TorchScript(path) if zipfile.is_zipfile(path) else _Onnx(path)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the frameworks raise all kinds
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise ModelError(f"{what}: {lines[-1][:400]}") from error


class _Onnx:
    suffix = ".onnx"
    is_traced = False

    def __init__(self, path: Path) -> None:
        require("onnxruntime", "convert", "Converting an ONNX file")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors come as exceptions too
        with _blaming(f"{path} is neither TorchScript nor an ONNX file that ONNX Runtime loads"):
            self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self._path = path
        self.slots = []
        for node in self._session.get_inputs():
            kind = node.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple("?" if extent is None else extent for extent in node.shape)
            self.slots.append(InputSpec(node.name, _ONNX_TYPES.get(kind, kind), shape))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with _blaming(f"{self._path} itself refuses inputs of {[x.shape for x in inputs]}"):
            fed = {slot.name: x for slot, x in zip(self.slots, inputs, strict=True)}
            return list(map(np.asarray, self._session.run(None, fed)))


class _TorchScript:
    suffix = ".pt"

    def __init__(self, path: Path) -> None:
        require("torch", "convert", "Converting a TorchScript file")
        import torch

        if not hasattr(torch.jit, "load"):
            raise ModelError(
                f"PyTorch {torch.__version__} cannot read TorchScript. Give an ONNX file, or get a PyTorch "
                "that can: pip install 'pyncnn-vk[convert]'"
            )
        advice = "A checkpoint holds no graph: save the model with torch.jit.trace(model, inputs).save(...)"
        with _blaming(f"{path} is not TorchScript. {advice}. PyTorch says"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            with zipfile.ZipFile(path) as archive:
                self.is_traced = any(name.endswith("/traced_inputs.pkl") for name in archive.namelist())
            self._module = torch.jit.load(path, map_location="cpu", _restore_shapes=self.is_traced).eval()
            self._path, self.slots = path, []
            for node in list(self._module.graph.inputs())[1:] if self.is_traced else ():
                dtype = str(node.type().dtype()).removeprefix("torch.")
                self.slots.append(InputSpec(node.debugName(), dtype, tuple(node.type().sizes())))

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        import torch

        with _blaming(f"{self._path} itself refuses inputs of {[x.shape for x in inputs]}"), torch.no_grad():
            return _flattened(self._module(*(torch.from_numpy(x.copy()) for x in inputs)))


def _flattened(value: Any) -> list[Array]:
    if isinstance(value, dict):
        value = list(value.values())
    if hasattr(value, "numpy"):
        return [value.detach().numpy()]
    return [array for item in value for array in _flattened(item)]
