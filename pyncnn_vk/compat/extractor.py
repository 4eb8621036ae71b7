"""Extractor: one set of inputs, and the blobs computed from it."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from ..errors import InputError
from ..planning.checks import check_blob_names
from .extracted import Extracted
from .mat import Mat, held_in
from .options import Allocator
from .provider import Blobs, Provider


class Extractor:
    def __init__(self, runner: Provider | None = None, names: Mapping[int, str] | None = None) -> None:
        if runner is None or names is None:
            raise TypeError("No constructor defined: call net.create_extractor().")
        self._provider = runner
        self._names = names  # of blobs, by index
        self.clear()

    def __enter__(self) -> Extractor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def clear(self) -> None:
        self._fed: Blobs = {}
        self._forget_results()

    def _forget_results(self) -> None:
        self._results: dict[str, Extracted] = {}
        self._first_asked: str | None = None
        self._companions: frozenset[str] = frozenset()  # the blobs that the provider knows to be asked for

    def input(self, blob_name: str | int, mat: Mat) -> int:
        """Feeds any blob, by name or index. `Mat()` leaves it unfed, as suits an empty cache."""
        name, items = self._name(blob_name, "inputs"), held_in(mat)
        if len(items.shape) > 1:
            self._fed[name] = items.feed() if isinstance(items, Extracted) else items
        else:
            self._fed.pop(name, None)
        self._forget_results()
        return 0

    def extract(
        self,
        blob_name: str | int | None = None,
        feat: Mat | int | None = None,
        type: int = 0,
        *,
        blob_index: int | None = None,
    ) -> Any:
        """`(0, mat)`, or 0 if `feat` is a Mat to fill. `type` has no effect: results are plain float32."""
        name = self._name(blob_index if blob_name is None else blob_name, "outputs")
        if not (feat is None or isinstance(feat, Mat | Integral)):
            raise InputError(f"A blob can be extracted into a Mat, but not into {feat.__class__.__name__}.")
        first = self._first_asked or name
        if name not in self._results or name not in self._companions:
            self._companions = self._provider.provide(name, first, self._fed, self._results)
        self._first_asked = first
        mat = (feat if isinstance(feat, Mat) else Mat())._hold(self._results[name])
        return 0 if mat is feat else (0, mat)

    def _name(self, blob: Any, role: str) -> str:
        graph = self._provider.graph
        if type(blob) is str and blob in graph.blob_names:  # a decoder comes here a hundred times a token
            return blob
        if isinstance(blob, Integral):
            if blob not in self._names:
                raise InputError(f"{graph.source} has {len(self._names)} blobs, and none with index {blob}.")
            return self._names[int(blob)]
        check_blob_names(graph, [blob], role, graph.input_names if role == "inputs" else graph.output_names)
        return str(blob)

    # Memory is planned and threads are the driver's, so these have nothing to set.

    def set_num_threads(self, num_threads: int) -> None: ...

    def set_light_mode(self, enable: bool) -> None: ...

    def set_kvcache_max_seqlen_hint(self, max_seqlen_hint: int) -> None: ...

    def set_blob_allocator(self, allocator: Allocator) -> None: ...

    set_workspace_allocator = set_kvcache_allocator = set_blob_allocator
    set_blob_vkallocator = set_workspace_vkallocator = set_staging_vkallocator = set_blob_allocator
