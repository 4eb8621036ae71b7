"""Finds the compiled form that serves a shape, and compiles another when no form's guards hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from ..ir.symbolic import Formulas, Shapes, Trace
from .plan_cache import collector_paused

CAPACITY = 64  # of compiled forms, and of exact shapes that are remembered

_Instance = TypeVar("_Instance")
_Made = TypeVar("_Made", covariant=True)


class Compiled(Protocol[_Made]):
    @property
    def dims(self) -> Sequence[Any]:
        """What it must know of a shape: ints and Dims, in tuples."""

    def instance(self, values: Any) -> _Made:
        """Ready for one shape, from the values of `dims`."""


class Variation:
    """Which extents a caller changes. The first shapes have none, so they get a specialised plan."""

    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: set[tuple[int, int]] = set()

    def trace(self, shapes: Shapes) -> Trace:
        if self._first is not None:
            for number, (first, shape) in enumerate(zip(self._first, shapes, strict=True)):
                self._varying |= {(number, a) for a, n in enumerate(shape) if first[a : a + 1] != (n,)}
        return Trace(shapes, self._varying)

    def note(self, shapes: Shapes) -> None:
        """Shapes that the model refused do not count."""
        if self._first is None:
            self._first = shapes


class Ranges(Generic[_Instance]):
    """Safe for threads, though two may compile the same."""

    def __init__(self, variation: Variation) -> None:
        self._variation = variation
        self.compiled: list[tuple[Formulas, Compiled[_Instance]]] = []  # the last used first
        self._instances: dict[Shapes, _Instance] = {}

    def find(self, shapes: Shapes) -> _Instance | None:
        instance = self._instances.get(shapes)
        if instance is not None:
            return instance
        for entry in (entries := self.compiled):
            if (values := entry[0](shapes)) is not None:
                if entry is not entries[0]:
                    self.compiled = [entry, *(other for other in entries if other is not entry)]
                return self._remembered(shapes, entry[1].instance(values))
        return None

    def add(self, shapes: Shapes, compile: Callable[[Trace], Compiled[_Instance]]) -> _Instance:
        return self._add(shapes, self._variation.trace(shapes), compile)

    def _add(
        self, shapes: Shapes, trace: Trace, compile: Callable[[Trace], Compiled[_Instance]]
    ) -> _Instance:
        with collector_paused():
            compiled = compile(trace)
            formulas = trace.close(compiled.dims)
        self._variation.note(shapes)
        if len(self.compiled) >= CAPACITY:
            self._instances = {}  # they would keep the form that goes
        self.compiled = [(formulas, compiled), *self.compiled[: CAPACITY - 1]]
        return self._remembered(shapes, compiled.instance(formulas(shapes)))

    def specialise(self, shapes: Shapes, compile: Callable[[Trace], Compiled[_Instance]]) -> _Instance:
        """Compiles a form for these shapes alone."""
        return self._add(shapes, Trace(shapes, ()), compile)

    def _remembered(self, shapes: Shapes, instance: _Instance) -> _Instance:
        if len(self._instances) >= CAPACITY:
            self._instances = {}
        self._instances[shapes] = instance
        return instance
