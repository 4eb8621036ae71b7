"""A .param whose last layers were cut by hand, with the whole model's .bin."""

import pickle

import numpy as np
import pytest

from pyncnn_vk import ModelError, Net, RuntimeNotice, compat
from pyncnn_vk.cli import main

PARAM = b"7767517\n2 2\nInput x 0 1 x 0=2 1=2 2=4\nConvolution kept 1 1 x y 0=1 1=1 6=4\n"
WEIGHTS = bytes(4) + np.ones(4, "f4").tobytes() + bytes(4) + np.ones(2, "f4").tobytes()
X = np.arange(16, dtype=np.float32).reshape(4, 2, 2)


def test_load_refuses_it_unless_allowed_and_a_pickle_remembers():
    with pytest.raises(ModelError, match="pass allow_unused_weights=True"):
        Net.load(PARAM, WEIGHTS, device="cpu")
    with pytest.warns(RuntimeNotice, match="read only 20. The rest is ignored"):
        net = pickle.loads(pickle.dumps(Net.load(PARAM, WEIGHTS, device="cpu", allow_unused_weights=True)))
    np.testing.assert_array_equal(net.extract("y", X)[0], X.sum(0))


def test_the_drop_in_warns_and_runs():
    net = compat.Net()
    net.load_param_mem(PARAM)
    with pytest.warns(RuntimeNotice, match="The rest is ignored"):
        net.load_model_mem(WEIGHTS)
    extractor = net.create_extractor()
    extractor.input("x", compat.Mat(X))
    np.testing.assert_array_equal(np.array(extractor.extract("y")[1])[0], X.sum(0))


@pytest.mark.filterwarnings("default::pyncnn_vk.RuntimeNotice")
def test_the_command_names_its_own_option(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.param").write_bytes(PARAM)
    (tmp_path / "m.bin").write_bytes(WEIGHTS)
    np.save("x.npy", X)
    for flags, status, said in (
        ([], 1, "add --allow-unused-weights"),
        (["--allow-unused-weights"], 0, "ignored"),
    ):
        with pytest.raises(SystemExit) as stop:
            main(["run", "m.param", "x.npy", "-o", "y.npy", "--device", "cpu", *flags])
        assert stop.value.code == status
        assert said in capsys.readouterr().err
    np.testing.assert_array_equal(np.load("y.npy")[0], X.sum(0))
