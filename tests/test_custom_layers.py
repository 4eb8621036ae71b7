"""Layers that users define, and the stages that host layers cut a run into."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyncnn_vk import InputError, ModelError, Net, RuntimeNotice, custom, ir
from pyncnn_vk.custom import HostLayer, Layer, param
from pyncnn_vk.planning import request

PAGE = Path(__file__).resolve().parent.parent / "docs" / "custom-layers.md"


def model(*lines):
    return "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()


def floats(*values):
    return np.array(values, "<f4").tobytes()


def net_with(definition, line="Mine m 1 1 x y"):
    return Net.load(model(line), device="cpu", layers={"Mine": definition})


class Above(HostLayer):
    threshold: float = param(0, 0.0)

    def forward(self, x):
        kept = x[x > self.threshold]
        x[...] = 0  # must harm nobody
        return kept


class Square(Layer):
    def lower(self, x):
        return x * x


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def load(request):
    return lambda *files, **options: Net.load(*files, device=request.param, precision="fp32", **options)


def test_host_and_device_layers_mix(load):
    lines = "Input in 0 1 x", "Square s 1 1 x squares", "Above a 1 1 squares big 0=99", "Square t 1 1 big y"
    net = load(model(*lines), layers={"Square": Square, "Above": Above})
    results = net.run([3, -10, 11], ["squares", "y"])
    assert results["squares"].tolist() == [9, 100, 121]
    assert results["y"].tolist() == [10000, 14641]
    assert net.extract("y", [1, 2, 3]).shape == (0,)
    assert net.extract("big", [[1, 10], [11, 2]], batch=True).tolist() == [[100], [121]]
    with pytest.raises(InputError, match="one at a time"):
        net.extract("big", [[1, 10], [11, 12]], batch=True)


@pytest.mark.parametrize("base", [HostLayer, Layer])
def test_a_class_reads_parameters_and_weights_in_file_order(load, base):
    class Weigh(base):
        count: int = param(0, 1)

        def load(self, weights):
            self.factors = weights.raw(self.count)

        def forward(self, x):
            return x * self.factors

        def lower(self, x):
            return x * custom.constant(self.factors[None])

    lines = "MemoryData a 0 1 a 0=2", "Weigh w 1 1 x y 0=2", "MemoryData b 0 1 b 0=1"
    results = load(model(*lines), floats(1, 2, 3, 4, 5), layers={"Weigh": Weigh}).run([10, 100])
    assert {name: x.tolist() for name, x in results.items()} == {"a": [1, 2], "y": [30, 400], "b": [5]}


def test_a_function_takes_any_blobs_and_ignores_parameters(load):
    layers = {"Both": lambda a, b: (a + b, (a > b).sum()), "Note": lambda: None, "ReLU": np.negative}
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeNotice)
        net = load(model("Note n 0 0 0=2", "Both b 2 2 a b sum count 3=1", "ReLU r 1 1 sum y"), layers=layers)
    results = net.run({"a": [[1, 5], [7, 9]], "b": [[2, 2]]}, batch=True)
    assert_array_equal(results["y"], np.float32([[-3, -7], [-9, -11]]), strict=True)
    assert_array_equal(results["count"], np.float32([[1], [2]]), strict=True)


def test_results_share_no_memory_with_the_caller_or_the_function(load):
    kept = np.zeros(2, np.float32)

    def reuse(x):
        kept[:] = x
        x[:] = -1
        return kept, kept

    net = load(model("Split s 1 2 x a b", "Reuse r 1 2 a y z"), layers={"Reuse": reuse})
    x = np.float32([1, 2])
    results = list(net.run(x, ["x", "a", "b", "y", "z"]).values())
    net.run(x * 9)
    for result in [*results, x]:
        assert result.tolist() == [1, 2]
        result[:] = 0


def test_constants_are_folded_once_and_never_fed_to_a_plan(monkeypatch):
    lines = (
        "MemoryData m 0 1 stored 0=2",
        "UnaryOp negate 1 1 stored c 0=1",
        "Add host 2 1 x c sum",
        "BinaryOp multiply 2 1 sum c y 0=2",
    )
    net = Net.load(model(*lines), floats(1, 2), device="cpu", layers={"Add": np.add})
    fed, lower = [], request.lower
    monkeypatch.setattr(request, "lower", lambda *call: fed.extend(call[1]) or lower(*call))
    assert net.extract("y", [5, 5]).tolist() == [-4, -6]
    assert fed == ["sum"]
    assert net.extract("sum", [5, 5]).tolist() == [4, 3]
    monkeypatch.setattr(ir.Elementwise, "evaluate", None)
    assert net.extract("sum", [6, 6]).tolist() == [5, 4]


@pytest.mark.parametrize("method", ["__init__", "load", "lower", "forward"])
@pytest.mark.parametrize("error", [KeyError("oops"), ValueError("oops")], ids=repr)
def test_an_exception_is_reported_with_the_layers_place(method, error):
    def fail(*_):
        raise error

    definition = fail if method == "forward" else type("Mine", (Layer,), {method: fail})
    with pytest.raises(ModelError, match=f"line 3, Mine 'm': .*{type(error).__name__}.*oops") as caught:
        net_with(definition).run([1])
    assert caught.value.__cause__ is error


def lowering_to(function):
    return type("Mine", (Layer,), {"lower": staticmethod(function)})


@pytest.mark.parametrize(
    ("definition", "error", "cause"),
    [
        (lambda x: None, ModelError, "real numbers.*not NoneType"),
        (lambda x: x * 1j, ModelError, "real numbers"),
        (lambda x: x.reshape(1, 1, 1, 1, 2), ModelError, "up to 4 axes"),
        (lambda x: (x, x), ModelError, "names 1 outputs but computes 2"),
        (Layer, ModelError, "must define `lower`"),
        (HostLayer, ModelError, "must define `forward`"),
        (lowering_to(lambda x: np.ones(2)), ModelError, "must return tensors"),
        (lowering_to(lambda x: custom.reshape(x, (2, 1))), ModelError, "batch axis"),
        (lowering_to(lambda x: custom.reshape(x, (1, 3))), InputError, "cannot reshape"),
    ],
)
def test_a_wrong_result_is_refused(definition, error, cause):
    with pytest.raises(error, match=f"line 3, Mine 'm': .*{cause}"):
        net_with(definition).run([1, 2])


@pytest.mark.vulkan
def test_the_examples_in_the_docs_print_what_they_say(capsys):
    page = PAGE.read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeNotice)
            exec(example, {"__name__": __name__})
        assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", example)
    assert [name for name in custom.__all__ if not re.search(rf"`{name}\b", page)] == []
