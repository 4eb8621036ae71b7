"""`install()` and the launcher, in processes of their own."""

import json
import re
from pathlib import Path

import numpy as np

from pyncnn_vk.layers.loading.random_weights import random_weights
from support.processes import run_program, run_python

ROOT = Path(__file__).resolve().parents[2]
CLASSIFIER = b"""7767517
4 4
Input in 0 1 data
YoloV5Focus f 1 1 data focus
Convolution c 1 1 focus conv 0=4 1=3 6=432
InnerProduct i 1 1 conv fc 0=5 2=80
"""
# The wheel's own classifier and custom layer, on local files.
ZOO_PROGRAM = """
import sys
import numpy as np
import ncnn
from ncnn.model_zoo import shufflenetv2, yolov5

class Net(ncnn.Net):
    def load_param(self, path):
        self.opt.use_fp16_storage = False  # on some CPUs the wheel would round InnerProduct's weights
        self.register_custom_layer(
            "YoloV5Focus", yolov5.YoloV5Focus_layer_creator, yolov5.YoloV5Focus_layer_destroyer
        )
        return super().load_param(path)

print(ncnn.Mat.__module__)
ncnn.Net = Net
shufflenetv2.get_model_file = lambda name: sys.argv[1] + name[name.rindex("."):]
classify = shufflenetv2.ShuffleNetV2(target_size=8)
print(classify(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).tolist())
classify.net.clear()
"""


def test_the_launcher_runs_the_wheels_model_zoo_with_the_wheels_results(tmp_path):
    (tmp_path / "m.param").write_bytes(CLASSIFIER)
    (tmp_path / "m.bin").write_bytes(random_weights(CLASSIFIER, layers={"YoloV5Focus": np.abs}))
    (tmp_path / "zoo.py").write_text(ZOO_PROGRAM)
    scores = {}
    for launcher in [[], ["-m", "pyncnn_vk.compat"]]:
        done = run_program(*launcher, tmp_path / "zoo.py", tmp_path / "m")
        assert done.returncode == 0, done.stderr
        module, printed = done.stdout.splitlines()
        scores[module] = json.loads(printed)
    assert np.ptp(scores["ncnn.ncnn"]) > 0.01
    np.testing.assert_allclose(scores["pyncnn_vk.compat.mat"], scores["ncnn.ncnn"], atol=1e-5)


def test_install_needs_no_wheel_and_may_be_repeated():
    done = run_python("""
        import importlib.metadata, importlib.util, os, sys
        import pyncnn_vk.compat as compat
        sys.path[:] = [path for path in sys.path if not os.path.isdir(os.path.join(path, "ncnn"))]
        assert importlib.util.find_spec("ncnn") is None
        compat.install()
        compat.install()
        import ncnn as outer
        from ncnn import ncnn
        from ncnn.ncnn import Mat
        assert outer.Net is ncnn.Net is compat.Net and Mat is compat.Mat
        assert importlib.metadata.version("ncnn") == outer.__version__
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_install_after_the_wheel_was_imported_warns():
    done = run_python("""
        import ncnn, pyncnn_vk.compat as compat
        compat.install()
        import ncnn
        assert ncnn.Net is compat.Net
    """)
    assert done.returncode == 0 and "imported before install()" in done.stderr


def test_both_programs_in_the_docs_give_the_same_picture(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PYNCNN_VK_DEVICE", "cpu")
    page = (ROOT / "docs" / "moving-from-ncnn.md").read_text(encoding="utf-8")
    programs = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "upscale2x" in code]
    drop_in, native = {}, {}
    for code, names in zip(programs, (drop_in, native), strict=True):
        exec(code, names)
    assert native["y"].shape == (3, 48, 64)
    np.testing.assert_allclose(drop_in["y"], native["y"], atol=1e-5)
