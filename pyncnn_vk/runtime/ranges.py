"""Finds the compiled form that serves a shape, and learns which extents a caller changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from ..array_types import Shapes
from ..ir.symbolic import Trace

CAPACITY = 64  # of compiled forms, and of exact shapes that are remembered

_Instance = TypeVar("_Instance")
# Makes itself ready for some shapes, or gives None if they are outside its range.
Form = Callable[[Shapes], _Instance | None]


class Variation:
    """Which extents a caller changes. The first shapes have none, so they get a specialised plan."""

    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: set[tuple[int, int]] = set()

    @property
    def is_new(self) -> bool:
        return self._first is None

    def trace(self, shapes: Shapes) -> Trace:
        self._compare(shapes)
        return Trace(shapes, self._varying)

    def note(self, shapes: Shapes) -> None:
        """Call it for shapes that the model has taken. Those that it refused say nothing of later ones."""
        self._compare(shapes)
        if self._first is None:
            self._first = shapes

    def _compare(self, shapes: Shapes) -> None:
        if self._first is not None:
            for number, (first, shape) in enumerate(zip(self._first, shapes, strict=True)):
                self._varying |= {(number, a) for a, n in enumerate(shape) if first[a : a + 1] != (n,)}


class Ranges(Generic[_Instance]):
    """Safe for threads, though two may compile the same."""

    def __init__(self) -> None:
        self.forms: list[Form[_Instance]] = []  # the last used first
        self._instances: dict[Shapes, _Instance] = {}

    def find(self, shapes: Shapes) -> _Instance | None:
        instance = self._instances.get(shapes)
        if instance is not None:
            return instance
        for form in (forms := self.forms):
            if (instance := form(shapes)) is not None:
                if form is not forms[0]:
                    self.forms = [form, *(other for other in forms if other is not form)]
                return self._remembered(shapes, instance)
        return None

    def add(self, shapes: Shapes, form: Form[_Instance]) -> _Instance:
        """The form must serve these shapes, and will from now on."""
        instance = form(shapes)
        assert instance is not None
        if len(self.forms) >= CAPACITY:
            self._instances = {}  # they would keep the form that goes
        self.forms = [form, *self.forms[: CAPACITY - 1]]
        return self._remembered(shapes, instance)

    def _remembered(self, shapes: Shapes, instance: _Instance) -> _Instance:
        if len(self._instances) >= CAPACITY:
            self._instances = {}
        self._instances[shapes] = instance
        return instance
