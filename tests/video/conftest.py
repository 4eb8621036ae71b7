import pytest

from pyncnn_vk import Net
from support.interpolators import BLENDER, DOUBLER, param_of


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def doubler():
    return Net.load(param_of(DOUBLER), b"", device="cpu")


@pytest.fixture(scope="session")
def blender():
    return Net.load(param_of(BLENDER), b"", device="cpu")
