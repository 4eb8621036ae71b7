"""The base classes of layer definitions, and the registry of layer types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..ir.tensor import Array, Tensor

if TYPE_CHECKING:
    from ..model import WeightReader


@dataclass(frozen=True)
class Param:
    key: int
    default: Any
    same_as: str | None = None


def param(key: int, default: Any = None, *, same_as: str | None = None) -> Any:
    """Declares a parameter as a class attribute: `kernel_h: int = param(11, same_as="kernel_w")`.

    The annotation gives its type: int, float, bool, str, tuple[int, ...] or tuple[float, ...].
    """
    return Param(key, default, same_as)


class LayerError(ValueError):
    """A layer's parameters make no sense. The loader adds the file, the line and the layer's name."""


class Layer:
    """One layer of a model: its parameters, the weights it reads and its lowering to primitives."""

    # The fewest and the most input blobs (None: no limit), and likewise for outputs.
    takes: ClassVar[tuple[int, int | None]] = (1, 1)
    gives: ClassVar[tuple[int, int | None]] = (1, 1)
    # Whether the layer's inputs and results must never be rounded to fp16, as when they are coordinates. A
    # model can ask for the same with a featmask (key 31).
    needs_fp32: bool = False

    # The loader sets these together with the parameters, before it calls `load`.
    input_count: int
    output_count: int
    notices: list[str]  # warnings for the user, to which `load` may add

    @property
    def runs_on_host(self) -> bool:
        """Whether `forward` computes the layer in NumPy. Otherwise `lower` builds it from primitives."""
        return False

    @property
    def inputs_read(self) -> int | None:
        """How many inputs ncnn reads of a built-in layer; it ignores any more that the file lists.

        None means that the number of inputs matters to the layer, so none is ignored.
        """
        fewest, most = self.takes
        return most if fewest == most else None

    @property
    def cache_inputs(self) -> range:
        """The positions of the inputs that may stay unfed. They are then empty, of shape (1, 0)."""
        return range(0)

    def load(self, weights: WeightReader) -> None:
        """Checks the parameters and reads the weights, in file order."""

    def lower(self, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
        """Builds the outputs for inputs of shape (batch, *blob shape), or raises a ShapeError.

        It may run again for a new input shape. A weight's copy on the device is recognised by the memory of
        the array given to `constant`, so make big arrays in `load`, not here.
        """
        raise LayerError("its class must define `lower`, or derive from HostLayer and define `forward`.")

    def forward(self, *inputs: Array) -> Array | Sequence[Array]:
        """Computes one batch item, from float32 arrays without a batch axis.

        A built-in layer must not write its inputs; a user's gets copies.
        """
        raise LayerError("its class runs on the host, so it must define `forward`.")


class HostLayer(Layer):
    """A layer that always runs in NumPy, as when its output's shape depends on values."""

    @property
    def runs_on_host(self) -> bool:
        return True


class SplitLayer(HostLayer):
    """A host layer whose first part has results of a known shape, and so can end the plan before it."""

    def lower_front(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Builds the first part, as `lower` would."""
        raise NotImplementedError

    def finish(self, *fronts: Array) -> Array | Sequence[Array]:
        """Computes one batch item's outputs from the first part's results."""
        raise NotImplementedError


REGISTRY: dict[str, type[Layer]] = {}

_Definition = TypeVar("_Definition", bound=type[Layer])


def register(type_name: str | None = None) -> Callable[[_Definition], _Definition]:
    """Registers a class as the definition of a layer type: `type_name`, or else the class's own name."""

    def add(definition: _Definition) -> _Definition:
        REGISTRY[type_name or definition.__name__] = definition
        return definition

    return add
