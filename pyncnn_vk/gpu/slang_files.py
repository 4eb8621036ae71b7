"""Where Slang's two libraries lie. They come in slangpy's wheel, and do not depend on Python's version."""

import importlib.util
import platform
from collections.abc import Iterator
from pathlib import Path

REQUIREMENT = "slangpy>=0.42,<0.44"  # as in pyproject.toml
COMPILER = ("libslang-compiler.so*", "slang-compiler.dll", "libslang-compiler*.dylib")
GLSLANG = ("libslang-glslang*.so", "slang-glslang.dll", "libslang-glslang*.dylib")
FROZEN_FOLDER = Path(__file__).with_name("slang")  # in a program that PyInstaller made


def own_folder() -> Path:
    """Where `pyncnn-vk install-compiler` puts them, for all of the user's Pythons."""
    import platformdirs

    return Path(platformdirs.user_data_dir("pyncnn_vk", False), f"slang-{platform.machine()}")


def folders() -> Iterator[Path]:
    """The folders that may hold them, best first. Importing slangpy would load a whole graphics framework."""
    try:
        spec = importlib.util.find_spec("slangpy")
    except ImportError:
        spec = None
    packaged = (spec.submodule_search_locations or []) if spec else []
    yield FROZEN_FOLDER
    yield from map(Path, packaged)
    yield own_folder()


def library_in(folder: Path, patterns: tuple[str, ...]) -> Path | None:
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)


def has_a_wheel() -> bool:
    """Whether slangpy has a wheel for this machine, for some version of Python."""
    system, machine = platform.system(), platform.machine()
    if system == "Linux":
        library, version = platform.libc_ver()
        return machine in ("x86_64", "aarch64") and library == "glibc" and _numbers(version) >= [2, 34]
    if system == "Darwin":
        return machine == "arm64" and _numbers(platform.mac_ver()[0]) >= [15]
    return (system, machine) == ("Windows", "AMD64")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]
