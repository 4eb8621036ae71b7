"""Converts a model from Hugging Face for the examples, once. Each module exports one kind of model."""

import importlib
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from urllib.parse import quote

import platformdirs


def converted(name: str, kind: str, *options: str) -> Path:
    """The folder with the model's .param and .bin files. `options` go to the export of the module `kind`."""
    folder = (
        platformdirs.user_cache_path("pyncnn_vk", False)
        / "examples"
        / quote("".join([kind, "-", name, *options]), "")
    )
    if not folder.is_dir():
        print(
            f"Converting {name} into {folder}. This happens once, and takes a few minutes.", file=sys.stderr
        )
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's exporters have many for their own developers
            (draft := Path(scratch, "draft")).mkdir()
            importlib.import_module(f"{__name__}.{kind}").export(name, draft, *options)
            for path in draft.iterdir():
                if path.suffix not in (".param", ".bin"):
                    path.unlink()
            draft.rename(folder)  # last, so that an interrupted conversion starts again
    return folder


def convert(exported: Path, *options: str) -> None:
    """Runs `pyncnn-vk convert`, which writes beside the file and explains any failure."""
    if subprocess.run(
        [sys.executable, "-m", "pyncnn_vk", "convert", exported, *options], stdout=sys.stderr
    ).returncode:
        sys.exit(1)
