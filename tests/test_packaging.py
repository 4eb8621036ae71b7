"""What an installer is asked for on each system, and what a frozen program holds."""

import subprocess
import sys
import tarfile
from email import message_from_bytes
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging import tags
from packaging.requirements import Requirement

from pyncnn_vk import freezing
from pyncnn_vk.gpu import slang_files

ROOT = Path(__file__).parent.parent
OPTIONAL = {"slangpy", "imagecodecs", "zlib-ng"}


def requirements_when_built_on(monkeypatch, *platforms):
    """uv reads this metadata without building a wheel."""
    monkeypatch.setattr(tags, "sys_tags", lambda: tags.compatible_tags(platforms=platforms))
    return [Requirement(text) for text in WheelBuilder(str(ROOT)).metadata.core.dependencies]


def asked_for(requirements, system, machine, minor, darwin=0):
    environment = {"sys_platform": system, "platform_machine": machine, "python_version": f"3.{minor}"}
    environment["platform_version"] = (
        f"Darwin Kernel Version {darwin}.1.0: Thu Oct 10" if darwin else "#1 SMP"
    )
    environment |= {"implementation_name": "cpython", "extra": ""}
    return OPTIONAL & {x.name for x in requirements if not x.marker or x.marker.evaluate(environment)}


@pytest.mark.parametrize(
    ("machine", "left_out"),
    [
        (("win32", "AMD64", 10), ""),
        (("win32", "AMD64", 15), "slangpy"),
        (("win32", "ARM64", 12), "slangpy zlib-ng"),
        (("darwin", "arm64", 13, 24), ""),  # macOS 15
        (("darwin", "arm64", 14, 24), "slangpy"),
        (("darwin", "arm64", 14, 25), ""),
        (("darwin", "arm64", 12, 23), "slangpy"),
        (("darwin", "x86_64", 12, 24), "slangpy"),
        (("darwin", "x86_64", 12, 19), "slangpy imagecodecs"),
        (("android", "aarch64", 13), "slangpy imagecodecs zlib-ng"),
    ],
)
def test_a_wheel_from_anywhere_asks_only_for_what_has_a_wheel(monkeypatch, machine, left_out):
    requirements = requirements_when_built_on(monkeypatch, "manylinux_2_34_x86_64", "manylinux_2_28_x86_64")
    assert asked_for(requirements, *machine) == OPTIONAL - set(left_out.split())
    slangpy = {x.specifier for x in requirements if x.name == "slangpy"}
    assert slangpy == {Requirement(slang_files.REQUIREMENT).specifier}


@pytest.mark.parametrize(
    ("platforms", "minor", "left_out"),
    [
        ("manylinux_2_34_aarch64 manylinux_2_28_aarch64", 14, ""),
        ("manylinux_2_34_x86_64 manylinux_2_28_x86_64", 15, "slangpy"),
        ("manylinux_2_31_x86_64 manylinux_2_28_x86_64", 10, "slangpy"),
        ("musllinux_1_2_x86_64", 12, "slangpy imagecodecs"),
        ("linux_aarch64", 12, "slangpy imagecodecs"),  # Termux
    ],
)
def test_on_linux_the_c_library_decides(monkeypatch, platforms, minor, left_out):
    requirements = requirements_when_built_on(monkeypatch, *platforms.split())
    assert asked_for(requirements, "linux", "x86_64", minor) == OPTIONAL - set(left_out.split())


@pytest.mark.parametrize(("machine", "takes_numpy_2"), [("x86_64", False), ("arm64", True)])
def test_an_intel_mac_converts_with_the_numpy_that_its_pytorch_takes(machine, takes_numpy_2):
    extra = map(Requirement, WheelBuilder(str(ROOT)).metadata.core.optional_dependencies["convert"])
    environment = {"sys_platform": "darwin", "platform_machine": machine}
    limits = [x.specifier for x in extra if x.name == "numpy" and x.marker.evaluate(environment)]
    assert all("2.0" in limit for limit in limits) == takes_numpy_2


def test_what_is_published_installs_on_any_linux(tmp_path):
    (sdist,) = SdistBuilder(str(ROOT)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        info = archive.extractfile(f"{Path(sdist).name.removesuffix('.tar.gz')}/PKG-INFO").read()
    requirements = [Requirement(text) for text in message_from_bytes(info).get_all("Requires-Dist")]
    assert asked_for(requirements, "linux", "x86_64", 12) == {"zlib-ng"}
    assert asked_for(requirements, "win32", "AMD64", 12) == OPTIONAL


def test_the_hook_names_the_layers_and_the_shaders_but_no_front_end():
    modules, places = (
        freezing.core_modules(),
        {Path(place, Path(x).name) for x, place in freezing.data_files()},
    )
    assert {"pyncnn_vk.net", "pyncnn_vk.layers", "pyncnn_vk.layers.slicing"} < set(modules)
    assert not [name for name in modules if name.split(".")[1] in freezing.FRONT_ENDS]
    assert {Path("pyncnn_vk/shaders/include/prelude.glsl"), Path("pyncnn_vk/models/upscale2x.bin")} < places


def test_pyinstaller_finds_a_hook_for_each_front_end_that_imports_by_name():
    (folder,) = freezing.hook_folders()
    hooked = {path.stem.removeprefix("hook-") for path in Path(folder).glob("hook-*.py")}
    assert hooked == {"pyncnn_vk", "pyncnn_vk.cli", "pyncnn_vk.compat", "pyncnn_vk.video"}


@pytest.mark.slow
@pytest.mark.vulkan
def test_a_default_pyinstaller_build_runs_on_vulkan(tmp_path):
    pytest.importorskip("PyInstaller", reason="it comes with the dev extra")
    (tmp_path / "app.py").write_text(
        "import numpy, pyncnn_vk\n"
        "net = pyncnn_vk.Net.load(pyncnn_vk.bundled('upscale2x.param'), device='vulkan')\n"
        "print(pyncnn_vk.upscale(net, numpy.zeros((9, 7, 3), 'u1')).shape, pyncnn_vk.gpu.compiler().path)\n"
    )
    subprocess.run(
        [sys.executable, "-m", "PyInstaller", "app.py"], cwd=tmp_path, check=True, capture_output=True
    )
    program = tmp_path / "dist/app"
    done = subprocess.run([program / "app"], capture_output=True, text=True)
    assert done.stdout.startswith(f"(18, 14, 3) {program}"), done.stderr
    assert not [path for name in ("slangpy", "torch", "ray", "av") for path in program.glob(f"*/{name}")]
