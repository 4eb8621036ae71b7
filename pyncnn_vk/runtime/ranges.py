"""Finds the plan that serves a shape, and learns which extents a caller changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from ..array_types import Shapes

CAPACITY = 64  # the most plans that are kept, and the most exact shapes that are remembered

_Instance = TypeVar("_Instance")
# Readies a plan for some shapes, or gives None if they are outside its range.
Instantiate = Callable[[Shapes], _Instance | None]
Positions = frozenset[tuple[int, int]]  # each is the number of an argument, and one of its axes


class Variation:
    """Which extents a caller changes. The first shapes have none, so they get a specialised plan."""

    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: Positions = frozenset()

    @property
    def is_new(self) -> bool:
        return self._first is None

    def varying(self, shapes: Shapes) -> Positions:
        """The extents that have differed from the first shapes', in these shapes or in earlier ones."""
        if self._first is not None:
            for number, (first, shape) in enumerate(zip(self._first, shapes, strict=True)):
                self._varying |= {(number, a) for a, n in enumerate(shape) if first[a : a + 1] != (n,)}
        return self._varying

    def note(self, shapes: Shapes) -> None:
        """Call it for shapes that the model has taken. Those that it refused say nothing of later ones."""
        self.varying(shapes)
        if self._first is None:
            self._first = shapes


class Ranges(Generic[_Instance]):
    """The plans of one kind of call. It is safe for threads, though two may compile the same plan."""

    def __init__(self) -> None:
        self.plans: list[Instantiate[_Instance]] = []  # the last used first
        self._instances: dict[Shapes, _Instance] = {}

    def find(self, shapes: Shapes) -> _Instance | None:
        instance = self._instances.get(shapes)
        if instance is not None:
            return instance
        for plan in (plans := self.plans):
            if (instance := plan(shapes)) is not None:
                if plan is not plans[0]:
                    self.plans = [plan, *(other for other in plans if other is not plan)]
                return self._remembered(shapes, instance)
        return None

    def add(self, shapes: Shapes, plan: Instantiate[_Instance]) -> _Instance:
        """The plan must serve these shapes, and is taken for them from now on."""
        instance = plan(shapes)
        assert instance is not None
        if len(self.plans) >= CAPACITY:
            self._instances = {}  # they would keep the evicted plan alive
        self.plans = [plan, *self.plans[: CAPACITY - 1]]
        return self._remembered(shapes, instance)

    def _remembered(self, shapes: Shapes, instance: _Instance) -> _Instance:
        if len(self._instances) >= CAPACITY:
            self._instances = {}
        self._instances[shapes] = instance
        return instance
