"""From the INPUT arguments to the arrays that a model is fed."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyncnn_vk.cli.options import assign_to_inputs, parse_extents
from pyncnn_vk.cli.scaling import Scaling
from pyncnn_vk.errors import InputError
from pyncnn_vk.net import Net
from pyncnn_vk.pictures.files import MODES, read_picture

ARRAY_SUFFIXES = (".npy", ".npz")
MODEL_SIZE = "model"  # the value of --size that means the size in the Input layer


@dataclass(frozen=True)
class Source:
    """One INPUT argument: PATH or NAME=PATH."""

    name: str | None
    path: Path

    @classmethod
    def parse(cls, argument: str, may_be_folder: bool = False) -> "Source":
        name, _, path = argument.partition("=")
        is_named = name and path and not os.path.exists(argument)
        source = cls(name, Path(path)) if is_named else cls(None, Path(argument))
        if not (source.path.is_file() or (may_be_folder and source.path.is_dir())):
            raise InputError(f"there is no input file {source.path}")
        return source


@dataclass(frozen=True)
class PictureOptions:
    scaling: Scaling
    size: str | None
    bgr: bool
    gray: bool
    prefer_model_size: bool

    def read(self, path: Path, hint: tuple[int, ...] | None) -> NDArray[np.float32]:
        """A picture as a model's input, whose Input layer may hint at a shape."""
        if hint is not None and len(hint) != 3:
            hint = None
        if hint and hint[0] not in MODES and hint[2] in MODES:
            hint = hint[::-1]  # early converters wrote the Input layer's extents in the opposite order
        channels = hint[0] if hint and hint[0] in MODES else 3
        pixels = read_picture(path, 1 if self.gray else channels, self._size(hint), self.bgr)
        return self.scaling.to_values(pixels)

    def _size(self, hint: tuple[int, ...] | None) -> tuple[int, int] | None:
        model_size = (hint[2], hint[1]) if hint else None
        if self.size is None:
            return model_size if self.prefer_model_size else None
        if self.size == MODEL_SIZE:
            if model_size is None:
                raise InputError("the model does not say what size it takes: give --size WIDTHxHEIGHT")
            return model_size
        extents = parse_extents(self.size, "--size")
        if len(extents) > 2:
            raise InputError(f"--size takes WIDTHxHEIGHT or one number, not '{self.size}'")
        return extents[0], extents[-1]


def read_inputs(sources: Sequence[Source], net: Net, pictures: PictureOptions) -> dict[str, NDArray[Any]]:
    """The arrays by blob name. Pictures are read last, as that depends on the input that they feed."""
    items: list[tuple[str | None, NDArray[Any] | Path]] = []
    for source in sources:
        if source.path.suffix.lower() in ARRAY_SUFFIXES:
            items += _read_arrays(source, net.input_names)
        else:
            items.append((source.name, source.path))
    return {
        name: pictures.read(item, net.input_shapes.get(name)) if isinstance(item, Path) else item
        for name, (_, item) in zip(assign_to_inputs(items, net.input_names), items, strict=True)
    }


def _read_arrays(source: Source, input_names: Sequence[str]) -> list[tuple[str | None, NDArray[Any]]]:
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
