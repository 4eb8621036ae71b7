"""Where installers put Vulkan's loader and tools without telling the system's search paths."""

import glob
import os
import re
import sys
from pathlib import Path

TERMUX = Path("/data/data/com.termux/files/usr")
# Homebrew on Apple silicon, on Intel Macs (shared with the SDK's global install) and on Linux; MacPorts.
_PACKAGE_MANAGERS = ("/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew", "/opt/local")
_SDKS = ("~/VulkanSDK/*/macOS", "~/VulkanSDK/*/x86_64", "~/vulkan/*/x86_64", "C:/VulkanSDK/*")


def prefixes() -> list[Path]:
    """The folders whose `lib` and `bin` are worth a look, best first."""
    conda = [Path(sys.prefix), Path(sys.prefix, "Library")]
    return [*conda, *map(Path, _PACKAGE_MANAGERS), TERMUX, *sdks()]


def sdks() -> list[Path]:
    """The Vulkan SDKs: the one that its own variable names, then the newest first."""
    found = [path for pattern in _SDKS for path in glob.glob(os.path.expanduser(pattern))]
    found.sort(key=lambda path: [int(number) for number in re.findall(r"[0-9]+", path)], reverse=True)
    return [Path(path) for path in (os.environ.get("VULKAN_SDK"), *found) if path]
