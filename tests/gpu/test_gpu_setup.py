"""Finding devices, limiting them, compiling shaders, and the start and end of a process."""

import os
from dataclasses import replace

import pytest

from pyncnn_vk import gpu
from pyncnn_vk.capabilities import BUDGETS, Capabilities
from pyncnn_vk.errors import DeviceError
from pyncnn_vk.gpu import glsl
from pyncnn_vk.gpu.disk_cache import DiskCache
from support.processes import run_python

pytestmark = pytest.mark.vulkan

EMPTY = "#version 450\nvoid main() {}\n"
OPENED = f"""
device = gpu.open_device(gpu.choose_device(None))
(pipeline,) = device.pipelines([gpu.PipelineSpec(gpu.compile_glsl({EMPTY!r}), ())])
buffer = device.buffer(64, "upload")
submission = device.submission([device.record([gpu.Dispatch(pipeline, [], b"", (64, 1, 1))])])
"""


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("PYNCNN_VK_LIMITS", raising=False)


def python(*parts, **environment):
    return run_python("import os, sys", "from pyncnn_vk import gpu", *parts, **environment)


def test_choosing():
    best = gpu.choose_device(None)
    assert best == gpu.choose_device(best.index) == gpu.choose_device(str(best.index))
    assert gpu.choose_device(best.name[1:].upper()).name == best.name
    for wanted in (99, -1, "99", "", "no such device"):
        with pytest.raises(DeviceError, match="The devices are 0: "):
            gpu.choose_device(wanted)


def test_limits_only_lower(monkeypatch):
    real = gpu.choose_device(None).capabilities
    monkeypatch.setenv("PYNCNN_VK_LIMITS", "minimum")
    kept = {name: getattr(real, name) for name in (*BUDGETS, "software")}
    assert gpu.choose_device(None).capabilities == Capabilities(**kept)
    limits = (
        "fp16_storage=0, binding_bytes=65536,storage_buffers=99,offset_alignment=1,matrix=1,host_import=0"
    )
    monkeypatch.setenv("PYNCNN_VK_LIMITS", limits)
    info = gpu.choose_device(None)
    lowered = {"fp16_storage": False, "matrix": None, "int8_matrix": None, "binding_bytes": 65536}
    assert info.capabilities == replace(real, **lowered)
    assert not gpu.open_device(info).info.host_import


@pytest.mark.parametrize(
    "entry",
    [
        "least",
        "cores",
        "cores=0",
        "cores=-1",
        "matrix=2",
        "software=0",
        "offset_alignment=24",
        "offset_alignment=512",
    ],
)
def test_bad_limits(monkeypatch, entry):
    monkeypatch.setenv("PYNCNN_VK_LIMITS", entry)
    with pytest.raises(DeviceError, match=f"PYNCNN_VK_LIMITS: '{entry}'"):
        gpu.list_devices()


def test_compile_errors_quote_the_line():
    with pytest.raises(DeviceError, match=r"(?s)undeclared.*3 \| int x = nothing;"):
        gpu.compile_glsl("#version 450\nvoid main() {\nint x = nothing;\n}")


def test_spirv_cache_spares_the_compiler_and_survives_damage(tmp_path, monkeypatch):
    code = gpu.compile_glsl(EMPTY)
    assert code[:8] == bytes.fromhex("0302230700030100")  # the magic number, and version 1.3
    (stored,) = tmp_path.glob("spirv/*")
    stored.write_bytes(stored.read_bytes()[:-4])
    assert gpu.compile_glsl(EMPTY) == code
    with monkeypatch.context() as patch:
        patch.setattr(glsl.compiler(), "compile", None)
        assert gpu.compile_glsl(EMPTY) == code
    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(stored))  # a file, so nothing can be written under it
    assert gpu.compile_glsl(EMPTY) == code


def test_a_cache_file_in_the_wrong_place_is_ignored(tmp_path):
    cache = DiskCache("swapped", 300)
    cache.write("a", b"first")
    cache.write("b", b"second")
    one, other = tmp_path.glob("swapped/*")
    other.write_bytes(one.read_bytes())
    assert (cache.read("a"), cache.read("b")) in [(b"first", None), (None, b"second")]


def test_disk_cache_drops_the_oldest(tmp_path):
    DiskCache("small", 300).write("old", bytes(200))
    os.utime(next(tmp_path.glob("small/*")), (1, 1))
    cache = DiskCache("small", 300)
    cache.write("new", bytes(200))
    assert (cache.read("old"), cache.read("new")) == (None, bytes(200))


def test_without_a_loader():
    done = python("""
        assert "vulkan" not in sys.modules
        class NoLoader:
            def find_spec(self, name, *_):
                if name == "vulkan":
                    raise OSError("no library")
        sys.meta_path.insert(0, NoLoader())
        gpu.list_devices()
    """)
    assert "DeviceError: The Vulkan loader is not installed" in done.stderr


def test_without_a_driver_or_the_validation_layer(tmp_path):
    missing = str(tmp_path / "missing.json")
    done = python("gpu.list_devices()", VK_DRIVER_FILES=missing, VK_ICD_FILENAMES=missing)
    assert "DeviceError: No Vulkan driver" in done.stderr
    done = python("gpu.list_devices()", PYNCNN_VK_VALIDATE="1", VK_LAYER_PATH=str(tmp_path))
    assert "DeviceError: PYNCNN_VK_VALIDATE is set" in done.stderr


def test_exit_with_a_busy_daemon_thread_is_clean_and_saves_pipelines(tmp_path):
    busy = """
        import threading
        started = threading.Event()
        def work():
            while True:
                submission.run()
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    for _ in range(2):  # the second process loads what the first saved
        done = python(OPENED, busy)
        assert (done.returncode, done.stderr) == (0, "")
        assert len(list(tmp_path.glob("pipelines/*"))) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_harms_nothing():
    fork = """
        if os.fork() == 0:
            for use in (submission.run, gpu.list_devices, device.check_usable, lambda: buffer.array):
                try:
                    use()
                except Exception as error:
                    print("spawn" in str(error), flush=True)
            del submission, buffer
            os._exit(0)
        print(os.wait()[1])
        submission.run()
    """
    done = python(OPENED, fork)
    assert (done.returncode, done.stdout.split()) == (0, ["True"] * 4 + ["0"])
