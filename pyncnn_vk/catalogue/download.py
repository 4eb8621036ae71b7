"""Downloads a catalogue model's files once, and checks them whenever they are asked for."""

import os
from pathlib import Path

from ..errors import InputError, ModelError
from .entries import Entry, catalogue, git_hash, suggestion

_GITHUB = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16
_SIZE_MARGIN = 3  # the listed sizes are rounded, and some assume 16-bit weights


def models_folder() -> Path:
    """Downloads are kept apart from the caches, which may be deleted at any time."""
    import platformdirs

    chosen = os.environ.get("PYNCNN_VK_MODELS_DIR")
    return Path(chosen) if chosen else Path(platformdirs.user_data_dir("pyncnn_vk", False), "models")


def is_downloaded(entry: Entry) -> bool:
    return all(path.is_file() for path in _files(entry))


def fetch(name: str) -> Path:
    """The path of a catalogue model's .param, for `Net.load`. Its files are downloaded if they are missing.

    `pyncnn-vk models` lists the names.
    """
    entry = catalogue().get(name) if isinstance(name, str) else None
    if entry is None:
        raise InputError(f"No model is named {name!r:.80}. {suggestion(str(name))}")
    files = _files(entry)
    missing = [path for path in files if not path.is_file() or git_hash(path.read_bytes()) != files[path]]
    for path in missing:
        try:
            _save(path, _download(entry, path, files[path]))
        except OSError as error:  # requests raises these too
            state = "is damaged, and cannot be downloaded again" if path.exists() else "cannot be downloaded"
            steps = "".join(f"\n{_address(entry, file)} as {file}" for file in missing[missing.index(path) :])
            raise ModelError(
                f"{path.name} {state}: {_cause(error)}\nTo do it by hand, save{steps}"
            ) from error
    return next(iter(files))


def _files(entry: Entry) -> dict[Path, str]:
    """The .param and the .bin, each with its hash."""
    folder = models_folder()
    return {folder / f"{entry.name}.param": entry.param_hash, folder / f"{entry.name}.bin": entry.bin_hash}


def _address(entry: Entry, path: Path) -> str:
    host = os.environ.get("PYNCNN_VK_MIRROR") or _GITHUB
    return f"{host.rstrip('/')}/{entry.source}{path.suffix}"


def _download(entry: Entry, path: Path, expected_hash: str) -> bytes:
    import requests

    from ..progress import progress_bar

    contents, listed = bytearray(), round(entry.megabytes * 1e6)
    with (
        requests.get(_address(entry, path), stream=True, timeout=_TIMEOUT_SECONDS) as response,
        progress_bar(f"kB of {path.name}", rate=False) as report,
    ):
        response.raise_for_status()
        total = response.raw.length_remaining or listed
        for chunk in response.iter_content(_CHUNK_BYTES):
            contents += chunk
            if len(contents) > _SIZE_MARGIN * listed:
                raise OSError("the server sends far more than the file's size")
            report(len(contents) // 1000, max(total, len(contents)) // 1000)
    if git_hash(bytes(contents)) != expected_hash:
        raise OSError("what the server sent does not have the catalogue's hash")
    return bytes(contents)


def _save(path: Path, contents: bytes) -> None:
    """Another process may be fetching the same model, so the file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        draft.write_bytes(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _cause(error: BaseException) -> str:
    """Finds the innermost error, such as "Connection refused". Outer ones describe connection pools."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)[:300]
