"""Finding a shader compiler, and doing without one. The programs are scripts that stand in for real ones."""

import functools
import platform
import struct
import sys
import warnings
import zipfile

import pytest

from pyncnn_vk import DeviceError, Net, RuntimeNotice, gpu
from pyncnn_vk.cli import main
from pyncnn_vk.gpu import advice, compilers, glsl, places, slang_files, slang_install
from support import doubling

NAMED = "#version 450\nfloat kernel(float device) { return device; }\nvoid main() { kernel(1.0); }\n"
HEADER = struct.pack("<5I", 0x07230203, 0x10300, 0, 1, 0)
WORKS = 'for last; do :; done; /bin/cp "${0%/*}/header" "$last"'
scripts = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


@pytest.fixture
def install(monkeypatch, tmp_path):
    """On a system with no compiler: puts a program on PATH, or in a package manager's folder."""
    monkeypatch.setitem(sys.modules, "slangpy", None)
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(slang_files, "own_folder", lambda: tmp_path / "data/slang")
    monkeypatch.setattr(places, "prefixes", lambda: [tmp_path / "brew"])
    unsettled = functools.cache(glsl.compiler.__wrapped__)
    monkeypatch.setattr(glsl, "compiler", unsettled)
    monkeypatch.setattr(gpu, "compiler", unsettled)

    def install(name, script=WORKS, prefix="path"):
        program = tmp_path / prefix / "bin" / name
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        program.with_name("header").write_bytes(HEADER)
        return program

    return install


def test_spirv_has_no_names():
    assert b"kernel" in gpu.compiler().compile(NAMED)
    code = gpu.compile_glsl(NAMED)
    assert b"kernel" not in code and b"device" not in code and b"main" in code


@scripts
@pytest.mark.parametrize("prefix", ["path", "brew"])
@pytest.mark.parametrize("name", ["glslang", "glslangValidator", "glslc"])
def test_a_systems_compiler_serves(install, name, prefix):
    program = install(name, prefix=prefix)
    assert gpu.compiler().path == program
    assert gpu.compile_glsl(NAMED) == HEADER


@scripts
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo unknown extension; exit 2", "too old, or broken: unknown extension"),
        ('for last; do :; done; echo text > "$last"', "not SPIR-V"),
        ("exit 0", "gave no result"),
        ("kill -9 $$", "signal 9"),
    ],
)
def test_a_compiler_that_does_not_work_is_named_or_passed_over(install, script, reason):
    install("glslang", script)
    with pytest.raises(DeviceError, match=f"{reason}.*To install one"):
        gpu.compiler()
    working = install("glslc")
    assert gpu.compiler().path == working


@scripts
def test_what_an_upgraded_compiler_gives_is_not_taken_from_the_cache(install):
    program = install("glslang")
    assert gpu.compile_glsl(NAMED) == HEADER
    newer = HEADER[:-8] + struct.pack("<2I", 2, 0)
    install("glslang", WORKS + " # upgraded")
    program.with_name("header").write_bytes(newer)
    gpu.compiler.cache_clear()
    assert gpu.compile_glsl(NAMED) == newer


@pytest.mark.vulkan
def test_without_a_compiler_auto_runs_on_numpy_and_names_the_command(install, monkeypatch):
    monkeypatch.delenv("PYNCNN_VK_DEVICE", raising=False)
    assert not list(compilers.installed())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = Net.load(doubling.PARAM, doubling.WEIGHTS)
        doubling.check(net)
    assert net.device == "cpu"
    (notice,) = caught
    assert notice.category is RuntimeNotice and str(notice.message).endswith(advice.installing().compiler)
    with pytest.raises(DeviceError, match="compiler was not found"):
        doubling.load()


@pytest.mark.parametrize(
    ("system", "release", "command"),
    [
        ("Darwin", None, "brew install glslang"),
        ("Linux", {"ID": "raspbian", "ID_LIKE": "debian"}, "sudo apt install glslang-tools"),
        ("Linux", {"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "sudo dnf install glslang"),
        ("Linux", {"ID": "alpine"}, "apk add glslang"),
        ("Linux", {"ID": "other"}, "conda install -c conda-forge glslang"),
    ],
)
def test_the_command_suits_the_system(monkeypatch, system, release, command):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: "armv7l")
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert advice.installing().compiler == command


@pytest.mark.parametrize(
    ("system", "machine", "version", "by_pip"),
    [
        ("Windows", "AMD64", "", True),
        ("Windows", "ARM64", "", False),
        ("Darwin", "arm64", "15.2", True),
        ("Darwin", "arm64", "14.7.1", False),
        ("Darwin", "x86_64", "15.2", False),
        ("Linux", "aarch64", "2.34", True),
        ("Linux", "x86_64", "2.4", False),
        ("Linux", "x86_64", "", False),
    ],
)
def test_our_command_is_named_wherever_pip_has_the_library(monkeypatch, system, machine, version, by_pip):
    answers = {
        "system": system,
        "machine": machine,
        "mac_ver": (version,),
        "libc_ver": (version and "glibc", version),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(platform, name, lambda answer=answer: answer)
    assert (advice.installing().compiler == "pyncnn-vk install-compiler") == by_pip
    if not by_pip:
        with pytest.raises(DeviceError, match="pip has no shader compiler"):
            slang_install.install_slang()


@pytest.fixture
def real_libraries():
    if not slang_files.has_a_wheel():
        pytest.skip("slangpy has no wheel for this system")
    folder = gpu.compiler().path.parent
    return [slang_files.library_in(folder, names) for names in (slang_files.COMPILER, slang_files.GLSLANG)]


@pytest.mark.slow
def test_the_command_takes_the_libraries_from_another_pythons_wheel(
    real_libraries, install, monkeypatch, tmp_path
):
    def command():
        with pytest.raises(SystemExit) as ending:
            main(["install-compiler"])
        return ending.value.code

    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert (command(), list((tmp_path / "data").iterdir())) == (1, [])
    with zipfile.ZipFile(tmp_path / "slangpy-0.43.99-cp313-none-any.whl", "w") as wheel:
        for library in real_libraries:
            wheel.write(library, f"slangpy/{library.name}")
        wheel.writestr("slangpy/libsgl.so", "")
        wheel.writestr(
            "slangpy-0.43.99.dist-info/METADATA", "Metadata-Version: 2.1\nName: slangpy\nVersion: 0.43.99\n"
        )
        wheel.writestr("slangpy-0.43.99.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    assert command() == 0
    assert sorted(path.name for path in slang_files.own_folder().iterdir()) == [
        x.name for x in real_libraries
    ]
    assert gpu.compiler().path.parent == slang_files.own_folder()
    assert gpu.compile_glsl(NAMED).startswith(HEADER[:4])
