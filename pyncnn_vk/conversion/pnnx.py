"""Runs pnnx, and holds what it makes against the original."""

import glob
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import ModelError
from ..extras import require
from ..ir import Array
from ..net import Net
from .samples import Sample

_NO_BATCH_AXIS = 233
# In the script that pnnx writes beside a model, which alone says which axis it took for the batch.
_BATCH_AXIS = re.compile(r"\b((?:in|out)\d+)\.numpy\(\)?(?:, )?batch_index=(\d+)")
_LOG_LINES = 4


@dataclass(frozen=True)
class Converted:
    param: bytes
    weights: bytes
    batch_axes: dict[str, int]  # of the original's inputs and outputs that have one, by blob name

    def batch_first(self, blob: str, array: Array) -> Array:
        axis = self.batch_axes.get(blob)
        return np.atleast_1d(array)[None] if axis is None else np.moveaxis(array, axis, 0)

    def error(self, net: Net, sample: Sample, expected: Sequence[Array]) -> float:
        """The largest relative L2 error among the outputs. It is infinite where they cannot be compared."""
        fed = {f"in{n}": self.batch_first(f"in{n}", x) for n, x in enumerate(sample)}
        names = [f"out{n}" for n in range(len(expected))]
        results = net.run({name: x for name, x in fed.items() if name in net.input_names}, names, batch=True)
        return max(
            _relative_error(results[name].squeeze(), self.batch_first(name, wanted).squeeze())
            for name, wanted in zip(names, expected, strict=True)
        )


def _relative_error(result: Array, expected: Array) -> float:
    if result.shape != expected.shape:
        return np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        return np.inf
    expected = expected[finite].astype(np.float64)
    error = np.linalg.norm(result[finite] - expected) / (np.linalg.norm(expected) or 1)
    return float(error) if np.isfinite(error) else np.inf


def find_program() -> str:
    """Importing the package would import PyTorch, which an ONNX file does not need."""
    folder = require("pnnx", "convert", "Converting a model")
    return str(next(folder.glob("pnnx.exe"), folder / "pnnx"))


def run_pnnx(source: Path, suffix: str, samples: Sequence[Sample], fp16: bool) -> Converted:
    """pnnx leaves many files beside its input, so it works on a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for data in filter(Path.is_file, source.parent.glob(glob.escape(source.name) + "?data")):
            shutil.copy(data, folder)  # where ONNX keeps large weights
        shutil.copy(source, folder / f"model{suffix}")
        command = [find_program(), f"model{suffix}", f"fp16={int(fp16)}"]
        for key, sample in zip(("input", "input2"), samples, strict=False):
            names = [f"{key}_{n}.npy" for n in range(len(sample))]
            for name, array in zip(names, sample, strict=True):
                np.save(folder / name, np.ascontiguousarray(array))
            command.append(f"{key}={','.join(names)}")
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        made = [folder / name for name in ("model.ncnn.param", "model.ncnn.bin", "model_ncnn.py")]
        if run.returncode or not all(map(Path.is_file, made)):
            log = "\n".join(line[:200] for line in run.stderr.strip().splitlines()[-_LOG_LINES:])
            raise ModelError(f"pnnx cannot convert {source} (exit status {run.returncode}). It ends:\n{log}")
        param, weights, script = map(Path.read_bytes, made)
    axes = {blob: int(axis) for blob, axis in _BATCH_AXIS.findall(script.decode(errors="replace"))}
    return Converted(param, weights, {blob: axis for blob, axis in axes.items() if axis != _NO_BATCH_AXIS})
