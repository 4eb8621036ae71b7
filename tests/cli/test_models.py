"""Models by name. Every download here comes from the test's own server, on loopback."""

import re
import shutil
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pyncnn_vk import InputError, ModelError, Net, bundled, fetch, upscale
from pyncnn_vk.catalogue import catalogue
from pyncnn_vk.catalogue.entries import git_hash
from pyncnn_vk.cli import realesrgan
from support.harness import load

PARAM, WEIGHTS = (bundled(f"upscale2x.{suffix}").read_bytes() for suffix in ("param", "bin"))
SOURCE = "owner/repository/0123/models/net"


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Serves the bundled model as "tiny", and records what is asked for."""
    state = SimpleNamespace(files={f"/{SOURCE}.param": PARAM, f"/{SOURCE}.bin": WEIGHTS}, asked=[], missing=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            if self.path not in state.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(state.files[self.path]) + state.missing))
            self.end_headers()
            self.wfile.write(state.files[self.path])

        def log_message(self, *arguments):
            pass

    hashes = {"param_hash": git_hash(PARAM), "bin_hash": git_hash(WEIGHTS)}
    tiny = replace(catalogue()["span-x2"], name="tiny", source=SOURCE, megabytes=0.04, **hashes)
    monkeypatch.setitem(catalogue(), "tiny", tiny)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        state.address, state.folder = f"http://127.0.0.1:{http.server_port}", tmp_path / "downloads"
        state.stop = lambda: (http.shutdown(), http.server_close())
        monkeypatch.setenv("PYNCNN_VK_MIRROR", state.address)
        monkeypatch.setenv("PYNCNN_VK_MODELS_DIR", str(state.folder))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        state.stop()


def test_a_model_is_downloaded_once(server, cli):
    assert cli("upscale tiny bundled:sample.png -o large.png --device cpu").status == 0
    assert Net.load(fetch("tiny"), device="cpu").output_names == ["out0"]
    assert cli("info tiny").status == 0
    assert cli("models tiny").out == f"{server.folder / 'tiny.param'}\n"
    assert server.asked == [f"/{SOURCE}.param", f"/{SOURCE}.bin"]
    assert re.search(r"tiny .* yes", cli("models").out)


def test_the_realesrgan_command_downloads_a_model_that_is_named_without_a_folder(server):
    def status(*words):
        with pytest.raises(SystemExit) as ending:
            realesrgan.main(["-i", str(bundled("sample.png")), "-o", "large.png", "-g", "-1", *words])
        return ending.value.code

    assert status() and status("-n", "tiny", "-m", "models")
    assert server.asked == []
    assert not status("-n", "tiny")
    assert Path("large.png").is_file()


def test_the_list_downloads_nothing(server, cli):
    assert re.search(r"realesrgan-x4plus +Real-ESRGAN: photos, 4x +33.4 MB +BSD-3-Clause", cli("models").out)
    assert server.asked == []
    assert not server.folder.exists()


@pytest.mark.parametrize("own", ["tiny", "tiny.param", "tiny/net.param"])
def test_a_file_of_that_name_wins(server, cli, own):
    Path(own).parent.mkdir(exist_ok=True)
    Path(own).write_text("7767517\n1 1\nInput in 0 1 my_own_input\n")
    assert "my_own_input" in cli("info tiny").out
    assert server.asked == []


def test_only_a_listed_name_is_downloaded(server, cli):
    assert "Did you mean 'realesrgan-x4plus'?" in cli("info RealESRGAN_x4plus").err
    assert cli("info tiny.param").status == cli("info models/tiny").status == 1
    with pytest.raises(InputError, match="No model is named"):
        fetch("../tiny")
    assert server.asked == []


@pytest.mark.parametrize(
    ("sent", "missing", "cause"),
    [
        (WEIGHTS[::-1], 0, "hash"),
        (WEIGHTS[:100], 50, "IncompleteRead"),
        (WEIGHTS * 5, 0, "far more"),
        (None, 0, "404"),
    ],
    ids=["altered", "cut", "endless", "absent"],
)
def test_a_bad_download_is_not_kept(server, sent, missing, cause):
    server.folder.mkdir()
    (server.folder / "tiny.param").write_bytes(PARAM)
    server.files, server.missing = {f"/{SOURCE}.bin": sent} if sent else {}, missing
    with pytest.raises(ModelError, match=cause):
        fetch("tiny")
    assert [path.name for path in server.folder.iterdir()] == ["tiny.param"]


def test_a_damaged_file_is_downloaded_again(server):
    weights = fetch("tiny").with_suffix(".bin")
    weights.write_bytes(WEIGHTS[::-1])
    fetch("tiny")
    assert weights.read_bytes() == WEIGHTS


def test_offline_the_error_says_what_to_put_where(server, cli):
    server.stop()
    result = cli("info tiny")
    steps = re.findall(r"(http\S+) as (.+)", result.err)
    assert (result.status, len(steps)) == (1, 2)
    server.folder.mkdir()
    for address, path in steps:
        Path(path).write_bytes(server.files[address.removeprefix(server.address)])
    assert cli("info tiny").status == 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize(("size", "tile"), [((40, 50), None), ((40, 50), 16), ((1, 2), None)])
def test_a_listed_border_applies_to_any_copy_of_the_graph(monkeypatch, device, size, tile):
    param = b"7767517\n2 2\nInput in 0 1 in0\nPooling blur 1 1 in0 out0 0=1 1=7 5=1\n"
    listed = replace(catalogue()["realcugan-x2"], param_hash=git_hash(param))
    monkeypatch.setitem(catalogue(), "realcugan-x2", listed)
    picture = np.random.default_rng(0).random((*size, 3), np.float32)
    for contents, mode in (param, "reflect"), (param.replace(b"blur", b"other"), "edge"):
        padded = np.pad(picture, [(3, 3), (3, 3), (0, 0)], mode)
        expected = np.lib.stride_tricks.sliding_window_view(padded, (7, 7), (0, 1)).mean((3, 4))
        net = load(contents, b"", device=device, precision="fp32")
        np.testing.assert_allclose(upscale(net, picture, tile=tile), expected, atol=1e-5)


def test_every_entry_is_pinned_and_documented():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    for entry in (entry for entry in catalogue().values() if entry.name != "tiny"):
        owner, repository, commit, _ = entry.source.split("/", 3)
        assert all(re.fullmatch("[0-9a-f]{40}", x) for x in (commit, entry.param_hash, entry.bin_hash))
        assert f"{owner}/{repository}" in page


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_hash_is_gits():
    done = subprocess.run(["git", "hash-object", "--stdin"], input=WEIGHTS, capture_output=True, check=True)
    assert git_hash(WEIGHTS) == done.stdout.decode().strip()
