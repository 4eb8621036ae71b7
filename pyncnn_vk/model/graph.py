"""The layer graph as the file states it, before any layer's meaning is known."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import limits
from ..errors import ModelError

MAGIC = 7767517
KEY_COUNT = 32
ARRAY_KEY_BASE = -23300  # an array with key k that starts with its length is written under ARRAY_KEY_BASE - k

Value = int | float | str | list[Any]


def check_layer_count(declared: int, source: str) -> None:
    if declared > limits.LAYERS:
        raise ModelError(
            f"{source}: the header declares {declared} layers, and the limit is {limits.LAYERS}."
        )


@dataclass
class LayerSpec:
    """One layer as the file states it. `line` is its line in a .param, or 0 if it comes from none."""

    type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    params: dict[int, Value] = field(default_factory=dict)
    line: int = 0


class Graph:
    """Layers, producers first, and how their blobs connect them."""

    def __init__(self, source: str, layers: Sequence[LayerSpec], notices: Iterable[str] = ()) -> None:
        self.source = source  # the file's name, for messages
        self.contents = b""  # the file's bytes
        self.layers = layers
        self.notices = list(notices)  # oddities of the file that do not stop it from loading
        self.producers: dict[str, int] = {}  # blob -> index of its layer
        self.input_names: list[str] = []

        consumed: set[str] = set()
        for index, layer in enumerate(layers):
            for blob in layer.inputs:
                if blob not in self.producers and blob not in consumed:
                    self.input_names.append(blob)
                consumed.add(blob)
            for blob in layer.outputs:
                self._check_is_new(blob, index, consumed)
                self.producers[blob] = index
            if layer.type == "Input":
                self.input_names += layer.outputs

        self.blob_names = frozenset(consumed.union(self.producers))
        self._inputs = frozenset(self.input_names)
        loose_ends = [blob for blob in self.producers if blob not in consumed]
        self.output_names = [blob for blob in loose_ends if blob not in self._inputs] or loose_ends

    def _check_is_new(self, blob: str, index: int, consumed: Collection[str]) -> None:
        if blob in self.producers:
            first = self.layers[self.producers[blob]]
            raise ModelError(
                f"{self.locate(index)}: blob {blob!r} is already produced by layer {first.name!r}. "
                "Give each output a name of its own."
            )
        if blob in consumed:
            raise ModelError(
                f"{self.locate(index)}: blob {blob!r} is read before this layer produces it. "
                "Put producers first, and give each output a name of its own."
            )

    def position(self, index: int) -> str:
        line = self.layers[index].line
        return f"line {line}" if line else f"layer {index}"

    def locate(self, index: int) -> str:
        """The start of a message about one layer: its file, line, type and name."""
        layer = self.layers[index]
        type_name = layer.type if layer.type.isprintable() else repr(layer.type)
        return f"{self.source}, {self.position(index)}, {type_name} {layer.name!r}"

    def trace(self, fed: Collection[str], wanted: Iterable[str]) -> tuple[list[int], list[str]]:
        """The layers that compute `wanted` from `fed`, in order, and the inputs needed but not fed."""
        needed: set[int] = set()
        missing: set[str] = set()
        pending = list(wanted)
        while pending:
            blob = pending.pop()
            if blob in fed:
                continue
            if blob in self._inputs:
                missing.add(blob)
            elif (index := self.producers[blob]) not in needed:
                needed.add(index)
                pending += self.layers[index].inputs
        return sorted(needed), [blob for blob in self.input_names if blob in missing]
