"""Finds Vulkan's loader, and the declarations through which to call it."""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DeviceError
from . import places
from .advice import installing

_LOADERS = ("libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib", "libvulkan.dylib", "libvulkan.so")
_MOLTENVK = ("libMoltenVK.dylib",)  # a driver that also serves as its own loader
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")  # if one is set, the user has chosen the driver
_ANDROID = Path("/system/lib64")


class Loader(NamedTuple):
    ffi: Any
    lib: Any
    path: str  # a bare name, if the system found it


def load() -> Loader:
    if sys.maxsize < 2**32:  # the package declares Vulkan's 64-bit handles as pointers
        raise DeviceError("The 'vulkan' package needs a 64-bit Python.")
    if sys.platform == "darwin":  # Metal's fast math assumes that no value is infinite, which hides overflow
        os.environ.setdefault("MVK_CONFIG_FAST_MATH_ENABLED", "0")
    try:
        ffi = _declarations()
    except ImportError as error:
        raise DeviceError(f"The 'vulkan' package cannot be imported ({error}): pip install vulkan") from error
    except OSError as error:
        raise _not_installed() from error
    driverless = []
    for path in _candidates():
        with contextlib.suppress(OSError):
            loader = Loader(ffi, ffi.dlopen(path), path)
            _show_the_sdks_driver(Path(path))
            if not _misses_moltenvk(loader):
                return loader
            driverless.append(loader)
    if not driverless:
        raise _not_installed()
    return driverless[0]


def _misses_moltenvk(loader: Loader) -> bool:
    """On a Mac, a loader searches only its installer's folders: conda's misses Homebrew's driver."""
    if sys.platform != "darwin" or any(map(os.environ.get, _DRIVER_VARIABLES)):
        return False
    ffi, list_extensions = loader.ffi, loader.lib.vkEnumerateInstanceExtensionProperties
    count = ffi.new("uint32_t*")
    list_extensions(ffi.NULL, count, ffi.NULL)
    offered = ffi.new("VkExtensionProperties[]", count[0])
    list_extensions(ffi.NULL, count, offered)
    # A loader has this extension only from a driver, and every driver for a Mac has it.
    return all(ffi.string(extension.extensionName) != b"VK_KHR_surface" for extension in offered)


def _not_installed() -> DeviceError:
    return DeviceError(
        f"The Vulkan loader is not installed. Install libvulkan1 or its equivalent: {installing().vulkan}"
    )


def _declarations() -> Any:
    """Loads only the cffi module of `vulkan`. Importing the package fails unless it finds the loader."""
    package = importlib.util.find_spec("vulkan")
    folders = package.submodule_search_locations if package else None
    spec = importlib.machinery.PathFinder.find_spec("_vulkancache", folders or [])
    if spec is None or spec.loader is None:  # it is missing, or a later release is laid out otherwise
        return importlib.import_module("vulkan").ffi
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


def _candidates() -> Iterator[str]:
    for names in (_LOADERS, _MOLTENVK):
        yield from names
        for folder in (*(prefix / "lib" for prefix in places.prefixes()), _ANDROID):
            yield from (str(folder / name) for name in names if os.path.isfile(folder / name))


def _show_the_sdks_driver(loader: Path) -> None:
    """A loader in an SDK's own folder does not look beside itself for MoltenVK."""
    sdk = loader.parent.parent
    manifest = sdk / "share/vulkan/icd.d/MoltenVK_icd.json"
    if loader.is_absolute() and sdk in places.sdks() and os.path.isfile(manifest):
        os.environ.setdefault("VK_ADD_DRIVER_FILES", str(manifest))
