"""`Picture`: blobs that come and go as bytes. Each adds a layer to the model, so it fuses like any other."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import ir
from ..errors import InputError
from ..ir import Method, Shape, ShapeError, Tensor
from ..ir.symbolic import computed_many
from ..layers import Layer
from ..layers.loading.loader import LoadedModel
from ..model import Graph, LayerSpec
from ..plan.plain_data import host_function
from .resize import Resizer, Sampling, Size, as_size, to_bytes

Numbers = float | Sequence[float]  # one for all channels, or one for each
CHANNELS = (1, 3, 4)


@dataclass(frozen=True, kw_only=True)
class Picture:
    """Says that a blob is given or wanted as uint8 (h, w, c), and how the model's values relate to that.

    The model's value is (pixel - mean) * norm, with the numbers in the model's channel order; with neither,
    it is 0..1. `swap_rb` exchanges the first and third channels. `size`, as (width, height), is what an
    input is resized to for the model, or an output for the caller. With `letterbox`, the proportions stay,
    and pixels of the value `fill` surround the picture.
    """

    mean: Numbers | None = None
    norm: Numbers | None = None
    swap_rb: bool = False
    size: Size | None = None
    letterbox: bool = False
    fill: float = 114
    method: Method = "bilinear"
    sampling: Sampling = "centre"
    align_corners: bool = False
    antialias: bool = False  # a pickle of release 0.1.0 lacks it, and so finds this default

    def __post_init__(self) -> None:
        norm = (1 / 255 if self.mean is None else 1) if self.norm is None else self.norm
        # The numbers become tuples, which can be hashed and so be part of a plan's key.
        object.__setattr__(self, "norm", _as_numbers("norm", norm))
        object.__setattr__(self, "mean", _as_numbers("mean", 0 if self.mean is None else self.mean))
        object.__setattr__(self, "fill", _as_numbers("fill", self.fill, (1,))[0])
        object.__setattr__(self, "size", None if self.size is None else as_size(self.size))
        self._resizer()  # checks its settings
        if not np.all(self.norm):
            raise InputError("norm cannot be 0.")
        if self.letterbox and self.size is None:
            raise InputError("letterbox needs a size.")

    def _resizer(self) -> Resizer:
        return Resizer(self.method, self.sampling, self.align_corners, self.antialias)

    def _layer(self, is_fed: bool) -> PictureLayer:
        """The layer that converts the blob. `upscaling` overrides this with layers that do more."""
        return _FromBytes(self) if is_fed else _ToBytes(self)

    def _settings_but_size(self) -> tuple[object, ...]:
        """One runner serves all pictures that agree in these."""
        return type(self), *{**vars(self), "size": self.size is None}.values()

    def _with_size(self, size: Shape | None) -> Picture:
        """Returns a copy with another size, which may hold Dims and so is not checked."""
        twin = copy.copy(self)
        object.__setattr__(twin, "size", size)
        return twin

    def placement(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Where a picture of that size lies after resizing: left, top, width, height. It maps boxes back."""
        full_width, full_height = self.size or (width, height)
        if not self.letterbox:
            return 0, 0, full_width, full_height
        width, height = computed_many(2, _fitted, width, height, full_width, full_height)
        return (full_width - width) // 2, (full_height - height) // 2, width, height


@host_function
def _fitted(width: int, height: int, full_width: int, full_height: int) -> Size:
    scale = min(full_width / width, full_height / height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def channels_scaled(picture: Picture) -> int | None:
    """The channel count, if `mean` or `norm` implies one."""
    count = max(np.size(np.asarray(numbers)) for numbers in (picture.mean, picture.norm))
    return count if count > 1 else None


def _as_numbers(name: str, value: object, counts: Sequence[int] = CHANNELS) -> tuple[float, ...]:
    try:
        numbers = np.asarray(value, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise InputError(f"{name} must be {' or '.join(map(str, counts))} finite numbers, not {value!r}.")
    return tuple(numbers.tolist())


class PictureLayer(Layer):
    """Converts between a picture and a blob. The helper methods take (n, c, h, w)."""

    is_bytes = True  # the caller gives or gets uint8
    is_yuv = False  # those bytes are a frame of YUV 4:2:0
    also_reads: tuple[str, ...] = ()  # blobs that a wanted picture is made of, beside its own
    needs_fp32 = False  # if so, every layer of the model runs in fp32

    def __init__(self, picture: Picture) -> None:
        self.picture = picture

    def resized(self, x: Tensor, is_bytes: bool) -> Tensor:
        picture = self.picture
        left, top, width, height = picture.placement(x.shape[3], x.shape[2])
        y = picture._resizer()(x, (width, height), 2, is_bytes)
        if picture.method == "bicubic":
            y = ir.elementwise("clip", y, 0, 255)
        full_width, full_height = picture.size or (width, height)
        after = 0, 0, full_height - height - top, full_width - width - left
        return ir.pad(y, (0, 0, top, left), after, "constant", picture.fill)

    def swapped(self, x: Tensor) -> Tensor:
        if not self.picture.swap_rb or x.shape[1] == 1:
            return x
        return ir.gather(x, ir.constant(np.array([2, 1, 0, 3])[: x.shape[1]].reshape(1, -1, 1, 1)), 1)

    def scaling(self, channels: int) -> tuple[Tensor, Tensor]:
        mean, norm = (
            np.reshape(np.asarray(n), (1, -1, 1, 1)) for n in (self.picture.mean, self.picture.norm)
        )
        if not {mean.size, norm.size} <= {1, channels}:
            raise ShapeError(
                f"the picture has {channels} channels, so mean and norm need 1 or that many numbers"
            )
        return ir.constant(mean), ir.constant(norm)


class _FromBytes(PictureLayer):
    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        x = ir.reshape(x, (*x.shape, 1)) if x.rank == 3 else x
        if x.rank != 4 or x.shape[3] not in CHANNELS or x.size == 0:
            raise ShapeError("a picture is (h, w), or (h, w, c) with 1, 3 or 4 channels")
        mean, norm = self.scaling(x.shape[3])
        planes = ir.cast(self.swapped(ir.transpose(x, (0, 3, 1, 2))), "float32")
        return (self.resized(planes, is_bytes=True) - mean) * norm


class _ToBytes(PictureLayer):
    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        y = ir.reshape(x, (x.shape[0], 1, *x.shape[1:])) if x.rank == 3 else x
        if y.rank != 4 or y.shape[1] not in CHANNELS or y.size == 0:
            raise ShapeError("only a blob of (h, w), or (c, h, w) with 1, 3 or 4 channels, is a picture")
        mean, norm = self.scaling(y.shape[1])
        y = ir.transpose(to_bytes(self.swapped(self.resized(y / norm + mean, is_bytes=False))), (0, 2, 3, 1))
        return ir.reshape(y, y.shape[:3]) if x.rank == 3 else y


def as_bytes(blob: str) -> str:
    """The name of a blob's picture. No model has such a name, as it holds a blank."""
    return f"{blob} as a picture"


def with_pictures(model: LoadedModel, pictures: Mapping[str, Picture], fed: Collection[str]) -> LoadedModel:
    """The model with a layer for each picture. It shares the weights."""
    entries = list(zip(model.graph.layers, model.layers, model.origins, strict=True))
    added = {blob: picture._layer(blob in fed) for blob, picture in pictures.items()}
    for blob, converter in added.items():
        name, origin = as_bytes(blob), ir.Origin(-1, as_bytes(blob), is_yuv=converter.is_yuv)
        if blob not in fed:
            entries.append(
                (LayerSpec("Picture", blob, (blob, *converter.also_reads), (name,)), converter, origin)
            )
            continue
        for index, (spec, layer, its_origin) in enumerate(entries):
            if blob in spec.outputs:
                outputs = [f"{blob} unused" if output == blob else output for output in spec.outputs]
                entries[index] = replace(spec, outputs=outputs), layer, its_origin
        entries.insert(0, (LayerSpec("Picture", blob, (name,), (blob,)), converter, origin))
    specs, layers, origins = map(list, zip(*entries, strict=True))
    if any(converter.needs_fp32 for converter in added.values()):
        origins = [replace(origin, precise=True) for origin in origins]
    byte_blobs = frozenset(as_bytes(blob) for blob, converter in added.items() if converter.is_bytes)
    yuv_blobs = frozenset(as_bytes(blob) for blob, converter in added.items() if converter.is_yuv)
    return LoadedModel(Graph(model.graph.source, specs), layers, origins, [], byte_blobs, yuv_blobs=yuv_blobs)
