"""From a model's results to files."""

import io
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pyncnn_vk.cli.inputs import ARRAY_SUFFIXES
from pyncnn_vk.errors import InputError
from pyncnn_vk.ir import Array
from pyncnn_vk.pictures.files import picture_format


def check_suffix(suffix: str, path: Path, blobs: Sequence[str]) -> None:
    """Refuse a type of output before any time is spent on the run."""
    if suffix not in ARRAY_SUFFIXES and picture_format(suffix) is None:
        raise InputError(
            f"cannot tell what to write to {path}: choose a type such as .png, .jpg, .npy or .npz"
        )
    if suffix != ".npz" and len(blobs) > 1:
        raise InputError(
            f"there are {len(blobs)} outputs ({', '.join(blobs)}): choose one with --blob, or write a .npz"
        )


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input; choose another output")


def encode_npy(array: Array) -> bytes:
    contents = io.BytesIO()
    np.save(contents, array)
    return contents.getvalue()


def encode_npz(arrays: Mapping[str, Array]) -> bytes:
    """An archive of the arrays. A blob's name becomes a file name in it, so it must not be a path."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            key = re.sub(r"[^\w.-]", "_", name)
            while f"{key}.npy" in archive.namelist():
                key += "_"
            archive.writestr(f"{key}.npy", encode_npy(array))
    return contents.getvalue()


def write_atomically(path: Path, contents: bytes) -> None:
    """Leave either the whole new file or whatever was there before."""
    partial = path.with_name(f".pyncnn-vk-{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
