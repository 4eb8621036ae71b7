"""The .bin: its tags, its padding, its length and where it is looked for."""

import struct

import numpy as np
import pytest

from pyncnn_vk import InputError, ModelError, Net
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import BinReader, format_param_bin, format_tagged, read_graph
from support.oracle import oracle

# An odd count, so that narrow types need padding before the next buffer.
VALUES = np.array([1, -2, 3, 0, 127], np.float32)
TABLE = np.arange(-128, 128, dtype="<f4")
PARAM = b"7767517\n2 2\nMemoryData first 0 1 a 0=5 21=0\nMemoryData second 0 1 b 0=1\n"
RAW = struct.pack("<f", 7)


def tagged(tag, *arrays):
    body = b"".join(array.tobytes() for array in arrays)
    return struct.pack("<I", tag) + body + bytes(-len(body) % 4)


BUFFERS = {
    "float32": tagged(0, VALUES),
    "float32, other tag": tagged(0x0002C056, VALUES),
    "float16": tagged(0x01306B47, VALUES.astype("<f2")),
    "bfloat16": tagged(0x01348B83, (VALUES.view("<u4") >> 16).astype("<u2")),
    "int8": tagged(0x000D4B38, VALUES.astype("i1")),
    "table": tagged(1, TABLE, (VALUES + 128).astype("u1")),
}
WEIGHTS = BUFFERS["float32"] + RAW


def constants(*files):
    return {name: blob.tolist() for name, blob in Net.load(*files, device="cpu").run({}).items()}


@pytest.mark.parametrize("kind", BUFFERS)
def test_every_tag_is_read_with_its_padding(kind):
    reader = BinReader(BUFFERS[kind] + RAW, "m.bin")
    weights = reader.tagged(5)
    assert weights.tolist() == VALUES.tolist()
    assert (weights.dtype == np.int8) == (kind == "int8")
    assert reader.raw(1).tolist() == [7]
    reader.finish()


@pytest.mark.parametrize("kind", [kind for kind in BUFFERS if kind != "int8"])
def test_every_float_tag_means_what_it_does_in_ncnn(kind):
    expected = oracle.run(PARAM, BUFFERS[kind] + RAW, {}, ["a", "b"])
    assert constants(PARAM, BUFFERS[kind] + RAW) == {name: blob.tolist() for name, blob in expected.items()}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_what_is_written_is_what_is_read(dtype):
    assert format_tagged(VALUES.astype(dtype)) == BUFFERS[dtype]


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_short_file_names_the_layer_that_runs_out(kind):
    whole = BUFFERS[kind] + RAW
    for length, layer in ((0, "first"), (3, "first"), (len(whole) - 5, "first"), (len(whole) - 1, "second")):
        with pytest.raises(ModelError, match=f"'{layer}': the .bin is too short: it has {length} bytes"):
            Net.load(PARAM, whole[:length], device="cpu")


def test_surplus_bytes_are_refused():
    with pytest.raises(ModelError, match="too long: it has 32 bytes, and the layers read only 28"):
        Net.load(PARAM, WEIGHTS + RAW, device="cpu")


def test_the_sibling_is_the_default_for_both_forms(tmp_path):
    (tmp_path / "m.ncnn.param").write_bytes(PARAM)
    (tmp_path / "m.ncnn.param.bin").write_bytes(format_param_bin(read_graph(PARAM).layers))
    with pytest.raises(ModelError, match=r"m\.ncnn\.bin is missing"):
        constants(tmp_path / "m.ncnn.param")
    (tmp_path / "m.ncnn.bin").write_bytes(WEIGHTS)
    assert constants(str(tmp_path / "m.ncnn.param"))["b"] == [7]
    assert constants(tmp_path / "m.ncnn.param.bin")["1"] == [7]


def test_a_buffer_of_the_caller_can_be_reused_after_loading():
    weights = bytearray(WEIGHTS)
    net = Net.load(PARAM, weights, device="cpu")
    weights[:] = bytes(len(weights))
    assert net.extract("b", {}).tolist() == [7]


def test_files_that_are_not_a_model_are_named(tmp_path):
    pointer = tmp_path / "m.bin"
    pointer.write_text("version https://git-lfs.github.com/spec/v1\n")
    for files, error, cause in [
        ((tmp_path / "none.param",), ModelError, "none.param"),
        ((tmp_path,), ModelError, "Cannot read"),
        ((PARAM, pointer), ModelError, "git lfs pull"),
        ((WEIGHTS, PARAM), ModelError, "the .param first"),
        ((PARAM.decode(),), ModelError, "as bytes"),
        ((PARAM,), ModelError, "is missing"),
        ((3,), InputError, "not as int"),
    ]:
        with pytest.raises(error, match=cause):
            Net.load(*files, device="cpu")


def test_random_weights_fit_and_follow_their_seed():
    assert len(constants(PARAM, random_weights(PARAM))["a"]) == 5
    assert random_weights(PARAM, 1) == random_weights(PARAM, 1) != random_weights(PARAM, 2)
