"""Reads the INPUT arguments into the arrays that a model is fed."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from pyncnn_vk.cli.options import assign_to_inputs, input_path, parse_extents
from pyncnn_vk.cli.scaling import check_channels
from pyncnn_vk.errors import InputError
from pyncnn_vk.ir import Array, Shape
from pyncnn_vk.net import Net, planner_of
from pyncnn_vk.pictures.files import PIPE, read_picture
from pyncnn_vk.pictures.picture import Picture
from pyncnn_vk.planning.hints import declared_picture

ARRAY_SUFFIXES = (".npy", ".npz")
MODEL_SIZE = "model"  # the value of --size that means the size in the Input layer
# A larger picture is resized on the host as it is read. Otherwise each photo would take much device memory,
# and each new size a plan.
_MOST_PIXELS_SENT = 1 << 21


@dataclass(frozen=True)
class InputFile:
    """One INPUT argument: PATH or NAME=PATH."""

    name: str | None
    path: Path

    @classmethod
    def parse(cls, argument: str, may_be_folder: bool = False) -> "InputFile":
        name, _, path = argument.partition("=")
        is_named = name and path and not os.path.exists(argument)
        source = cls(name, input_path(path)) if is_named else cls(None, input_path(argument))
        if not (source.path == PIPE or source.path.is_file() or (may_be_folder and source.path.is_dir())):
            raise InputError(f"there is no input file {source.path}")
        return source


@dataclass(frozen=True)
class Feed:
    """What `Net.run` takes: arrays by blob name, and how to treat those that are pictures."""

    arrays: dict[str, Array] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    unpadded: dict[str, Shape] = field(default_factory=dict)  # the height and the width, before --pad-to

    def shapes(self) -> dict[str, Shape]:
        """Each input's shape as the model sees it, after a picture is resized and split into planes."""
        shapes = {name: array.shape for name, array in self.arrays.items()}
        for name, picture in self.pictures.items():
            height, width, channels = shapes[name]
            shapes[name] = channels, *(picture.size or (width, height))[::-1]
        return shapes

    def values(self, net: Net) -> dict[str, Array]:
        """Each input's values as the model sees them, after a picture is resized and normalised."""
        pixels = {name: self.arrays[name] for name in self.pictures}
        return self.arrays | (net.run(pixels, list(pixels), pictures=self.pictures) if pixels else {})


@dataclass(frozen=True)
class PictureOptions:
    scaling: Picture
    size: str | None
    gray: bool
    prefer_model_size: bool
    letterbox: bool = False
    multiples: tuple[int, ...] = (1, 1)  # the width and the height are padded to multiples of these

    def read(self, path: Path, net: Net, blob: str) -> tuple[Array, Picture]:
        """Reads the pixels for a blob, and returns them with the Picture that converts them for the model."""
        planner = planner_of(net)
        channels = 1 if self.gray else planner.picture_channels(blob, 3)
        check_channels(self.scaling, channels)
        declared = declared_picture(planner.model, blob) or planner.model.hinted_shape(blob)
        size = self._size(declared)
        if self.letterbox and size is None:
            raise InputError("the model does not say what size it takes, so --letterbox needs --size")
        picture = replace(self.scaling, size=size, letterbox=self.letterbox, antialias=True)
        image = read_picture(path, channels)
        if size and any(side % multiple for side, multiple in zip(size, self.multiples, strict=True)):
            raise InputError("with --size, the size itself must be a multiple of --pad-to")
        # Pillow's filter equals ours, except that it weighs colours by their alpha, as RGBA needs.
        if picture.size and (channels == 4 or image.width * image.height > _MOST_PIXELS_SENT):
            image = image.resize(picture.placement(*image.size)[2:], Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)), picture

    def padded(self, array: Array, row_axis: int) -> Array:
        """Pads to `multiples` by repeating the bottom and right edges, so that no pixel moves."""
        pads = [(0, 0)] * array.ndim
        for axis, multiple in zip((row_axis + 1, row_axis), self.multiples, strict=True):
            pads[axis] = 0, -array.shape[axis] % multiple
        return np.pad(array, pads, "edge")

    def _size(self, declared: Shape | None) -> tuple[int, int] | None:
        model_size = (declared[2], declared[1]) if declared and len(declared) == 3 else None
        if self.size is None:
            return model_size if self.prefer_model_size or self.letterbox else None
        if self.size == MODEL_SIZE:
            if model_size is None:
                raise InputError("the model does not say what size it takes: give --size WIDTHxHEIGHT")
            return model_size
        extents = parse_extents(self.size, "--size")
        if len(extents) > 2:
            raise InputError(f"--size takes WIDTHxHEIGHT or one number, not '{self.size}'")
        return extents[0], extents[-1]


def read_inputs(sources: Sequence[InputFile], net: Net, pictures: PictureOptions) -> Feed:
    """Reads all inputs. Pictures come last, as how one is read depends on the blob that it feeds."""
    items: list[tuple[str | None, Array | Path]] = []
    for source in sources:
        if source.path.suffix.lower() in ARRAY_SUFFIXES:
            items += _read_arrays(source, net.input_names)
        else:
            items.append((source.name, source.path))
    feed = Feed()
    for name, (_, item) in zip(assign_to_inputs(items, net.input_names), items, strict=True):
        if isinstance(item, Path):
            feed.arrays[name], feed.pictures[name] = pictures.read(item, net, name)
        else:
            feed.arrays[name] = item
        array, picture = feed.arrays[name], feed.pictures.get(name)
        if max(pictures.multiples) > 1 and array.ndim == 3 and array.size and not (picture and picture.size):
            row_axis = 0 if picture else 1
            feed.unpadded[name] = array.shape[row_axis : row_axis + 2]
            feed.arrays[name] = pictures.padded(array, row_axis)
    return feed


def _read_arrays(source: InputFile, input_names: Sequence[str]) -> list[tuple[str | None, Array]]:
    try:
        with source.path.open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            if isinstance(contents, np.ndarray):
                return [(source.name, contents)]
            arrays = dict(contents)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source.path} is damaged, or is not a NumPy file of numbers") from error
    if source.name is None:
        # np.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
        return [
            (None if key.startswith("arr_") and key not in input_names else key, array)
            for key, array in arrays.items()
        ]
    if len(arrays) == 1:
        return [(source.name, array) for array in arrays.values()]
    if source.name not in arrays:
        raise InputError(f"{source.path} has no array '{source.name}'; it has {', '.join(arrays) or 'none'}")
    return [(source.name, arrays[source.name])]
