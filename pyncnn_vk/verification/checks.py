"""The two checks.

Each layer runs alone, on the reference's inputs, so that no error carries over from the layers before it.
That leaves out fusion, packing and the sharing of memory, so the plan that a Net runs is checked as well.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..backends.vulkan import VulkanBackend
from ..backends.vulkan_runner import VulkanRunner
from ..errors import DeviceError, warn
from ..ir import Array, Tensor
from ..net import Net, planner_of
from ..planning.partitions import partition_graph, run_host_layer
from ..planning.planner import Planner
from ..planning.request import Request, lower_with_advice
from ..runtime.arrays import to_array
from ..runtime.interface import Delivery
from .rounding import Verdict, judge
from .subgraphs import Subgraph, as_floats, sources_of

_ELEMENTS_IN_A_PLAN = 1 << 25  # layers are checked side by side up to this size, which bounds the memory


@dataclass(frozen=True)
class Finding:
    layer: int  # its index
    blob: str
    verdict: Verdict
    fused: bool


def verify(net: Net, inputs: Mapping[str, Array], wanted: Sequence[str]) -> Iterator[Finding]:
    """A finding for each blob that the device computes, up to the first that disagrees."""
    planner = planner_of(net)
    backend, model = planner.backend, planner.model
    if not isinstance(backend, VulkanBackend):
        raise DeviceError("There is no Vulkan device in use to compare with NumPy.")
    blobs = {name: to_array(name, array)[None] for name, array in inputs.items()}
    planner.check_is_open()
    request = Request(model, list(blobs), wanted, False, {})
    check_shapes = request.check if request.has_host_layers else request.build
    check_shapes(tuple([x.shape[1:] for x in blobs.values()]))
    for partition in partition_graph(model, set(blobs), wanted):
        check = _PartitionCheck(
            planner, backend, {name: blobs[name] for name in partition.inputs}, list(partition.outputs)
        )
        for finding in check.findings():
            yield finding
            if finding.verdict.differs:
                return
        blobs |= check.results()
        # Host layers are NumPy on either side, and a last bit can reorder their rows: only one side runs.
        for index in partition.hosts:
            run_host_layer(model, index, blobs)


def fp32_layers(net: Net, inputs: Mapping[str, Array], wanted: Sequence[str]) -> list[int] | None:
    """The layers that "auto" keeps in fp32 because fp16 loses too much in them. None if it keeps all."""
    backend = planner_of(net).backend
    if not isinstance(backend, VulkanBackend) or backend.precision_choice(None) is None:
        return []
    net.run(inputs, wanted)
    rungs = backend.rungs()
    if not all(rung.precision.half_quads for rung in rungs):
        return None
    return sorted({index for rung in rungs for index in rung.fp32_layers})


class _PartitionCheck:
    """Checks the layers between host layers. A blob goes by its tensor, which a Split's outputs share."""

    def __init__(
        self, planner: Planner, backend: VulkanBackend, fed: Mapping[str, Array], wanted: list[str]
    ) -> None:
        self._backend, self._graph = backend, planner.model.graph
        layers = self._graph.trace(fed, wanted)[0]
        names = list(dict.fromkeys([*(b for i in layers for b in self._graph.layers[i].outputs), *wanted]))
        placeholders, tensors = lower_with_advice(
            planner.model, {name: x.shape for name, x in fed.items()}, names
        )
        by_name = dict(zip(names, map(_as_stored, tensors), strict=True))
        self._feeds = dict(zip(placeholders, fed.values(), strict=True))
        self._wanted = {name: by_name[name] for name in wanted}

        self._names: dict[Tensor, str] = {}
        self._steps: list[tuple[int, list[Tensor]]] = []  # each layer that computes something, and what
        self._sources: list[list[Tensor]] = []  # for each step, the blobs that it reads
        known = set(placeholders)
        for index in layers:
            outputs = {by_name[name]: name for name in self._graph.layers[index].outputs}
            if new := [t for t in outputs if t not in known and not t.is_constant]:
                self._names |= {t: outputs[t] for t in new}
                self._steps.append((index, new))
                self._sources.append(sources_of(new, known))
                known.update(new)
        self._values = dict(self._feeds)  # the reference's blobs that are still needed

    def findings(self) -> Iterator[Finding]:
        def unspecialised(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> VulkanRunner:
            """Layers that differ only in size then share a pipeline, which about halves their number."""
            return VulkanRunner(self._backend, lambda _: (inputs, outputs), Delivery(), specialise=False)

        for batch in self._batches():
            actual = iter(Subgraph.side_by_side([part for _, part, _ in batch]).run(unspecialised))
            for step, part, expected in batch:
                index, outputs = self._steps[step]
                verdicts = judge(part, [next(actual) for _ in outputs], expected, self._backend.precision)
                for tensor, verdict in zip(outputs, verdicts, strict=True):
                    yield Finding(index, self._names[tensor], verdict, fused=False)
        yield from self._fused_findings()

    def results(self) -> dict[str, Array]:
        """The reference's, once `findings` has ended."""
        return {
            name: self._values[t] if t in self._values else Subgraph(self._feeds, as_floats([t])).run()[0]
            for name, t in self._wanted.items()
        }

    def _batches(self) -> Iterator[list[tuple[int, Subgraph, list[Array]]]]:
        """Runs the reference, and gives each step as a graph of its own with the results to expect."""
        readers = Counter([*(x for sources in self._sources for x in sources), *self._wanted.values()])
        batch: list[tuple[int, Subgraph, list[Array]]] = []
        elements, has_nan = 0, False
        for step, (index, outputs) in enumerate(self._steps):
            part = Subgraph.detached(outputs, self._values, str(step))
            if batch and elements + part.elements() > _ELEMENTS_IN_A_PLAN:
                yield batch
                batch, elements = [], 0
            expected = part.run()
            batch.append((step, part, expected))
            elements += part.elements()
            if not has_nan and (has_nan := any(np.isnan(x).any() for x in expected)):
                notice = f"{self._graph.locate(index)} gives NaN on NumPy too. Such values are not compared."
                warn(notice)
            self._values |= zip(outputs, expected, strict=True)
            readers.subtract(self._sources[step])
            for tensor in (*self._sources[step], *outputs):
                if not readers[tensor]:
                    del self._values[tensor]
        if batch:
            yield batch

    def _fused_findings(self) -> list[Finding]:
        outputs = [t for t in self._wanted.values() if t in self._names]
        if not outputs:
            return []
        findings = self._run_fused(outputs, [self._values[t] for t in outputs])
        if not any(finding.verdict.differs for finding in findings):
            return findings

        # Asking for a blob changes the fusion around it, so the plan is cut short instead: the shortest
        # start of the model that disagrees ends in the layer at fault. It shares most pipelines.
        faults = {len(self._steps) - 1: [finding for finding in findings if finding.verdict.differs]}

        def disagrees(last: int) -> bool:
            faults[last] = [f for f in self._run_fused(self._alive_after(last)) if f.verdict.differs]
            return bool(faults[last])

        last = bisect_left(range(len(self._steps) - 1), True, key=disagrees)
        return faults[last][:1]

    def _alive_after(self, last: int) -> list[Tensor]:
        needed = {*self._wanted.values(), *(x for sources in self._sources[last + 1 :] for x in sources)}
        earlier = [t for _, outputs in self._steps[:last] for t in outputs if t in needed]
        return [*earlier, *self._steps[last][1]]

    def _run_fused(self, outputs: list[Tensor], expected: list[Array] | None = None) -> list[Finding]:
        whole = Subgraph(self._feeds, as_floats(outputs))
        actual = whole.run(self._backend.prepare)
        verdicts = judge(whole, actual, expected or whole.run(), self._backend.precision)
        findings = [
            Finding(self._graph.producers[self._names[tensor]], self._names[tensor], verdict, fused=True)
            for tensor, verdict in zip(outputs, verdicts, strict=True)
        ]
        return sorted(findings, key=lambda finding: finding.layer)


def _as_stored(result: Tensor) -> Tensor:
    """An int8 blob comes out as floats, but later layers read the int8 tensor."""
    is_widened = isinstance(result.op, ir.Cast) and result.inputs[0].dtype == "int8"
    return result.inputs[0] if is_widened else result
