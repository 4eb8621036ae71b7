"""What a conversion gives, and how its blobs line up with the original's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..ir import Array
from ..layers.common.blob_axes import MAX_BLOB_RANK
from ..layers.loading.int8_blobs import MOVING
from ..model import TYPE_NAMES, Graph
from ..net import Net


@dataclass(frozen=True)
class Converted:
    param: bytes
    weights: bytes
    batch_axes: dict[str, int] = field(default_factory=dict)  # by blob, for the tensors that have one

    def as_batch(self, blob: str, array: Array) -> Array:
        """One of the original's inputs or outputs, as a batch of the blob that stands for it."""
        axis = self.batch_axes.get(blob)
        batch = array[None] if axis is None else np.moveaxis(array, axis, 0)
        if batch.ndim > 1 + MAX_BLOB_RANK:
            return batch.reshape(len(batch), -1, *batch.shape[1 - MAX_BLOB_RANK :])
        return batch if batch.ndim > 1 else batch[:, None]

    def run(self, net: Net, sample: Sequence[Array], output_count: int) -> list[Array]:
        """The outputs as batches, for inputs as the original takes them."""
        fed = {
            f"in{n}": self.as_batch(f"in{n}", x) for n, x in enumerate(sample) if f"in{n}" in net.input_names
        }
        return list(net.run(fed, [f"out{n}" for n in range(output_count)], batch=True).values())


def beyond_ncnn(graph: Graph) -> str | None:
    """Why ncnn itself cannot run the graph, if it cannot."""
    if added := sorted({spec.type for spec in graph.layers}.difference(TYPE_NAMES)):
        return f"ncnn lacks the layer types {', '.join(added)}"
    # ncnn's Embed reads a blob's bits as integers, and its other layers read them as floats.
    sources = {blob: blob for blob in graph.input_names}
    as_ids, as_floats = set[str | None](), set[str]()
    for spec in graph.layers:
        if spec.type in MOVING and spec.inputs[0] in sources:
            sources.update(dict.fromkeys(spec.outputs, sources[spec.inputs[0]]))
        elif spec.type == "Embed":
            as_ids.add(sources.get(spec.inputs[0]))
        elif spec.type not in MOVING:
            as_floats.update(sources[blob] for blob in spec.inputs if blob in sources)
    if both := sorted(as_floats & as_ids):
        return f"{both[0]} is read both as ids and as numbers"
    return None
