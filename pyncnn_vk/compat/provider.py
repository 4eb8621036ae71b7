"""Decides what to compute when a program asks for one blob at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..errors import Error, InputError, OutOfMemoryError
from ..layers.loading.loader import LoadedModel
from ..net import Net
from ..runtime.interface import Result
from .extracted import Extracted, Residency
from .failures import in_ncnn_terms

Blobs = dict[str, Result]  # with the batch axis
Results = dict[str, Extracted]


class Provider:
    """Remembers which blobs a Net's extractors ask for. ncnn keeps all blobs, but a plan only those."""

    def __init__(self, model: LoadedModel, net: Net) -> None:
        self.graph = model.graph
        self.net = net
        self._caches = model.caches
        self._residency = Residency()
        # Maps the fed blobs and the first extracted one to all the blobs that were extracted with it.
        self._companions: dict[tuple[tuple[str, ...], str], frozenset[str]] = {}
        self._refused_as_volumes: object = None  # the last such call, to spare its repeats the attempt

    def provide(self, name: str, first: str, fed: Blobs, results: Results) -> frozenset[str]:
        """Adds `name` to `results`, along with whatever is likely to be asked for next.

        It returns the blobs that programs have so far extracted together with `first`.
        """
        key = (tuple(fed), first)
        companions = self._companions.get(key, frozenset())
        if name not in results:
            likely = companions if name in companions else {name, *self._outputs_beside(name, fed)}
            wanted = sorted(likely - results.keys())
            with in_ncnn_terms():
                try:
                    results.update(self._continue(fed, results, wanted))
                except Error:
                    if wanted == [name]:
                        raise
                    # The fault may lie in a blob that nobody has asked for.
                    results.update(self._continue(fed, results, [name]))
                    companions = frozenset()
        self._companions[key] = companions = companions | {name}
        return companions

    def _outputs_beside(self, name: str, fed: Blobs) -> list[str]:
        """A program that extracts an output mostly wants the others too, but not after an inner blob."""
        outputs = self.graph.output_names
        if name not in outputs:
            return []
        return [blob for blob in outputs if self._caches.issuperset(self.graph.trace(fed, [blob])[1])]

    def _continue(self, fed: Blobs, results: Results, wanted: Sequence[str]) -> Results:
        """Starts from earlier results, unless there is a batch: a shared blob comes back repeated."""
        if results and all(x.shape[0] == 1 for x in fed.values()):
            known = fed | {name: x.values for name, x in results.items() if all(x.shape) and name not in fed}
            needed = self.graph.trace(known, wanted)[0]
            read = {blob for index in needed for blob in self.graph.layers[index].inputs}.union(wanted)
            fed = {name: x for name, x in known.items() if name in read}
        return self._residency.wrap(self._run_volumes_or_pictures(fed, wanted))

    def _run_volumes_or_pictures(self, fed: Blobs, wanted: Sequence[str]) -> Blobs:
        """A (1, c, h, w) array that the model refuses as a volume is taken as a picture."""
        spare = [name for name, x in fed.items() if len(shape := x.shape) == 5 and shape[1] == 1]
        if not spare:
            return self._run(fed, wanted)

        def run_as_pictures() -> Blobs:
            return self._run(fed | {name: np.asarray(fed[name])[:, 0] for name in spare}, wanted)

        call = (tuple(wanted), *[(name, x.shape) for name, x in fed.items()])
        if call == self._refused_as_volumes:
            return run_as_pictures()
        try:
            return self._run(fed, wanted)
        except InputError as refusal:
            try:
                results = run_as_pictures()
            except InputError:
                raise refusal from None
        self._refused_as_volumes = call
        return results

    def _run(self, fed: Blobs, wanted: Sequence[str]) -> Blobs:
        if self.net.device != "cpu" and (resident := self._residency.choose(wanted)):
            with suppress(OutOfMemoryError):  # results that go to the host need less of it
                return self.net.run(fed, wanted, batch=True, resident=resident)
        return self.net.run(fed, wanted, batch=True)
