"""Finding the Vulkan loader where installers put it."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from pyncnn_vk import DeviceError
from pyncnn_vk.gpu import advice, loader, places

FFI = loader._declarations()


@pytest.fixture
def install(monkeypatch, tmp_path):
    """On a system whose own search finds nothing: makes files, of which any counts as a library."""

    def dlopen(path):
        if not Path(path).is_relative_to(tmp_path):
            raise OSError(f"cannot load {path}")

    monkeypatch.setattr(loader, "_declarations", lambda: SimpleNamespace(dlopen=dlopen))
    monkeypatch.setattr(os, "environ", dict.fromkeys(["HOME", "USERPROFILE"], str(tmp_path)))
    monkeypatch.setattr(places, "_PACKAGE_MANAGERS", [tmp_path / "homebrew"])
    monkeypatch.setattr(places, "TERMUX", tmp_path / "termux")

    def install(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return [tmp_path / name for name in names]

    return install


@pytest.mark.parametrize(
    "files",
    [
        ["homebrew/lib/libMoltenVK.dylib"],
        ["homebrew/lib/libvulkan.1.dylib", "homebrew/lib/libMoltenVK.dylib"],
        ["termux/lib/libvulkan.so"],
        ["VulkanSDK/1.4.321.0/macOS/lib/libvulkan.1.dylib", "VulkanSDK/1.4.99.0/macOS/lib/libvulkan.1.dylib"],
    ],
)
def test_the_best_library_is_found_with_no_variable(install, files):
    best, *_ = install(*files)
    assert Path(loader.load().path) == best


def test_an_sdks_loader_is_shown_its_driver(install):
    sdk = "VulkanSDK/1.4.321.0/macOS"
    _, manifest = install(f"{sdk}/lib/libvulkan.1.dylib", f"{sdk}/share/vulkan/icd.d/MoltenVK_icd.json")
    loader.load()
    assert Path(os.environ["VK_ADD_DRIVER_FILES"]) == manifest


def test_with_none_the_error_names_the_command(install):
    with pytest.raises(DeviceError, match="loader is not installed") as error:
        loader.load()
    assert str(error.value).endswith(advice.installing().vulkan)


@pytest.mark.parametrize("chosen", [{}, {"VK_DRIVER_FILES": "mine.json"}])
def test_on_a_mac_a_loader_without_a_driver_gives_way_to_moltenvk(install, monkeypatch, chosen):
    driverless, moltenvk = install("termux/lib/libvulkan.1.dylib", "homebrew/lib/libMoltenVK.dylib")

    def dlopen(path):
        names = {driverless: [b"VK_EXT_debug_utils"], moltenvk: [b"VK_EXT_debug_utils", b"VK_KHR_surface"]}
        if Path(path) not in names:
            raise OSError(f"cannot load {path}")

        def list_extensions(layer, count, items):
            count[0] = len(names[Path(path)])
            for number, name in enumerate(names[Path(path)] if items != FFI.NULL else []):
                items[number].extensionName = name

        return SimpleNamespace(vkEnumerateInstanceExtensionProperties=list_extensions)

    declarations = SimpleNamespace(dlopen=dlopen, new=FFI.new, NULL=FFI.NULL, string=FFI.string)
    monkeypatch.setattr(loader, "_declarations", lambda: declarations)
    monkeypatch.setattr(loader, "sys", SimpleNamespace(platform="darwin", maxsize=2**63))
    os.environ.update(chosen)
    assert Path(loader.load().path) == (driverless if chosen else moltenvk)
