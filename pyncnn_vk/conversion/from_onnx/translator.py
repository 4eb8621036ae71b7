"""Walks an ONNX graph, and gives the operators' translations what they build layers with."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import sympy
from onnx import helper

from ...ir import Array
from ...layers.common.blob_axes import MAX_BLOB_RANK, axis_names
from ..onnx_files import read_tensor
from ..torch_to_onnx import OWN_DOMAIN
from .axis_groups import plain_shape
from .extents import Extent, Extents, Shape, is_fixed, product
from .folding import folded
from .protos import definition_of, needed_nodes, value_of
from .values import FLOAT, Blob, Node, Sizes, Unsupported, Value, blaming, mapped, sizes, usual_array
from .writer import Formulas, Tagged, Writer

Translation = Callable[["Translator", Node], Any]  # it gives a value, or a tuple of them
_Translation = TypeVar("_Translation", bound=Translation)

TRANSLATIONS: dict[str, Translation] = {}
FUSIONS: dict[str, list[Translation]] = {}  # tried first; they give None unless the node ends their pattern
_NEVER_FOLDED: set[str] = set()
_OWN_OPSET = 21  # translations spell the operators that they build on as this opset does
_EXTENT_KEYS = {"w": 0, "h": 1, "c": 2, "d": 11}
_BATCH_FIRST = {12: 0, 13: 0}  # a Reshape then counts the batch as the first axis, before and after
_FORMULA_OPERATORS = {
    sympy.Add: "Add",
    sympy.Mul: "Mul",
    sympy.Pow: "Pow",
    sympy.Min: "Min",
    sympy.Max: "Max",
}


def translates(*ops: str, folds: bool = True) -> Callable[[_Translation], _Translation]:
    """Registers a translation. With `folds`, it is not called for operands that are all known."""

    def register(translation: _Translation) -> _Translation:
        TRANSLATIONS.update(dict.fromkeys(ops, translation))
        _NEVER_FOLDED.update(() if folds else ops)
        return translation

    return register


def fuses(*ops: str) -> Callable[[_Translation], _Translation]:
    def register(translation: _Translation) -> _Translation:
        for op in ops:
            FUSIONS.setdefault(op, []).append(translation)
        return translation

    return register


def shape_params(shape: Shape) -> dict[int, Any]:
    """A fixed shape as Input, MemoryData and Reshape take it."""
    keys = [_EXTENT_KEYS[name] for name in axis_names(len(shape))]
    return dict(sorted(zip(keys, shape, strict=True)))


class Translator:
    def __init__(self, opset: int, path: Path) -> None:
        self.extents = Extents()
        self.writer = Writer(self.extents)
        self.scope: MutableMapping[str, Value] = {}
        self.conditions: list[Extent] = []  # formulas that are 1 for the shapes that the result is right for
        self._opset = opset
        self._path = path
        self._made: dict[tuple[object, Shape], tuple[Value, Blob]] = {}

    # Walking the graph

    def run_graph(self, graph: Any) -> list[Value]:
        """Translates a graph or a branch of one. Its inputs must be in `scope`."""
        constants = {tensor.name: self.array(tensor) for tensor in graph.initializer}
        return self._run(
            graph.node, ChainMap(constants, self.scope), [x.name for x in graph.output], self._opset
        )

    def array(self, tensor: Any) -> Array:
        return usual_array(read_tensor(tensor, self._path))

    def _run(self, nodes: Sequence[Any], scope: Any, wanted: Sequence[str], opset: int) -> list[Value]:
        outer, self.scope = self.scope, scope
        nodes = needed_nodes(nodes, wanted)
        readers = Counter(
            [*wanted, *(name for proto in nodes if proto.op_type != "Shape" for name in proto.input)]
        )
        for proto in nodes:
            inputs = [scope[name] if name else None for name in proto.input]
            attributes = {x.name: value_of(x) for x in proto.attribute}
            node = Node(
                proto.op_type, inputs, attributes, opset, len(proto.output), readers[proto.output[0]] > 1
            )
            with blaming(f"{proto.op_type} {proto.name or proto.output[0]!r}"):
                if proto.domain not in ("", "ai.onnx", OWN_DOMAIN):
                    raise Unsupported(f"it belongs to {proto.domain}, and not to standard ONNX")
                results = self._apply(node)
                for number, name in enumerate(proto.output[len(results) :], len(results)):
                    if name and readers[name]:
                        raise Unsupported(f"its output {number} has no translation")
            scope.update(zip(proto.output, results, strict=False))
        self.scope = outer
        return [self.current(scope[name]) for name in wanted]

    def _apply(self, node: Node) -> list[Value]:
        node = replace(node, inputs=list(map(self.current, node.inputs)))
        if node.op not in _NEVER_FOLDED and (known := folded(node, self.extents)) is not None:
            return known
        translations = [*FUSIONS.get(node.op, ()), TRANSLATIONS.get(node.op, Translator._by_definition)]
        result = next(x for translation in translations if (x := translation(self, node)) is not None)
        results = list(result) if isinstance(result, tuple) else [result]
        first = results[0]
        if isinstance(first, Blob) and not any(first is x for x in node.inputs):
            results[0] = replace(first, origin=node)
        return results

    def current(self, value: Value) -> Value:
        """Brings a value's formulas up to date with the extents that have turned out to be equal."""
        resolved = self.extents.resolved
        if isinstance(value, Blob) and not is_fixed(*value.stored, *value.shape):
            return replace(
                value, stored=tuple(map(resolved, value.stored)), shape=tuple(map(resolved, value.shape))
            )
        return sizes(mapped(resolved, value.formulas), value.dtype) if isinstance(value, Sizes) else value

    def _by_definition(self, node: Node) -> tuple[Value, ...]:
        """ONNX defines many operators as functions of simpler ones."""
        function = definition_of(node)
        scope = {name: node.input(n) for n, name in enumerate(function.input)}
        opset = next(x.version for x in function.opset_import if not x.domain)
        made = {name for inner in function.node for name in inner.output}
        wanted = [name for name in function.output[: node.output_count] if name in made]
        return tuple(self._run(function.node, scope, wanted, opset))

    # Building on other operators

    def op(self, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Value:
        """Applies an ONNX operator. A list stands for integers, and a number takes its neighbours' type."""
        typed = [x.dtype for x in operands[op == "Where" :] if hasattr(x, "dtype")]

        def as_value(x: Any) -> Value:
            if isinstance(x, list | tuple):
                return sizes(list(x))
            if isinstance(x, int | float | sympy.Basic):
                return sizes(x, *typed[:1]) if isinstance(x, sympy.Basic) else np.array(x, *typed[:1])
            return x

        results = self._apply(Node(op, list(map(as_value, operands)), attributes, _OWN_OPSET, outputs))
        return results[0] if outputs == 1 else results

    def reshape(self, x: Value, shape: Iterable[Extent]) -> Value:
        shape = tuple(shape)
        if isinstance(x, np.ndarray) and is_fixed(*shape):
            return x.reshape(shape)
        if isinstance(x, Sizes) and is_fixed(*shape):
            return replace(x, formulas=x.formulas.reshape(shape))
        return replace(x if isinstance(x, Blob) else self.blob(x), shape=shape, origin=None)

    def narrow(self, x: Value, axis: int, start: Extent, end: Extent) -> Value:
        return self.op("Slice", x, [start], [end], [axis])

    def swapped(self, x: Value, first: int, second: int) -> Value:
        order = list(range(len(x.shape)))
        order[first], order[second] = order[second], order[first]
        return self.op("Transpose", x, perm=order)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def count(self, length: Extent) -> Value:
        """The integers from 0 up to `length`."""
        return self.op("Range", sizes(0), sizes(length), sizes(1))

    # Adding layers

    def layer(
        self,
        layer_type: str,
        inputs: Sequence[Blob],
        params: dict[int, Any] | None = None,
        *,
        stored: Shape | None = None,
        shape: Shape | None = None,
        dtype: np.dtype[Any] | None = None,
        weights: Sequence[Tagged | Array] = (),
    ) -> Blob:
        """Adds a layer with one output. What is not given of that output is as in the first input."""
        output = inputs[0].stored if stored is None else stored, inputs[0].dtype if dtype is None else dtype
        (blob,) = self.writer.add(layer_type, inputs, params or {}, [output], weights)
        if shape is None:
            shape = inputs[0].shape if stored is None else stored
        return replace(blob, shape=shape)

    def blob(self, value: Value, stored: Shape | None = None) -> Blob:
        """The value in a blob of the given shape; by default, its own shape without the batch axis."""
        value = self.current(value)
        stored = tuple(map(self.extents.resolved, plain_shape(value.shape) if stored is None else stored))
        if isinstance(value, Blob) and value.stored == stored:
            return value
        key = value.name if isinstance(value, Blob) else id(value), stored
        if key not in self._made:
            self._made[key] = value, self._stored(value, stored)  # keeping the value keeps its id unique
        is_fed_ids = isinstance(value, Blob) and value.is_fed_ids
        return replace(self._made[key][1], shape=value.shape, dtype=value.dtype, is_fed_ids=is_fed_ids)

    def _stored(self, value: Value, stored: Shape) -> Blob:
        if isinstance(value, Sizes):
            return self.blob(self._spelled_out(value), stored)
        if 0 in stored:
            raise Unsupported("a tensor is empty, and a blob cannot be")
        if isinstance(value, Blob):
            return self.layer("Reshape", [value], self._reshaping(value.stored, stored), stored=stored)
        if not is_fixed(*stored):
            return self.blob(self.blob(value), stored)
        return self.layer(
            "MemoryData", [], shape_params(stored), stored=stored, dtype=value.dtype, weights=[value]
        )

    def _reshaping(self, source: Shape, target: Shape) -> dict[int, Any]:
        """Gives a Reshape's parameters. It prefers -1, as a formula may need a further input blob."""
        free = [axis for axis, n in enumerate(target) if not is_fixed(n)]
        lent = [axis for axis in free if target[axis] not in source]
        open_axes = free if len(free) == 1 else lent[:1]
        target = tuple(-1 if axis in open_axes else n for axis, n in enumerate(target))
        return shape_params(target) if is_fixed(*target) else {6: Formulas(target[::-1])}

    def _spelled_out(self, value: Sizes) -> Blob:
        """Sizes that take part in arithmetic on blobs become a blob too."""
        formulas = list(value.formulas.flat)
        if len(formulas) <= MAX_BLOB_RANK and all(sympy.sympify(x).is_integer for x in formulas):
            stored = (len(formulas),)
            return self.layer("Shape", [], {6: Formulas(formulas)}, stored=stored, dtype=value.dtype)

        def computed(term: Any) -> Value:
            if term.is_Number:
                return np.array([term], FLOAT)
            if term.is_integer:
                return self.blob(sizes([term], FLOAT))
            if term.func not in _FORMULA_OPERATORS:
                raise Unsupported(f"it computes {term.func} of a fraction of sizes")
            return reduce(lambda a, b: self.op(_FORMULA_OPERATORS[term.func], a, b), map(computed, term.args))

        return self.blob(self.op("Concat", *(computed(sympy.sympify(x)) for x in formulas), axis=0))

    def items(self, x: Value) -> Blob:
        """Moves the first axis into ncnn's own batch axis, for layers that work on one item."""
        count, item = x.shape[0], tuple(x.shape[1:])
        if count == 1:
            return replace(self.blob(x, item), shape=item)
        params = {6: Formulas([*item[::-1], -1])} | _BATCH_FIRST
        return self.layer("Reshape", [x if isinstance(x, Blob) else self.blob(x)], params, stored=item)

    def per_item(self, x: Value, build: Callable[[Blob], Blob]) -> Blob:
        return self.stacked(build(self.items(x)), x.shape[0])

    def stacked(self, y: Blob, count: Extent) -> Blob:
        """Undoes `items`."""
        if count == 1:
            return replace(y, shape=(1, *y.shape))
        stored = (count, *y.stored) if len(y.stored) < MAX_BLOB_RANK else (count, product(y.stored))
        params = {6: Formulas([*stored[::-1], -1])} | _BATCH_FIRST
        return self.layer("Reshape", [y], params, stored=stored, shape=(count, *y.shape))
