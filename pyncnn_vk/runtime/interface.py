"""What a Net asks of a back end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from ..errors import InputError
from ..ir.tensor import Array, Tensor

Precision = Literal["auto", "fp32", "fp16", "fp16-packed", "fp16-arithmetic"]
StorageMode = Literal["buffer", "image"]


@dataclass(frozen=True)
class Options:
    precision: Precision = "auto"
    max_elempack: int | None = None  # None: the widest that pays
    storage: StorageMode = "buffer"
    fuse: bool = True

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, get_args(Precision))
        check_choice("max_elempack", self.max_elempack, (None, 16, 8, 4, 1))
        check_choice("storage", self.storage, get_args(StorageMode))
        check_choice("fuse", self.fuse, (True, False))


def check_choice(keyword: str, value: object, choices: Sequence[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{keyword} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


class Plan(Protocol):
    """A graph made ready for one set of input shapes. It does its own locking; dropping it frees it."""

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Returns fresh arrays of the output tensors' shapes, which are the caller's for ever.

        `arrays` follow the order of the inputs, with any strides and any real dtype. Each has its
        placeholder's shape, from which a batch extent of 1 may be left out.
        """


class Backend(Protocol):
    def prepare(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Plan:
        """`inputs` come from `ir.placeholder`; some may be unused, or constant because they are empty."""

    def close(self) -> None: ...
