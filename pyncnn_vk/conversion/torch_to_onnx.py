"""Exports a TorchScript or .pt2 file to ONNX.

This runs as a process of its own, as PyTorch's exporters print whole graphs when they fail, and may crash.
"""

import json
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

OWN_DOMAIN = "pyncnn_vk"  # of the operators that only the direct translation knows

_OPSET = 20  # the last that the TorchScript exporter has
_MARK = "error: "


def export(
    source: Path,
    kind: str,
    inputs: Collection[Path],
    bfloat16_inputs: list[int],
    free_axes: Collection[tuple[int, int]],
    onnx: Path,
) -> str | None:
    """Writes `onnx` and a log beside it, for inputs in .npy files. It gives the cause if it fails."""
    job = json.dumps([str(source), kind, list(map(str, inputs)), bfloat16_inputs, list(free_axes), str(onnx)])
    # With -c, the folder of this file stays off the import path, where its pnnx.py would hide the package.
    command = [sys.executable, "-c", "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"]
    run = subprocess.run(
        [*command, __file__, job], capture_output=True, text=True, errors="replace", cwd=onnx.parent
    )
    onnx.with_suffix(".log").write_text(run.stdout + run.stderr, "utf-8")
    if not run.returncode:
        return None
    causes = [line.removeprefix(_MARK) for line in run.stderr.splitlines() if line.startswith(_MARK)]
    return causes[-1][:400] if causes else f"it stops with exit status {run.returncode}"


def _export(
    source: str,
    kind: str,
    inputs: list[str],
    bfloat16_inputs: list[int],
    free_axes: list[list[int]],
    onnx: str,
) -> None:
    import numpy as np
    import torch

    if kind == "pt2":
        with open(source, "rb") as file:
            program = torch.export.load(file)
        table: dict[Any, Any] = {torch.ops.aten._adaptive_avg_pool2d.default: _adaptive_average_of_program}
        torch.onnx.export(program, f=onnx, dynamo=True, verbose=False, custom_translation_table=table)
        return
    for name, symbolic in _SYMBOLICS.items():
        torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, _OPSET)
    names = [f"in{n}" for n in range(len(inputs))]
    axes = {
        name: {axis: f"{name}_{axis}" for number, axis in free_axes if number == n}
        for n, name in enumerate(names)
    }
    tensors = [torch.from_numpy(np.load(path)) for path in inputs]
    arguments = tuple(x.bfloat16() if n in bfloat16_inputs else x for n, x in enumerate(tensors))
    module = torch.jit.load(source, map_location="cpu").eval()
    _return_tuples(module.graph)
    torch.onnx.export(
        module, arguments, onnx, dynamo=False, opset_version=_OPSET, input_names=names, dynamic_axes=axes
    )


def _adaptive_average_of_program(x: Any, size: list[int]) -> Any:
    """PyTorch's own export of this pooling is right only for the example's size."""
    from onnx.defs import OpSchema
    from onnxscript import opset18, values

    name, part = "AdaptiveAveragePool", OpSchema.FormalParameter
    inputs, outputs = (
        [part("x", "tensor(float)"), part("size", "tensor(int64)")],
        [part("y", "tensor(float)")],
    )
    pool = values.Op(
        values.Opset(OWN_DOMAIN, 1), name, OpSchema(name, OWN_DOMAIN, 1, inputs=inputs, outputs=outputs)
    )
    return pool(x, opset18.Constant(value_ints=size))


def _return_tuples(graph: Any) -> None:
    """The exporter takes no dict of results, which is what a traced Hugging Face model returns."""
    import torch

    def leaves(value: Any) -> list[Any]:
        parts = list(value.node().inputs())
        if value.node().kind() == "prim::DictConstruct":
            return [leaf for part in parts[1::2] for leaf in leaves(part)]
        is_sequence = value.node().kind() in ("prim::TupleConstruct", "prim::ListConstruct")
        return [leaf for part in parts for leaf in leaves(part)] if is_sequence else [value]

    results = leaves(next(graph.outputs()))
    joined = graph.insertNode(graph.create("prim::TupleConstruct", results)).output()
    graph.eraseOutput(0)
    graph.registerOutput(joined.setType(torch.TupleType([value.type() for value in results])))


# The TorchScript exporter is no longer developed. It lacks these operators, gets them wrong, or needs ranks
# for them that a saved trace has lost.


def _integers(g: Any, *values: int) -> Any:
    import torch

    return g.op("Constant", value_t=torch.tensor(values))


def _diff(g: Any, x: Any, times: Any, axis: Any, before: Any, after: Any) -> Any:
    from torch.onnx.symbolic_helper import _is_none, _parse_arg

    axis = _parse_arg(axis, "i")
    x = g.op("Concat", *(part for part in (before, x, after) if not _is_none(part)), axis_i=axis)
    for _ in range(_parse_arg(times, "i")):
        bounds = (1, sys.maxsize, axis), (0, -1, axis)
        x = g.op("Sub", *(g.op("Slice", x, *(_integers(g, n) for n in part)) for part in bounds))
    return x


def _rms_norm(g: Any, x: Any, shape: Any, gain: Any, eps: Any) -> Any:
    import torch
    from torch.onnx.symbolic_helper import _is_none, _parse_arg

    def number(value: float) -> Any:
        return g.op("Constant", value_t=torch.tensor(value))

    axes = _integers(g, *range(-len(_parse_arg(shape, "is")), 0))
    floor = number(torch.finfo().eps if _is_none(eps) else _parse_arg(eps, "f"))
    y = g.op(
        "Div", x, g.op("Sqrt", g.op("Add", g.op("ReduceMean", g.op("Pow", x, number(2.0)), axes), floor))
    )
    return y if _is_none(gain) else g.op("Mul", y, gain)


def _logical(op: str) -> Any:
    return lambda g, a, b: g.op(op, a, b)


def _adaptive_average(g: Any, x: Any, size: Any) -> Any:
    """ONNX has no such pooling, and the exporter can spell it out only for a fixed size."""
    from torch.onnx.symbolic_helper import _maybe_get_const

    if _maybe_get_const(size, "is") == [1, 1]:
        return g.op("GlobalAveragePool", x)
    y, sizes = g.op(f"{OWN_DOMAIN}::AdaptiveAveragePool", x, size), x.type().varyingSizes()
    return y.setType(x.type().with_sizes([*sizes[:-2], None, None])) if sizes else y


def _with_rank_of(x: Any, y: Any, added_axes: int = 0) -> Any:
    """The exporter cannot infer the result of an operator of our own."""
    sizes = x.type().varyingSizes()
    if sizes is None:
        return y.setType(x.type())
    return y.setType(x.type().with_sizes([None] * (len(sizes) + added_axes)))


def _transpose(g: Any, x: Any, first: Any = -2, second: Any = -1) -> Any:
    from torch.onnx.symbolic_helper import _get_tensor_rank, _parse_arg

    first, second = _parse_arg(first, "i"), _parse_arg(second, "i")
    if not (order := list(range(_get_tensor_rank(x) or 0))):
        return _with_rank_of(x, g.op(f"{OWN_DOMAIN}::SwapAxes", x, axes_i=[first, second]))
    order[first], order[second] = order[second], order[first]
    return g.op("Transpose", x, perm_i=order)


def _repeat_interleave(g: Any, x: Any, repeats: Any, axis: Any, output_size: Any) -> Any:
    from torch.onnx import symbolic_opset13
    from torch.onnx.symbolic_helper import _get_tensor_rank, _is_none, _parse_arg

    if _is_none(axis) or _get_tensor_rank(repeats):
        return symbolic_opset13.repeat_interleave(g, x, repeats, axis, output_size)
    return _with_rank_of(x, g.op(f"{OWN_DOMAIN}::RepeatEach", x, repeats, axis_i=_parse_arg(axis, "i")))


def _unfold(g: Any, x: Any, axis: Any, size: Any, step: Any) -> Any:
    from torch.onnx.symbolic_helper import _parse_arg

    y = g.op(f"{OWN_DOMAIN}::SlidingWindows", x, size, step, axis_i=_parse_arg(axis, "i"))
    return _with_rank_of(x, y, added_axes=1)


def _floor_divide(g: Any, a: Any, b: Any) -> Any:
    """The exporter rounds this towards zero, as PyTorch once did."""
    from torch.onnx import symbolic_opset10

    return symbolic_opset10.div(g, a, b, "floor")


def _squeeze(g: Any, x: Any, axis: Any = None) -> Any:
    """For an axis of unknown extent the exporter writes a branch, and loses the type of its result."""
    from torch.onnx import symbolic_opset11
    from torch.onnx.symbolic_helper import _get_tensor_dim_size, _parse_arg

    if axis is None or _get_tensor_dim_size(x, _parse_arg(axis, "i")) is not None:
        return symbolic_opset11.squeeze(g, x, axis)
    y = g.op(f"{OWN_DOMAIN}::SqueezeIfOne", x, axis_i=_parse_arg(axis, "i"))
    return y.setType(x.type().with_sizes(None))


def _log_sigmoid(g: Any, x: Any) -> Any:
    """The exporter takes the logarithm of a sigmoid, which underflows."""
    return g.op("Neg", g.op("Softplus", g.op("Neg", x)))


def _trunc(g: Any, x: Any) -> Any:
    return g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Abs", x)))


_SYMBOLICS = {
    "adaptive_avg_pool2d": _adaptive_average,
    "diff": _diff,
    "floor_divide": _floor_divide,
    "log_sigmoid": _log_sigmoid,
    "mT": _transpose,
    "repeat_interleave": _repeat_interleave,
    "rms_norm": _rms_norm,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "trunc": _trunc,
    "unfold": _unfold,
    "__iand_": _logical("And"),
    "__ior_": _logical("Or"),
}

if __name__ == "__main__":
    try:
        _export(*json.loads(sys.argv[2]))
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        print(_MARK + (str(cause).strip() or type(cause).__name__).splitlines()[0], file=sys.stderr)
        raise
