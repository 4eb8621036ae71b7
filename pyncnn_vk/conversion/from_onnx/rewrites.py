"""Changes to a graph that must come before its translation, as they remove operators that have none."""

from typing import Any

from onnx import helper

from ..torch_to_onnx import OWN_DOMAIN


def fill_by_masks(graph: Any) -> None:
    """PyTorch exports `x[mask] = number` as a scatter to the positions that NonZero finds."""
    producers = {name: node for node in graph.node for name in node.output}

    def made_by(name: str, *ops: str) -> Any:
        return node if (node := producers.get(name)) and node.op_type in ops else None

    for node in graph.node:
        is_plain = node.op_type == "ScatterND" and all(x.s == b"none" for x in node.attribute)
        turned = is_plain and made_by(node.input[1], "Transpose")
        if turned and (search := made_by(turned.input[0], "NonZero")):
            value = node.input[2]
            while repeat := made_by(value, "Expand", "Reshape"):
                value = repeat.input[0]
            inputs = node.input[0], search.input[0], value
            node.CopyFrom(helper.make_node("MaskedFill", inputs, node.output, node.name, domain=OWN_DOMAIN))
