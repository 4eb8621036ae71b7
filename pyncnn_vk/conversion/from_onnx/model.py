"""Translates a whole ONNX file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...ir import Array
from ..converted import Converted
from ..onnx_files import read_model
from . import operators  # noqa: F401  (importing it registers the translations)
from .axis_groups import plain_shape
from .extents import Extent, is_fixed, product
from .rewrites import fill_by_masks
from .translator import Translator, shape_params
from .values import Blob, Unsupported, blaming, usual_dtype
from .writer import Formulas


@np.errstate(all="ignore")  # folding a mask, for one, overflows to infinity on purpose
def translate(
    path: Path, sample: Sequence[Array], free_axes: Collection[tuple[int, int]]
) -> Callable[[bool], Converted]:
    """Gives a function that makes the files, with the weights in 16 bits or not.

    The inputs have the shapes of the sample, except along `free_axes`, each an input's number and its axis.
    """
    model = read_model(path)
    fill_by_masks(model.graph)
    opset = max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=1)
    translator = Translator(opset, path)
    stored = {tensor.name for tensor in model.graph.initializer}
    declared = [x for x in model.graph.input if x.name not in stored]
    inputs = _add_inputs(translator, declared, sample, free_axes)
    translator.scope.update({x.name: blob for x, blob in zip(declared, inputs, strict=True)})
    results = translator.run_graph(model.graph)
    if any(isinstance(x, list) for x in results):
        raise Unsupported("an output is a sequence of tensors")
    with blaming("an output"):
        outputs = [_guarded(translator, translator.blob(x)) for x in results]
    ends = {
        f"{kind}{n}": x for kind, blobs in (("in", inputs), ("out", outputs)) for n, x in enumerate(blobs)
    }
    batch_axes = {name: 0 for name, blob in ends.items() if blob.shape[:1] == (1,)}
    return lambda fp16: Converted(*translator.writer.files(inputs, outputs, fp16), batch_axes)


def _guarded(translator: Translator, output: Blob) -> Blob:
    """Passes an output through a Crop that keeps all of it, but refuses shapes that fail a condition."""
    if not translator.conditions:
        return output
    # Crop reads an end of 0 as the whole axis. One far below 0 makes it report the empty slice.
    end = (2 * product(translator.conditions) - 1) * (1 << 30)
    params = {19: Formulas([0]), 20: Formulas([end]), 21: Formulas([0])}
    label = "this_shape_needs_another_branch"
    (blob,) = translator.writer.add("Crop", [output], params, [(output.stored, output.dtype)], label=label)
    return replace(output, name=blob.name)


def _add_inputs(
    translator: Translator,
    declared: Sequence[Any],
    sample: Sequence[Array],
    free: Collection[tuple[int, int]],
) -> list[Blob]:
    shared: dict[tuple[str, int], Extent] = {}
    blobs = []
    for number, (proto, array) in enumerate(zip(declared, sample, strict=True)):
        names = [x.dim_param for x in proto.type.tensor_type.shape.dim] or [""] * array.ndim
        shape = list[Extent](array.shape)
        for axis in (axis for axis in range(array.ndim) if (number, axis) in free):
            key, symbol = (names[axis], shape[axis]), translator.extents.new(shape[axis])
            # Within one input, exporters reuse a name for extents that are not equal, as in (?, 3, ?, ?).
            is_shared = names[axis].isidentifier() and names.count(names[axis]) == 1
            shape[axis] = shared.setdefault(key, symbol) if is_shared else symbol
        stored, dtype = plain_shape(tuple(shape)), usual_dtype(array.dtype)
        hint = shape_params(stored) if is_fixed(*stored) else {}
        (blob,) = translator.writer.add("Input", [], hint, [(stored, dtype)])
        blobs.append(Blob(blob.name, stored, tuple(shape), dtype, is_fed_ids=dtype.kind in "iu"))
    return blobs
