"""Writes a model's results to files, whole or not at all, and never over an input."""

import io
import json
import os
import re
import stat
import sys
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from pyncnn_vk.cli.inputs import ARRAY_SUFFIXES
from pyncnn_vk.errors import InputError
from pyncnn_vk.ir import Array
from pyncnn_vk.pictures.files import PIPE, picture_format

_MOST_JSON_VALUES = 1 << 22


def check_suffix(suffix: str, path: Path, blobs: Sequence[str]) -> None:
    """Refuse a type of output before any time is spent on the run."""
    if suffix not in (*ARRAY_SUFFIXES, ".json") and picture_format(suffix) is None:
        raise InputError(
            f"cannot tell what to write to {path}: choose a type such as .png, .jpg, .npy, .npz or .json"
        )
    if suffix not in (".npz", ".json") and len(blobs) > 1:
        raise InputError(
            f"there are {len(blobs)} outputs ({', '.join(blobs)}): choose one with --blob, or write a .npz"
        )


class InputFiles:
    """The files that a command reads. No output may take the place of one, under any of its names."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._counts = Counter(filter(None, map(_identity, paths)))

    def holds(self, output: Path, own: Path | None = None) -> bool:
        """Whether `output` is an input. It may be `own`, if nothing else is read from that file."""
        identity = _identity(output)
        is_own = own is not None and identity == _identity(own)
        return self._counts[identity] > is_own

    def check(self, output: Path, own: Path | None = None) -> None:
        if self.holds(output, own):
            raise InputError(f"{output} is an input; choose another output")


def _identity(path: Path) -> Hashable:
    """A value that is the same through links and in any spelling, or None if there is no such file."""
    try:
        status = path.stat()
        # Some network drives number no files.
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())
    except OSError:
        return None


def folded(name: object) -> str:
    """Returns a name as it is seen by the file systems that tell neither cases nor Unicode's forms apart."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def check_writable(path: Path, inputs: Iterable[Path], is_text: bool = False) -> None:
    if path == PIPE:
        if sys.stdout.isatty() and not is_text:
            raise InputError("standard output is a terminal; send it to a file or to another program")
        return
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file")
    InputFiles(inputs).check(path)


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


def encode_json(arrays: Mapping[str, Array]) -> bytes:
    """Nested lists by blob name. JSON has no NaN or infinity, so those are null."""
    if (count := sum(array.size for array in arrays.values())) > _MOST_JSON_VALUES:
        raise InputError(f"JSON is for at most {_MOST_JSON_VALUES:,} values, not {count:,}; write a .npz")
    # By way of text, a float32 keeps its few digits.
    short = {name: np.ma.masked_invalid(x.astype(str).astype(float)) for name, x in arrays.items()}
    return json.dumps({name: x.tolist() for name, x in short.items()}).encode() + b"\n"


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden file to write, which then takes the place of `path`: all of it, or nothing."""
    draft = path.with_name(f".pyncnn-vk-{os.urandom(8).hex()}.partial")
    try:
        yield draft
        with suppress(OSError):  # there may be no old file, and some drives keep no permissions
            draft.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR)  # a private file stays private
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(contents)
