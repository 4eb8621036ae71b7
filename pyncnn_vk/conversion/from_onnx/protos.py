"""Reads ONNX's own data structures: nodes, attributes and the definitions of operators."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import helper

from .extents import is_fixed
from .values import Node, Unsupported, Value


def definition_of(node: Node) -> Any:
    """The function of simpler operators by which ONNX defines the node's, with the attributes filled in."""
    schema = onnx.defs.get_schema(node.op, node.opset) if onnx.defs.has(node.op) else None
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise Unsupported("no layer computes this operator")
    defaults = {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}
    attributes = {name: value_of(x) for name, x in defaults.items()} | node.attributes
    if schema.has_function:
        function = schema.function_body
    else:
        inputs = ["" if x is None else f"x{n}" for n, x in enumerate(node.inputs)]
        outputs = [f"y{n}" for n in range(node.output_count)]
        proto = helper.make_node(node.op, inputs, outputs, **attributes).SerializeToString()
        types = [_type_of(x).SerializeToString() for x in node.inputs]
        function = onnx.FunctionProto.FromString(schema.get_context_dependent_function(proto, types))
    for inner in function.node:
        for link in [x for x in inner.attribute if x.ref_attr_name]:
            inner.attribute.remove(link)
            if link.ref_attr_name in attributes:
                inner.attribute.append(helper.make_attribute(link.name, attributes[link.ref_attr_name]))
    return function


def needed_nodes(nodes: Sequence[Any], wanted: Iterable[str]) -> list[Any]:
    """Exporters leave nodes that nothing reads, and those need not be supported."""
    names, kept = set(wanted), []
    for proto in reversed(nodes):
        if names.intersection(proto.output) - {""}:
            kept.append(proto)
            names.update(_names_read(proto))
    return kept[::-1]


def _names_read(proto: Any) -> Iterable[str]:
    yield from proto.input
    for branch in (x.g for x in proto.attribute if x.type == onnx.AttributeProto.GRAPH):
        yield from (x.name for x in branch.output)
        for inner in branch.node:
            yield from _names_read(inner)


def value_of(proto: Any) -> Any:
    value = helper.get_attribute_value(proto)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _type_of(value: Value) -> Any:
    if value is None:
        return onnx.TypeProto()
    shape = [n if is_fixed(n) else None for n in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
