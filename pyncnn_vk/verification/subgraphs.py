"""Parts of a lowered graph with their input values, which either back end can run."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir.tensor import Array, Origin, Tensor
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from ..runtime.interface import Runner
from ..runtime.numpy_backend import NumpyBackend

_ON_NUMPY = NumpyBackend().prepare


@dataclass(frozen=True)
class Subgraph:
    feeds: Mapping[Tensor, Array]  # by placeholder
    outputs: Sequence[Tensor]

    @classmethod
    def lowered(cls, model: LoadedModel, arrays: Mapping[str, Array], wanted: Sequence[str]) -> Subgraph:
        """The subgraph that computes the blobs `wanted` from `arrays`, which have the batch axis."""
        inputs, outputs = lower(model, {name: x.shape for name, x in arrays.items()}, wanted)
        return cls(dict(zip(inputs, arrays.values(), strict=True)), outputs)

    @classmethod
    def detached(cls, outputs: Sequence[Tensor], known: Mapping[Tensor, Array], label: str) -> Subgraph:
        """The subgraph that computes `outputs` from the nearest tensors whose values are `known`."""
        feeds, stand_ins = {}, {}
        for number, source in enumerate(sources_of(outputs, known)):
            name = f"{label}.{number}"
            placeholder = ir.placeholder(name, source.shape)
            feeds[placeholder], stand_ins[source] = known[source], ir.cast(placeholder, source.dtype)
            ir.stamp([stand_ins[source]], Origin(-1, name))
        return cls(feeds, as_floats(_rebuilt(outputs, stand_ins, lambda tensor: tensor)))

    @classmethod
    def side_by_side(cls, parts: Sequence[Subgraph]) -> Subgraph:
        feeds = {tensor: array for part in parts for tensor, array in part.feeds.items()}
        return cls(feeds, [tensor for part in parts for tensor in part.outputs])

    def wrapped(self, wrap: Callable[[Tensor], Tensor]) -> Subgraph:
        """A copy in which every tensor is replaced by `wrap(tensor)`."""
        return Subgraph(self.feeds, _rebuilt(self.outputs, {x: wrap(x) for x in self.feeds}, wrap))

    def run(self, prepare: Callable[[Sequence[Tensor], Sequence[Tensor]], Runner] = _ON_NUMPY) -> list[Array]:
        return list(map(np.asarray, prepare(list(self.feeds), self.outputs).run(list(self.feeds.values()))))

    def elements(self) -> int:
        """The total size of its inputs, its weights and all the tensors that it computes."""
        return sum(tensor.size for tensor in ir.topological(self.outputs))


def sources_of(outputs: Sequence[Tensor], known: Container[Tensor]) -> list[Tensor]:
    """The nearest `known` tensors that `outputs` depend on."""
    between = ir.topological(outputs, lambda tensor: tensor not in known and not tensor.is_constant)
    return list(dict.fromkeys(x for tensor in between for x in tensor.inputs if x in known))


def as_floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Casts to float32, the type in which plans return their results."""
    results = [ir.cast(tensor, "float32") for tensor in tensors]
    for result, tensor in zip(results, tensors, strict=True):
        ir.stamp([result], tensor.origin)
    return results


def _rebuilt(
    outputs: Sequence[Tensor], stand_ins: Mapping[Tensor, Tensor], wrap: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    new = dict(stand_ins)
    for old in ir.topological(outputs, lambda tensor: tensor not in stand_ins):
        copy = Tensor(old.op, tuple([new[x] for x in old.inputs]), old.shape, old.dtype, old.is_constant)
        copy.origin = old.origin
        new[old] = wrap(copy)
    return [new[output] for output in outputs]
