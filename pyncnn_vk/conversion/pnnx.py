"""Runs pnnx, the ncnn project's converter, on a copy of the model that avoids its known faults."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..extras import require
from .checking import Failure
from .converted import Converted
from .samples import Sample

_NO_BATCH_AXIS = 233
# In the script that pnnx writes beside a model, which alone says which axis it took for the batch.
_BATCH_AXIS = re.compile(r"\b((?:in|out)\d+)\.numpy\(\)?(?:, )?batch_index=(\d+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_INVENTED_IDS = 16  # pnnx runs an ONNX graph on random integers below this, whatever it is given
_MOST_INLINE_BYTES = 1 << 30  # a protobuf holds at most 2 GiB


def find_program() -> str:
    """Importing the package would import PyTorch, which an ONNX file does not need."""
    folder = require("pnnx", "convert", "Converting a model")
    return str(next(folder.glob("pnnx.exe"), folder / "pnnx"))


def run_pnnx(source: Path, is_onnx: bool, samples: Sequence[Sample], fp16: bool, folder: Path) -> Converted:
    """Runs pnnx, which leaves many files in `folder`. Extents in which two samples differ stay free."""
    model = folder / ("model.onnx" if is_onnx else "model.pt")
    if is_onnx:
        _prepare_onnx(source, model)
        samples = [[x.astype(np.float32) if x.dtype.kind == "f" else x for x in sample] for sample in samples]
    else:
        shutil.copyfile(source, model)
    command = [find_program(), model.name, f"fp16={int(fp16)}"]
    for key, sample in zip(("input", "input2"), samples, strict=False):
        names = [f"{key}_{n}.npy" for n in range(len(sample))]
        for name, array in zip(names, sample, strict=True):
            np.save(folder / name, np.ascontiguousarray(array))
        command.append(f"{key}={','.join(names)}")
    made = [folder / name for name in ("model.ncnn.param", "model.ncnn.bin", "model_ncnn.py")]
    for path in made:
        path.unlink(missing_ok=True)
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    (folder / "pnnx.log").write_text(run.stderr, "utf-8")
    if run.returncode or not all(map(Path.is_file, made)):
        last = _COLOUR.sub("", run.stderr).strip().rpartition("\n")[2][:300]
        raise Failure(f"it stops with exit status {run.returncode}, after: {last}")
    param, weights, script = map(Path.read_bytes, made)
    axes = {blob: int(axis) for blob, axis in _BATCH_AXIS.findall(script.decode(errors="replace"))}
    return Converted(param, weights, {blob: axis for blob, axis in axes.items() if axis != _NO_BATCH_AXIS})


def _prepare_onnx(source: Path, copy: Path) -> None:
    """Rewrites a model for pnnx, which takes no fp16, misses external weights and invents ids."""
    import onnx
    from onnx import TensorProto, numpy_helper

    from .onnx_files import read_model, read_tensor

    graph = (model := read_model(source)).graph
    tables = {
        node.input[0]
        for node in graph.node
        if node.op_type == "Gather" and not any(x.i for x in node.attribute)
    }
    tables -= {name for node in graph.node for name in node.input[node.op_type == "Gather" :]}
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    size = 0
    for tensor in (*graph.initializer, *(x.t for x in attributes if x.HasField("t"))):
        array = read_tensor(tensor, source)
        array = array.astype(np.float32) if array.dtype == np.float16 else array
        if tensor.name in tables and array.ndim == 2 and len(array) < _INVENTED_IDS:
            # ncnn gives the last row for any larger id, so repeating that row changes nothing.
            array = np.pad(array, [(0, _INVENTED_IDS - len(array)), (0, 0)], "edge")
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        size += array.nbytes
    del graph.value_info[:]
    for end in (x.type.tensor_type for x in (*graph.input, *graph.output)):
        end.elem_type = TensorProto.FLOAT if end.elem_type == TensorProto.FLOAT16 else end.elem_type
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    onnx.save(model, copy, save_as_external_data=size > _MOST_INLINE_BYTES, location=f"{copy.name}.data")
