"""A file of the wrong kind gets a message that says what it really is."""

import gzip
import io
import os
import threading
import zipfile

import numpy as np
import pytest

from pyncnn_vk import ModelError, Net
from pyncnn_vk.model import format_param_bin, format_tagged, read_graph

PARAM = b"7767517\n2 2\nInput in 0 1 x\nInnerProduct fc 1 1 x y 0=1 2=2\n"
WEIGHTS = format_tagged(np.array([2, 3], np.float32))


def archive(member):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr(member, b"contents")
    return data.getvalue()


STRANGERS = {
    "empty": b"",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "a web page": b"\n\n<!DOCTYPE html>\n<html lang='en'>",
    "JSON": b'{"error": "Entry not found"}',
    "an ONNX model": b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x00",
    "a PyTorch model": archive("model/data.pkl"),
    "a zip archive": archive("conv.weight"),
    "an archive": gzip.compress(PARAM),
    "a model in another format": (8).to_bytes(8, "little") + b'{"a": 1}',
    "pnnx's own graph": b"7767517\n1 1\npnnx.Input  pnnx_input_0  0 1 0 #0=(1,3,8,8)f32\n",
    "a graph without the first line": PARAM.removeprefix(b"7767517\n"),
}


def load(*files):
    return Net.load(*files, device="cpu")


@pytest.mark.parametrize("kind", STRANGERS)
def test_another_kind_of_file_is_named_in_either_place(kind, tmp_path):
    path = tmp_path / "download"
    path.write_bytes(STRANGERS[kind])
    for files in ((path, WEIGHTS), (PARAM, path)):
        with pytest.raises(ModelError, match=f"download .* It is {kind}"):
            load(*files)


def test_files_in_the_wrong_place_are_named():
    binary = format_param_bin(read_graph(PARAM).layers)
    for files, cause in [
        ((WEIGHTS, PARAM), "It is weights"),
        ((format_tagged(np.ones(2, np.float16)), PARAM), "It is weights"),
        ((np.ones(2, "<f4").tobytes(), PARAM), "it starts with"),  # raw weights have no signature
        ((PARAM, PARAM), r"It is a \.param\."),
        ((binary, binary), r"It is a \.param\.bin"),
    ]:
        with pytest.raises(ModelError, match=rf"{cause}.* Give the \.param first"):
            load(*files)


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"\x08\x08\x12\x07", b"    ", b"\xdd\x85\x76\x00"])
def test_weights_that_start_like_another_file_by_chance_load(start):
    net = load(b"7767517\n1 1\nMemoryData m 0 1 y 0=1", start)
    assert net.extract("y", {}).tobytes() == start


def test_a_short_file_is_told_from_another_models():
    with pytest.raises(ModelError, match=r"too short.* It is cut short"):
        load(PARAM, WEIGHTS[:-4])
    with pytest.raises(ModelError, match=r"too short.* Byte 0 starts no usual buffer.* another model"):
        load(PARAM, np.ones(3, "<f4").tobytes())
    with pytest.raises(ModelError, match=r"line 4.* ends within this line"):
        load(PARAM[:-2], WEIGHTS)


def test_a_folder_is_answered_with_the_models_in_it(tmp_path):
    (tmp_path / "m.param").write_bytes(PARAM)
    with pytest.raises(ModelError, match=r"it is a folder.* 'm\.param'"):
        load(tmp_path)
    with pytest.raises(ModelError, match=r"the \.bin at .* it is a folder"):
        load(PARAM, tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX's special files")
def test_a_pipe_is_read_and_a_device_is_not(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[WEIGHTS], daemon=True).start()
    assert load(PARAM, pipe).extract("y", [1, 1]).tolist() == [5]
    with pytest.raises(ModelError, match="it is a device"):
        load(PARAM, os.devnull)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.filterwarnings("ignore::pyncnn_vk.RuntimeNotice")
def test_names_and_paths_in_any_script_work(device, tmp_path):
    """The layer's name is not UTF-8, and the output's holds a blank that is not ASCII's."""
    folder = tmp_path / "模型 é"
    folder.mkdir()
    names = PARAM.replace(b" x", " 输入".encode()).replace(b" y", " 输\u00a0出".encode())
    (folder / "网络.param").write_bytes(names.replace(b"fc", "全连接".encode("gbk")))
    (folder / "网络.bin").write_bytes(WEIGHTS)
    net = Net.load(folder / "网络.param", device=device)
    assert net.extract("输\u00a0出", {"输入": [1, 1]}).tolist() == [5]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_blank_lines_are_skipped_but_counted(newline):
    spaced = (b"\n" + PARAM.replace(b"\n", b"\n \t\n\n")).replace(b"\n", newline)
    assert [layer.line for layer in read_graph(spaced).layers] == [8, 11]
