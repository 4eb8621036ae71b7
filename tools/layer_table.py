#!/usr/bin/env python3
"""Writes docs/layers.md from the registry of layer types."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT))

from pyncnn_vk.layers import HostLayer, Layer, layer_types  # noqa: E402
from pyncnn_vk.layers.base import Param  # noqa: E402
from pyncnn_vk.layers.loading.binding import declarations  # noqa: E402

PAGE = CHECKOUT / "docs" / "layers.md"
INTRODUCTION = """\
# Layers

`tools/layer_table.py` generates this page from the layers' definitions. For other types, see
[custom layers](custom-layers.md).

- **Runs on**: `host` is NumPy, between two plans, because the output's shape depends on values.
  `device or host` depends on the parameters; `pyncnn-vk info` tells which for a given model.
- **Inputs** and **outputs** count blobs.
- **Parameters** are `key name=default`. A default that is a name is that parameter's value, `[]` is an empty
  array, and -233 is ncnn's "unset". Every type also takes key 30 (shape hints) and key 31 (featmask). Any
  other key is ignored with a warning.

| Type | Runs on | Inputs | Outputs | Parameters |
| --- | --- | --- | --- | --- |
"""
ADDITIONS = """
## Layers that ncnn lacks

[`pyncnn-vk convert`](converting.md) writes these where no layer of ncnn serves. Conditions and indices are
blobs of floats, so whole numbers are exact up to 16,777,216. A negative index counts from the end, and one
out of range takes the nearest end. Operands line up from their last axes, as in NumPy. An expression is
written as in Reshape's key 6, and further inputs only lend it their shapes.

| Type | Result |
| --- | --- |
| CompareOp | 1 or 0. `op_type` 0 to 5 is `<`, `>`, `<=`, `>=`, `==` and `!=`. |
| Where | Its second input where its first is not 0, and its third elsewhere |
| Gather, GatherElements | `torch.gather(data, axis, indices)` |
| IndexSelect | `torch.index_select(data, axis, indices)` |
| TopK | The `k` largest or smallest values in order, and their positions. Ties go to the first. |
| Expand | Its first input, broadcast to the expression's shape, which starts with w |
| Range | 0, 1, 2 and so on, as many as the expression says |
| Shape | The expression's results, as a vector |

Embed's key 29 is ours too. With it a negative id counts from the end; ncnn ignores it.

The names CompareOp, Where, Gather, GatherElements, TopK and Expand are those proposed in ncnn's pull requests
6551 and 6669. Files written for those proposals are untested, and TopK's axis counts from the outermost here,
like every other axis. rife.Warp and YoloV5Focus are the custom layers of rife-ncnn-vulkan and of ncnn's
YOLOv5 example.
"""


def where(definition: type[Layer]) -> str:
    if issubclass(definition, HostLayer):
        return "host"
    return "device" if definition.runs_on_host is Layer.runs_on_host else "device or host"


def blob_count(fewest: int, most: int | None) -> str:
    if most is None:
        return f"{fewest} or more"
    return str(most) if fewest == most else f"{fewest} to {most}"


def default(declared: Param) -> str:
    match declared.same_as or declared.default:
        case None:
            return "unset"
        case "":
            return '""'
        case bool(flag):
            return str(int(flag))
        case float(number):
            return repr(float(f"{number:.7g}"))
        case tuple(items):
            return str(list(items))
        case other:
            return str(other)


def row(name: str, definition: type[Layer]) -> str:
    declared = sorted(declarations(definition).items(), key=lambda item: item[1][0].key)
    parameters = ", ".join(f"`{param.key} {title}={default(param)}`" for title, (param, _) in declared)
    cells = name, where(definition), blob_count(*definition.takes), blob_count(*definition.gives), parameters
    return f"| {' | '.join(cells)} |\n"


def page() -> str:
    rows = [row(name, layer_types()[name]) for name in sorted(layer_types(), key=str.lower)]
    return INTRODUCTION + "".join(rows) + ADDITIONS


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
