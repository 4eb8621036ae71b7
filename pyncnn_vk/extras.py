"""The optional dependencies, which are looked for only when a job needs them."""

from importlib.util import find_spec
from pathlib import Path

from .errors import InputError


def require(package: str, extra: str, job: str) -> Path:
    """The package's folder, without importing it. If it is missing, the error names the extra."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise InputError(f"{job} needs the '{extra}' extra, for {package}: pip install 'pyncnn-vk[{extra}]'")
    return Path(spec.origin).parent
