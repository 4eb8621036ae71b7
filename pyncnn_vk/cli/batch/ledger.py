"""Remembers what made each output in a folder, so that a rerun skips only what it would make again."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pyncnn_vk.errors import InputError

LEDGER_NAME = ".pyncnn-vk-made.jsonl"
_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16
_DIGITS = 32
_UNCOMPRESSED = (".bmp", ".dds", ".dib", ".npy", ".pgm", ".pnm", ".ppm", ".sgi", ".tga", ".tif", ".tiff")
# What a difference in each field of an entry means to the user. The first difference is the one named.
_DIFFERENCES = {
    "output": "has changed since it was made",
    "input": "was made from another input",
    "files": "was made with another model",
    "options": "was made with other options",
}


def digest_of(path: Path) -> str:
    """A hash of the file's contents. Its name, size and time may all be shared by another picture."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def _mark_of(output: Path, contents: bytes | None) -> str:
    """A hash of an output. `contents` is None if they are to be read from the file.

    Saving a compressed file anew changes its length or its ends, so a rerun need not read it whole.
    """
    if output.suffix.lower() in _UNCOMPRESSED:
        return digest_of(output) if contents is None else hashlib.sha256(contents).hexdigest()[:_DIGITS]
    with output.open("rb") if contents is None else io.BytesIO(contents) as file:
        head, length = file.read(_SAMPLE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(length - _SAMPLE_BYTES, 0))
        tail = file.read()
    return hashlib.sha256(b"%d %b%b" % (length, head, tail)).hexdigest()[:_DIGITS]


class Ledger:
    """A hidden file in the output folder, with a line of JSON for each output. The last line for one counts.

    `files` are the model's, and any other that goes into every output.
    """

    def __init__(self, folder: Path, files: Iterable[Path]) -> None:
        self._folder, self._path = folder, folder / LEDGER_NAME
        self._files = [digest_of(path) for path in files if path.is_file()]
        self._entries: dict[str, dict[str, object]] = {}
        contents = self._path.read_bytes() if self._path.is_file() else b""
        for line in contents.splitlines():
            with suppress(ValueError, TypeError, KeyError):  # a crash may have cut the line short
                entry = json.loads(line)
                self._entries[entry["name"]] = entry
        self._separator = "\n" if contents and not contents.endswith(b"\n") else ""

    def difference(self, source: Path, output: Path, options: Mapping[str, str]) -> str | None:
        """Why the existing `output` is not known to be the result of `source`, or None if it is."""
        known = self._entries.get(self._name(output))
        if known is None:
            return "exists, and there is no record of what made it"
        wanted = self._entry(digest_of(source), output, None, options)
        return next((text for key, text in _DIFFERENCES.items() if known.get(key) != wanted[key]), None)

    def record(self, digest: str, output: Path, contents: bytes | None, options: Mapping[str, str]) -> None:
        """`digest` is the input's. `contents` is None if the output has been written already."""
        entry = self._entry(digest, output, contents, options)
        try:
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"{self._separator}{json.dumps(entry)}\n")
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from error
        self._separator = ""

    def _name(self, output: Path) -> str:
        return output.relative_to(self._folder).as_posix()

    def _entry(
        self, digest: str, output: Path, contents: bytes | None, options: Mapping[str, str]
    ) -> dict[str, object]:
        made_from = {"input": digest, "files": self._files, "options": dict(options)}
        return {"name": self._name(output), "output": _mark_of(output, contents), **made_from}
