"""What the catalogue says of each model."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Border = Literal["edge", "reflect"]


@dataclass(frozen=True)
class Entry:
    name: str
    purpose: str
    licence: str
    megabytes: float
    source: str  # OWNER/REPOSITORY/COMMIT/PATH on GitHub, without the files' suffixes
    param_hash: str
    bin_hash: str
    border: Border = "edge"  # how the model's authors extend a picture to make up for unpadded layers


@functools.cache
def catalogue() -> dict[str, Entry]:
    listed = json.loads(Path(__file__).with_name("models.json").read_bytes())
    return {name: Entry(name, **fields) for name, fields in listed.items()}


def suggestion(name: str) -> str:
    """What to tell a user who gave a name that is not listed."""
    import difflib

    guesses = [
        f"Did you mean {near!r}? " for near in difflib.get_close_matches(name[:80].lower(), catalogue(), 1)
    ]
    return "".join(guesses) + "`pyncnn-vk models` lists the names."


def git_hash(contents: bytes) -> str:
    """The id that git gives a file, so that anyone can check an entry with `git ls-tree`."""
    digest = hashlib.sha1(b"blob %d\0" % len(contents))
    digest.update(contents)
    return digest.hexdigest()


def border_of(param: bytes) -> Border:
    """Looks the padding convention up by the model's graph, so that a renamed copy gets it too."""
    found = git_hash(param.replace(b"\r\n", b"\n"))
    return next((entry.border for entry in catalogue().values() if entry.param_hash == found), "edge")
