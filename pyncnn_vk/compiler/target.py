"""What a graph is compiled for."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..capabilities import Capabilities
from ..ir import Tensor
from .fragments import Fragments
from .precision import FP32, Precision
from .tunings import Task, Tunings, task_of


@dataclass(frozen=True)
class Target:
    capabilities: Capabilities
    precision: Precision = FP32
    elempack: int = 4
    fuse: bool = True
    matrix: Fragments | None = None  # set when products run on cooperative matrices
    images: bool = False  # blobs live in images where they can
    kernels_off: Set[str] = frozenset()  # the names of the fast paths to do without
    int8_matrix: Fragments | None = None
    tunings: Tunings | None = None
    chains: bool = True  # tuning switches them off, to time kernels one by one
    preferred: str = ""  # a candidate that takes whatever it can, at any cost; for its trial
    # A compilation writes these two, so each needs a target of its own.
    wanted: set[str] = field(default_factory=set, compare=False)  # the fast paths that it asked for
    tunables: list["Tunable"] = field(default_factory=list, compare=False, repr=False)

    def may_use(self, fast_path: str) -> bool:
        """Whether a fast path is on. Asking schedules its trial, so ask only where it would then be used."""
        self.wanted.add(fast_path)
        return fast_path not in self.kernels_off

    def suited_to(self, t: Tensor) -> "Target":
        """The target for the kernel of `t`. It has no fp16 if the tensor must be precise."""
        precise = t.origin and t.origin.precise and self.precision.half_quads
        return replace(self, precision=FP32, matrix=None) if precise else self

    def task(self, t: Tensor) -> Task:
        return task_of(t, f"{self.precision} {self.elempack} {bool(self.matrix)} {self.images}")

    @property
    def read_budget(self) -> int:
        """How many tensors a kernel may read, beside its result and, in fp16, its overflow flag."""
        buffers, images = self.capabilities.storage_buffers, self.capabilities.storage_images
        return (min(buffers, images) if self.images else buffers) - (2 if self.precision.half_quads else 1)

    @property
    def binding_room(self) -> int:
        """The bytes that one binding holds, wherever they start."""
        return self.capabilities.binding_bytes - max(self.capabilities.offset_alignment, 16)

    @property
    def submission_flops(self) -> int:
        """Work that a device of this size finishes well within a display watchdog's time."""
        return max(self.capabilities.cores, 2) * self.capabilities.core_submission_flops


class Tunable(NamedTuple):
    """A primitive whose kernel can be tuned. What it is rewritten to has its number in `Origin.tunable`."""

    task: Task
    tensor: Tensor
    target: Target


class TooLargeError(Exception):
    """A tensor cannot be brought within the device's limits."""
