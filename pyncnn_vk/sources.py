"""A hash of this package's own code. Whatever one version stored in the cache folder, no other will find."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterator

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
# A wheel holds the shaders inside the package; a checkout holds them beside it.
SHADER_FOLDERS = [os.path.join(_PACKAGE, "shaders"), os.path.join(os.path.dirname(_PACKAGE), "shaders")]


@functools.cache
def sources_digest() -> str:
    digest = hashlib.sha256()
    folders = [_PACKAGE] if os.path.isdir(SHADER_FOLDERS[0]) else [_PACKAGE, SHADER_FOLDERS[1]]
    for folder in folders:
        for path in sorted(_source_files(folder)):
            with open(path, "rb", buffering=0) as file:
                contents = file.read()
            digest.update(repr((path[len(folder) :], len(contents))).encode() + contents)
    if getattr(sys, "frozen", False):  # such a program holds the Python code itself
        status = os.stat(sys.executable)
        digest.update(repr((status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _source_files(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".pyc", ".comp", ".glsl")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)
