from pathlib import Path
from types import SimpleNamespace

import pytest

from pyncnn_vk.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command line, and returns its exit status and what it printed."""

    def call(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    return call


@pytest.fixture
def write_model():
    """Writes m.param from layer lines, and an empty m.bin."""

    def write(*layers):
        blobs = sum(int(layer.split()[3]) for layer in layers)
        Path("m.param").write_text("\n".join(["7767517", f"{len(layers)} {blobs}", *layers, ""]))
        Path("m.bin").write_bytes(b"")

    return write
