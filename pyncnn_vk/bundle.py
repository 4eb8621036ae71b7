"""The model and the picture that come with the package, so that it can be tried with nothing else."""

from pathlib import Path

from .errors import InputError

_NAMES = "upscale2x.param", "upscale2x.bin", "sample.png"
_PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """The path of "upscale2x.param", a small model that doubles a picture's size, or of "sample.png"."""
    if name not in _NAMES:
        raise InputError(f"No file {name!r} is bundled; there are {', '.join(_NAMES)}.")
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    return (_PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent) / "models" / name
