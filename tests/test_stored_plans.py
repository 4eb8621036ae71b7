"""A plan on disk spares a later Net the compiler, and is never stale, misread or able to run code."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

import pyncnn_vk
from pyncnn_vk import (
    DeviceError,
    InputError,
    ModelError,
    Net,
    Picture,
    RuntimeNotice,
    background,
    custom,
    gpu,
    sources,
)
from pyncnn_vk.autotune import verdicts
from pyncnn_vk.backends import opening, plan_finder, plan_store, weight_files
from pyncnn_vk.backends.compiling import Compiler
from pyncnn_vk.gpu import disk_cache
from pyncnn_vk.layers.loading import loader
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import contents
from pyncnn_vk.net import planner_of
from pyncnn_vk.plan import file_format
from pyncnn_vk.plan.compiled import Weight, WeightPart, aligned
from pyncnn_vk.plan.formulas import HostFunctions
from support.graphs import written_graph
from support.harness import assert_close, load, random_array
from support.processes import run_python
from support.series import little_room, plans_on_disk

pytestmark = pytest.mark.vulkan

PARAM = written_graph("Convolution 1 1 x a 0=32 1=3 4=1 5=1 6=2304 9=1; Interp 1 1 a y 0=2 1=1.5 2=1.5")
WEIGHTS = random_weights(PARAM)
ROOT = Path(pyncnn_vk.__file__).parent.parent


def picture(side):
    return random_array(np.random.default_rng(side), (8, side, side + 1))


X = picture(6)


@pytest.fixture(autouse=True)
def plans():
    with plans_on_disk():
        yield disk_cache.cache_folder() / "plans"


def compilations(*inputs, model=(PARAM, WEIGHTS), **options):
    """How many plans a new Net compiles for the inputs. Its results are checked."""
    with load(*model, precision="fp32", **options) as net:
        for x in inputs or [X]:
            assert_close(net.extract("y", x), load(*model, device="cpu", **options).extract("y", x))
        return planner_of(net).backend.compilations


def test_a_warm_start_imports_neither_the_compiler_nor_the_layers():
    script = """
        import sys
        import numpy as np
        from pyncnn_vk import Net, bundled
        net = Net.load(bundled("upscale2x.param"), device="vulkan", precision="fp32")
        print(net.extract("out0", np.arange(48).reshape(3, 4, 4) / 48).tobytes().hex())
        ours = [f"pyncnn_vk.{part}" for part in ("compiler.pipeline", "ir", "layers")]
        print([x for x in ("jinja2", "PIL", "rich", *ours) if x in sys.modules])
        print("_session" in vars(sys.modules["pyncnn_vk.gpu"].compiler()))
    """.replace("\n        ", "\n")
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).splitlines()
        for _ in "ab"
    )
    assert "jinja2" in cold[1]
    assert warm == [cold[0], "[]", "False"]


def test_the_driver_starts_before_numpy_is_imported():
    done = run_python("""
        from pyncnn_vk import background
        from pyncnn_vk.backends import devices
        real = devices.chosen
        devices.chosen = lambda name: print("numpy" in sys.modules) or real(name)
        devices.open_ahead("vulkan")
        background.wait()
    """)
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.fixture
def slow_to_open(monkeypatch):
    """The device seems to be opening during every load."""
    monkeypatch.setattr(opening, "is_opening", lambda: True)


def test_plans_and_weights_are_read_while_the_device_opens(slow_to_open, monkeypatch):
    inputs = [picture(side) for side in (6, 7, 8)]
    assert compilations(*inputs) == 2
    net, reads = load(PARAM, WEIGHTS, precision="fp32"), []
    for module, name in ((file_format, "from_bytes"), (weight_files, "_read_block")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: reads.append(real) or real(*given))
    assert_close(net.extract("y", inputs[2]), load(PARAM, WEIGHTS, device="cpu").extract("y", inputs[2]))
    assert not reads
    assert planner_of(net).backend.compilations == 0


def test_what_was_read_ahead_for_another_device_is_not_used(slow_to_open, monkeypatch):
    assert compilations() == 1
    monkeypatch.setattr(plan_store, "device_key", lambda _: "another driver")
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("kind", ["weights-*", "*-exact-*"])
def test_a_damaged_file_that_is_read_ahead_is_rebuilt(kind, slow_to_open, plans):
    assert compilations() == 1
    (path,) = plans.glob(f"*/{kind}")
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("seed", range(6))
def test_any_choice_of_stored_weights_reaches_its_places(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(weight_files, "PIECE_BYTES", 700)
    rng = np.random.default_rng(seed)
    arrays = {str(n): rng.integers(1, 256, rng.choice([4, 256, 300, 2000]), np.uint8) for n in range(40)}
    weights, files = [Weight(key, x.size) for key, x in arrays.items()], weight_files.WeightFiles(tmp_path)

    def packed(wanted):
        return ([WeightPart(n, 0, arrays[x.key], x.key == "7") for n, x in enumerate(wanted)] for _ in "a")

    assert files.add(weights[::3] if seed % 2 else weights, packed) and files.add(weights, packed)
    wanted = [x for x in weights if x.key == "7" or rng.random() < 0.8][:: -1 if seed == 4 else 1]
    *offsets, end = accumulate((aligned(x.nbytes) for x in wanted), initial=0)
    memory, overflowed = np.zeros(end, np.uint8), []
    for parts in files.source(wanted)(wanted):
        for number, start, data, overflows in parts:
            memory[offsets[number] + start :][: data.size] = data
            overflowed += [wanted[number].key] * overflows
    assert overflowed == ["7"]
    for weight, offset in zip(wanted, offsets, strict=True):
        np.testing.assert_array_equal(memory[offset : offset + weight.nbytes], arrays[weight.key])


def test_a_stored_plan_takes_new_results_only_from_its_own_functions(plans):
    assert compilations(picture(6), picture(7)) == 2
    (path,) = plans.glob("*/*-range-*")
    data = disk_cache.peek(path)
    plan = file_format.from_bytes(data)
    plan.functions.known[0][123456,] = 7
    assert file_format.with_known_results(data, plan.functions) == file_format.to_bytes(plan) != data
    assert file_format.with_known_results(data, HostFunctions()) is None


@pytest.fixture
def loads(monkeypatch):
    """Gets an entry whenever a model's layers are loaded."""
    calls, real = [], loader.load_layers
    monkeypatch.setattr(loader, "load_layers", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def test_a_known_model_loads_its_layers_only_when_a_call_needs_them(tmp_path, loads):
    param = b"7767517\n3 3\nInput i 0 1 x 0=7 1=6 2=8\nConvolution c 1 1 x a 0=4 1=1 6=32\nAbsVal b 1 1 a y"
    weights, path = random_weights(param), tmp_path / "m.param"
    path.write_bytes(param)
    expected = load(param, weights, device="cpu").run(X, ["a", "y"])
    first = load(path, weights, precision="fp32")
    first.extract("y", X)
    loads.clear()
    net = load(path, weights, precision="fp32")
    path.write_bytes(b"replaced")
    assert (net.input_names, net.output_names, net.input_shapes) == (["x"], ["y"], {"x": (8, 6, 7)})
    assert_close(net.extract("y", X), expected["y"])
    assert not loads
    assert_close(net.extract("a", X), expected["a"])
    with pytest.raises(InputError, match=r"m\.param has no blob 'z'"):
        net.extract("z", X)
    assert len(loads) == 1
    assert_close(pickle.loads(pickle.dumps(net)).extract("y", X), expected["y"])


def test_a_model_that_warns_or_fails_does_so_at_every_load():
    for _ in range(2):
        with pytest.warns(RuntimeNotice, match="is too long"):
            Net.load(PARAM, WEIGHTS + bytes(4), device="vulkan", allow_unused_weights=True)
        with pytest.raises(ModelError, match="is too long"):
            load(PARAM, WEIGHTS + bytes(4))


def test_a_damaged_outline_is_made_again(plans, loads):
    load(PARAM, WEIGHTS)
    for path in plans.with_name("outlines").iterdir():
        path.write_bytes(disk_cache.sealed(path, b"[["))
    loads.clear()
    assert [load(PARAM, WEIGHTS).output_names for _ in range(2)] == [["y"], ["y"]] and len(loads) == 1


def test_a_stored_range_serves_shapes_that_it_never_saw():
    assert compilations(picture(6), picture(8)) == 2
    assert compilations(picture(10), picture(12), picture(6)) == 0


def test_programs_that_each_see_one_shape_come_to_share_a_range():
    assert [compilations(picture(side)) for side in (6, 8, 10, 12, 14)] == [1, 1, 1, 0, 0]


def test_one_changed_byte_is_another_model(tmp_path):
    param, weights = tmp_path / "m.param", tmp_path / "m.bin"
    param.write_bytes(PARAM)
    weights.write_bytes(WEIGHTS)
    assert [compilations(model=[param]) for _ in range(2)] == [1, 0]
    before, earlier = weights.stat(), load(param, precision="fp32")
    with weights.open("r+b") as file:
        file.seek(4003)
        file.write(bytes([WEIGHTS[4003] ^ 0x80]))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compilations(model=[param]) == 1
    assert_close(earlier.extract("y", X), load(PARAM, WEIGHTS, device="cpu").extract("y", X))


def test_a_large_file_is_read_in_pieces_and_pickles_as_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "_PIECE_BYTES", 1000)
    (tmp_path / "m.bin").write_bytes(WEIGHTS)
    assert [compilations(model=(PARAM, source)) for source in (WEIGHTS, tmp_path / "m.bin")] == [1, 0]
    stored = pickle.dumps(load(PARAM, tmp_path / "m.bin"))
    assert WEIGHTS in stored and b"Contents" not in stored


@pytest.mark.parametrize("change", ["sources", "driver", "options", "switch", "pictures"])
def test_whatever_a_plan_depends_on_is_in_its_key(monkeypatch, change):
    assert compilations() == 1
    if change == "sources":
        monkeypatch.setattr(verdicts, "sources_digest", lambda: "edited")
    elif change == "driver":
        info = replace(gpu.choose_device(None), driver="newer")
        monkeypatch.setattr(gpu, "choose_device", lambda _: info)
    elif change == "switch":
        monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "chains")
    elif change == "pictures":
        param, pixels = written_graph("AbsVal 1 1 x y"), np.full((4, 4, 3), 10, np.uint8)
        for norm in (1, 2, 1):
            assert (load(param).extract("y", pixels, pictures={"x": Picture(norm=norm)}) == 10 * norm).all()
        return
    assert compilations(fuse=change != "options") == 1


def test_the_hash_of_the_sources_covers_python_and_shaders(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_PACKAGE", str(tmp_path / "package"))
    monkeypatch.setattr(
        sources, "SHADER_FOLDERS", [str(tmp_path / "package/shaders"), str(tmp_path / "shaders")]
    )
    files, digests = [tmp_path / "package/part/a.py", tmp_path / "shaders/include/b.glsl"], set()
    for file in files:
        file.parent.mkdir(parents=True)
    for file, text in [(files[0], "1"), (files[1], "1"), (files[0], "2"), (files[1], "2")]:
        file.write_text(text)
        digests.add(sources.sources_digest.__wrapped__())
    assert len(digests) == 4


@pytest.mark.parametrize("kind", ["exact", "weights"])
@pytest.mark.parametrize(
    "damage", ["first byte", "a middle byte", "last byte", "cut", "empty", "gone", "forged"]
)
def test_a_damaged_entry_is_rebuilt(plans, kind, damage):
    assert compilations() == 1
    (path,) = plans.glob(f"*/*{kind}*")
    data = bytearray(path.read_bytes())
    if damage.endswith("byte"):
        data[{"first": 0, "a": len(data) // 2, "last": -1}[damage.split()[0]]] ^= 1
    path.write_bytes(
        {"cut": data[:-9], "empty": b"", "forged": disk_cache.sealed(path, b"\1\0\0\0[]")}.get(damage, data)
    )
    if damage == "gone":
        path.unlink()
    assert [compilations(), compilations()] == [1, 0]


def test_the_folder_keeps_to_its_limit_and_drops_the_oldest(plans, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_PLAN_CACHE_MB", "1")
    param = written_graph("InnerProduct 1 1 x y 0=200 2=67200")
    models = [(param, random_weights(param, seed)) for seed in range(6)]
    assert [compilations(model=model) for model in models] == [1] * 6
    assert sum(path.stat().st_size for path in plans.glob("*/*")) <= 1 << 20
    assert [compilations(model=models[number]) for number in (5, 0)] == [0, 1]

    shutil.rmtree(plans)
    large = written_graph("InnerProduct 1 1 x y 0=600 2=201600")
    assert compilations(model=(large, random_weights(large))) == 1
    assert all(path.name.endswith("-fact.cache") for path in plans.glob("*/*"))
    monkeypatch.setenv("PYNCNN_VK_PLAN_CACHE_MB", "lots")
    with pytest.raises(DeviceError, match="PYNCNN_VK_PLAN_CACHE_MB must be a whole number"):
        compilations()


def test_a_folder_that_cannot_be_written_costs_only_time(plans):
    plans.write_text("a file in its place")
    try:
        assert [compilations(), compilations()] == [1, 1]
    finally:
        plans.unlink()


def test_a_custom_layer_keeps_its_model_off_the_disk():
    def scaling(factor):
        return {"Scaled": type("Scaled", (custom.Layer,), {"lower": lambda self, x: x * factor})}

    model = written_graph("Scaled 1 1 x y"), b""
    assert [compilations(model=model, layers=scaling(factor)) for factor in (2, 3)] == [1, 1]


def test_a_stored_plan_repeats_its_layers_warnings():
    model = written_graph("Input 0 1 w; Gemm 2 1 x w y")
    for _ in range(2):
        with pytest.warns(RuntimeNotice, match="converted wrongly"):
            load(model).run({"x": np.ones((2, 3, 4)), "w": np.ones((4, 5))})


def test_no_call_waits_for_a_plan_that_only_makes_it_faster(monkeypatch):
    def held_up(*arguments):
        assert go_on.wait(60)
        return real(*arguments)

    monkeypatch.setattr(plan_finder, "_REPEATS_TO_SPECIALISE", 2)
    monkeypatch.setattr(plan_finder, "_SECONDS_BEFORE_COMPILING", 0)
    net, go_on, real = load(PARAM, WEIGHTS, precision="fp32"), threading.Event(), Compiler.compile
    backend, interval = planner_of(net).backend, sys.getswitchinterval()
    net.run(picture(8))
    first = net.extract("y", X)
    monkeypatch.setattr(Compiler, "compile", held_up)
    for _ in range(6):
        np.testing.assert_array_equal(net.extract("y", X), first)
    assert backend.executables()[-1].plan.follows_shapes
    go_on.set()
    background.wait()
    np.testing.assert_array_equal(net.extract("y", X), first)
    assert not backend.executables()[-1].plan.follows_shapes and sys.getswitchinterval() == interval


def test_a_process_exits_while_such_a_plan_is_being_made():
    script = """
        import atexit, threading, time
        import numpy as np
        from pyncnn_vk import Net, bundled
        net = Net.load(bundled("upscale2x.param"), device="vulkan", precision="fp32")
        from pyncnn_vk.backends import compiling, plan_finder
        plan_finder._REPEATS_TO_SPECIALISE, plan_finder._SECONDS_BEFORE_COMPILING = 1, 0
        net.run(np.ones((3, 4, 4))), net.run(np.ones((3, 5, 5)))
        started, exiting, real = threading.Event(), threading.Event(), compiling.Compiler.compile
        def compile(*arguments):
            started.set(), exiting.wait(), time.sleep(0.2)
            return real(*arguments)
        compiling.Compiler.compile = compile
        atexit.register(exiting.set)
        net.run(np.ones((3, 5, 5)))
        started.wait()
    """.replace("\n        ", "\n")
    ending = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, timeout=120)
    assert (ending.returncode, ending.stderr) == (0, b"")


def test_stored_ranges_are_made_ready_beside_a_stream(monkeypatch):
    with little_room():
        assert compilations(*map(picture, (6, 8, 20, 50))) == 4
    net = load(PARAM, WEIGHTS, precision="fp32")
    net.run(picture(6)), net.run(picture(8))
    background.wait()
    monkeypatch.setattr(plan_finder, "Executable", None)
    for x in picture(50), picture(20):
        assert_close(net.extract("y", x), load(PARAM, WEIGHTS, device="cpu").extract("y", x))


def test_what_upscale_learns_of_a_model_is_stored(monkeypatch):
    from pyncnn_vk.upscaling import upscaler

    def upscaled():
        net = load(pyncnn_vk.bundled("upscale2x.param"), precision="fp32")
        return pyncnn_vk.upscale(net, np.arange(108, dtype=np.uint8).reshape(6, 6, 3)), planner_of(
            net
        ).backend

    first, _ = upscaled()
    for name in ("measure", "gives_a_correction"):
        monkeypatch.setattr(upscaler, name, lambda *_: pytest.fail("it was worked out again"))
    second, backend = upscaled()
    np.testing.assert_array_equal(second, first)
    assert backend.compilations == 0
