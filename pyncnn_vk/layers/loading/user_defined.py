"""Wraps the layer types that users define: checks their results, copies their arrays and reports errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ... import ir
from ...errors import ModelError, reporting_memory_errors
from ...ir import Array, Shape, ShapeError, Tensor
from ...model import WeightError
from ..base import HostLayer, Layer, LayerError
from ..common.blob_axes import MAX_BLOB_RANK

# By type name: a subclass of Layer, or a function from float32 arrays to one array or a tuple of them.
CustomLayers = Mapping[str, type[Layer] | Callable[..., Any]]


class FunctionLayer(HostLayer):
    """A layer defined by a plain function. The function gets no parameters, so the file may have any."""

    takes = (0, None)
    gives = (0, None)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def forward(self, *inputs: Array) -> Any:
        return self._function(*inputs)


@contextmanager
def running_users_code(place: str, shapes: Sequence[Shape] = ()) -> Iterator[None]:
    """Turns an exception into a ModelError that names the layer, except for those that the caller reports."""
    try:
        yield
    except (LayerError, ShapeError, WeightError, MemoryError):
        raise
    except Exception as error:
        given = f" on inputs of shape {', '.join(map(str, shapes))}" if shapes else ""
        raise ModelError(f"{place}: its definition raised {type(error).__name__}{given}: {error}") from error


class UsersLayer(Layer):
    """Passes calls on to a user's layer, once that has loaded, and checks what comes back."""

    def __init__(self, layer: Layer, place: str) -> None:
        self.layer = layer
        self._place = place

    @property
    def runs_on_host(self) -> bool:
        return self.layer.runs_on_host

    @property
    def cache_inputs(self) -> range:
        return self.layer.cache_inputs

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        with running_users_code(self._place, [x.shape[1:] for x in inputs]):
            results = _as_list(self.layer.lower(*inputs))
        batches = {1, *(x.shape[0] for x in inputs)}
        for result in results:
            if not isinstance(result, Tensor):
                raise LayerError(f"`lower` must return tensors, not {type(result).__name__}.")
            if not 1 < result.rank <= 1 + MAX_BLOB_RANK or result.shape[0] not in batches:
                raise LayerError(
                    f"`lower` returned shape {result.shape}. "
                    f"The batch axis must come first, and 1 to {MAX_BLOB_RANK} axes after it."
                )
        return [ir.cast(result, "float32") for result in results]

    def forward(self, *inputs: Array) -> list[Array]:
        """Copies the inputs, which the layer may write to, and the results, which it may reuse."""
        with reporting_memory_errors(self._place):
            return self._forward(inputs)

    def _forward(self, inputs: Sequence[Array]) -> list[Array]:
        with running_users_code(self._place, [x.shape for x in inputs]):
            results = _as_list(self.layer.forward(*[x.copy() for x in inputs]))
            arrays = [np.asarray(result) for result in results]
        for result, array in zip(results, arrays, strict=True):
            if array.dtype.kind not in "fiub" or array.ndim > MAX_BLOB_RANK:
                raise LayerError(
                    f"it must return arrays of real numbers with up to {MAX_BLOB_RANK} axes, "
                    f"not {type(result).__name__} with dtype {array.dtype} and shape {array.shape}."
                )
        return [np.array(np.atleast_1d(array), np.float32, order="C") for array in arrays]


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]
