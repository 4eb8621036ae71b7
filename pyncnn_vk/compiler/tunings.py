"""Kernels and tiles that were timed on the device. They take the place of the cost models' choices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..ir import Tensor
from ..ir.symbolic import computed, fixed, is_symbolic
from ..plan.plain_data import host_function

Numbers = tuple[int, ...]


class Choice(NamedTuple):
    kernel: str  # the candidate's name
    tile: Numbers


UNTUNED = Choice("", ())  # tuning found nothing faster than the cost models' choice


class Task(NamedTuple):
    """The key of a tuned choice: primitives with equal tasks are served by the same kernel and tile."""

    kind: str
    numbers: Numbers


Tunings = Mapping[Task, Choice]


def task_of(t: Tensor, conditions: str) -> Task:
    operands = [f"{'stored' if x.is_constant else x.dtype}{x.rank}" for x in t.inputs]
    kind = " ".join([type(t.op).__name__, *operands, conditions])
    return Task(kind, tuple(_integers((t.op, *(x.shape for x in t.inputs)))))


def _integers(value: Any) -> list[int]:
    if hasattr(value, "__dataclass_fields__"):
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        return [number for item in value for number in _integers(item)]
    return [value] if type(value) is int or is_symbolic(value) else []


def tuned_choice(task: Task, tunings: Tunings) -> Choice | None:
    """The choice that tuning made for `task`, if any.

    If the task has symbolic extents, the plan gets a guard, so that a shape has the same choice in every
    plan.
    """
    varying = [n for n, number in enumerate(task.numbers) if is_symbolic(number)]
    if not varying:
        return tunings.get(task)
    reachable = {
        tuple(known.numbers[n] for n in varying): choice
        for known, choice in tunings.items()
        if known.kind == task.kind
        and choice != UNTUNED
        and all(
            is_symbolic(own) or own == other for own, other in zip(task.numbers, known.numbers, strict=True)
        )
    }
    if not reachable:
        return None
    place = fixed(computed(_place, tuple(reachable), *(task.numbers[n] for n in varying)))
    return [*reachable.values(), None][place]


@host_function
def _place(known: tuple[Numbers, ...], *numbers: int) -> int:
    return known.index(numbers) if numbers in known else len(known)
