"""Collects layers and their weights, and writes those that the outputs need as a .param and a .bin."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ir import Array
from ...layers.common.blob_axes import axis_names
from ...model import Graph, LayerSpec, format_param, format_tagged
from .extents import Extent, Extents, Shape
from .values import Blob, Unsupported

_FEATMASK_KEY, _NO_FP16 = 31, 0b11
_MOST_INPUTS, _MOST_BYTES = 10, 255  # the limits of an ncnn expression
_FP16 = np.finfo(np.float16)


@dataclass(frozen=True)
class Formulas:
    """A parameter that is written as an expression. Blobs that lend it their extents join the inputs."""

    extents: Sequence[Extent]


@dataclass(frozen=True)
class Tagged:
    """Weights that may be stored in 16 bits. A bare array is stored as float32."""

    array: Array
    is_exact: bool = False  # the format needs a tag, but the values stay in float32

    def formatted(self, fp16: bool) -> bytes:
        peak = max(self.array.max(initial=0), -self.array.min(initial=0))
        fits = self.array.dtype.kind == "f" and float(_FP16.tiny) * 16 <= peak <= float(_FP16.max)
        return format_tagged(
            self.array.astype(np.float16 if fp16 and fits and not self.is_exact else np.float32, copy=False)
        )


class Writer:
    def __init__(self, extents: Extents) -> None:
        self._extents = extents
        self._layers: list[LayerSpec] = []
        self._weights: list[Sequence[Tagged | Array]] = []
        self._lenders: list[tuple[str, Shape]] = []
        self._whole: set[str] = set()  # the blobs of integers

    def add(
        self,
        layer_type: str,
        inputs: Sequence[Blob],
        params: dict[int, Any],
        outputs: Sequence[tuple[Shape, np.dtype[Any]]],
        weights: Sequence[Tagged | Array] = (),
        label: str = "",
    ) -> list[Blob]:
        """Appends a layer whose outputs have these shapes and types. Errors quote its label in its name."""
        read = [(x.name, x.stored) for x in inputs]
        params = {
            key: self._expression(x, read) if isinstance(x, Formulas) else x for key, x in params.items()
        }
        number = len(self._layers)
        blobs = [Blob(f"{number}" + f"_{n}" * (n > 0), x, x, dtype) for n, (x, dtype) in enumerate(outputs)]
        if whole := [blob.name for blob in blobs if blob.dtype.kind in "iu"]:
            self._whole.update(whole)
            params[_FEATMASK_KEY] = _NO_FP16  # fp16 holds whole numbers only up to 2048
        names = [name for name, _ in read], [blob.name for blob in blobs]
        self._layers.append(LayerSpec(layer_type, f"{label or layer_type.lower()}_{number}", *names, params))
        self._weights.append(weights)
        self._lenders += [
            (blob.name, blob.stored) for blob in blobs if any(type(n) is not int for n in blob.stored)
        ]
        return blobs

    def _expression(self, formulas: Formulas, read: list[tuple[str, Shape]]) -> str:
        """Spells formulas as an ncnn expression, and adds the blobs that they name to `read`."""

        def axis_with(extent: Extent) -> str | None:
            for blob in (*read, *self._lenders):
                shape = [self._extents.resolved(n) for n in blob[1]]
                if extent in shape:
                    if blob not in read:
                        read.append(blob)
                    return f"{read.index(blob)}{axis_names(len(shape))[shape.index(extent)]}"
            return None

        text = ",".join(self._extents.spelled(extent, axis_with) for extent in formulas.extents)
        if len(read) > _MOST_INPUTS or len(text) > _MOST_BYTES:
            raise Unsupported("its sizes follow from the inputs' by a formula that is too long for a .param")
        return text

    def files(self, inputs: Sequence[Blob], outputs: Sequence[Blob], fp16: bool) -> tuple[bytes, bytes]:
        """The contents of the .param and the .bin. The blobs at the ends are named in0, out0 and so on."""
        needed = Graph("", self._layers).trace((), [blob.name for blob in outputs])[0]
        names = {blob.name: f"in{n}" for n, blob in enumerate(inputs)}
        specs = [spec for spec in self._layers if spec.type == "Input"] + [self._layers[n] for n in needed]
        weights = b"".join(
            x.formatted(fp16) if isinstance(x, Tagged) else x.astype("<f4").tobytes()
            for n in needed
            for x in self._weights[n]
        )
        readers = Counter([blob for spec in specs for blob in spec.inputs] + [blob.name for blob in outputs])
        for n, blob in enumerate(outputs):
            if readers[blob.name] == 1 and blob.name not in names:
                names[blob.name] = f"out{n}"
            else:  # it is also read elsewhere, and an output must be a loose end
                specs.append(LayerSpec("Noop", f"output_{n}", [blob.name], [f"out{n}"]))
        return format_param(list(self._with_splits(specs, names))).encode(), weights

    def _with_splits(self, specs: Sequence[LayerSpec], names: dict[str, str]) -> Iterable[LayerSpec]:
        """Inserts Split layers, since ncnn lets only one layer read a blob."""
        readers = Counter(blob for spec in specs for blob in spec.inputs)
        copies = {
            blob: [f"{blob}_copy{n}" for n in range(count)] for blob, count in readers.items() if count > 1
        }
        for spec in specs:
            inputs = [
                copies[blob].pop(0) if blob in copies else names.get(blob, blob) for blob in spec.inputs
            ]
            yield replace(spec, inputs=inputs, outputs=[names.get(blob, blob) for blob in spec.outputs])
            for blob in filter(copies.__contains__, spec.outputs):
                params: dict[int, Any] = {_FEATMASK_KEY: _NO_FP16} if blob in self._whole else {}
                yield LayerSpec("Split", f"split_{blob}", [names.get(blob, blob)], list(copies[blob]), params)
