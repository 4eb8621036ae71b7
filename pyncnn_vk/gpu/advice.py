"""The command that installs what is missing, on the system at hand."""

import platform
import sys
from typing import NamedTuple

from .slang_files import has_a_wheel


class Commands(NamedTuple):
    compiler: str
    vulkan: str  # the loader and a driver


_GPU_MAKER = "the driver from the GPU's maker"
_BY_SYSTEM = {
    "windows": Commands("winget install KhronosGroup.VulkanSDK", _GPU_MAKER),
    "macos": Commands("brew install glslang", "brew install molten-vk"),
    "android": Commands("pkg install glslang", "pkg install vulkan-loader-android"),
    "debian": Commands("sudo apt install glslang-tools", "sudo apt install libvulkan1 mesa-vulkan-drivers"),
    "fedora": Commands("sudo dnf install glslang", "sudo dnf install vulkan-loader mesa-vulkan-drivers"),
    "arch": Commands("sudo pacman -S glslang", "sudo pacman -S vulkan-icd-loader vulkan-driver"),
    "alpine": Commands("apk add glslang", "apk add vulkan-loader, and the GPU's mesa-vulkan package"),
}
_ELSEWHERE = Commands(
    "conda install -c conda-forge glslang", "the system's Vulkan loader and the GPU's driver"
)


def installing() -> Commands:
    own = next((_BY_SYSTEM[name] for name in _system_names() if name in _BY_SYSTEM), _ELSEWHERE)
    is_frozen = getattr(sys, "frozen", False)  # such a program has neither our command nor pip
    return own._replace(compiler="pyncnn-vk install-compiler") if has_a_wheel() and not is_frozen else own


def driver_advice() -> str:
    return (
        "In an NVIDIA container, add 'graphics' to NVIDIA_DRIVER_CAPABILITIES. If VK_DRIVER_FILES is set, "
        f"check its path. To get a Vulkan driver: {installing().vulkan}"
    )


def _system_names() -> list[str]:
    if platform.system() == "Windows":
        return ["windows"]
    if platform.system() == "Darwin":
        return ["macos"]
    if hasattr(sys, "getandroidapilevel"):
        return ["android"]
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return []
    return [release["ID"], *release.get("ID_LIKE", "").split()]
