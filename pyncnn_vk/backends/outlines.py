"""Keeps the outlines of models on disk. Unlike plans they hold for any device, so none need be open yet."""

from typing import Any

from ..gpu.disk_cache import DiskCache
from ..plan import plain_data
from ..sources import sources_digest
from .plan_store import most_stored_bytes, parsed

_files = DiskCache("outlines", 16 << 20)


def recall(model_digest: str) -> Any:
    """What `remember` was given for this model, or None."""
    return parsed(plain_data.loads, _files.read(_key(model_digest))) if most_stored_bytes() else None


def remember(model_digest: str, outline: object) -> None:
    if most_stored_bytes():
        _files.write(_key(model_digest), plain_data.dumps(outline))


def _key(model_digest: str) -> str:
    return f"{sources_digest()} {model_digest}"
