"""On Windows, redirected output is in the system's code page, which lacks most characters."""

from pathlib import Path

import pytest

from support.processes import run_program


@pytest.mark.parametrize("command", ["info", pytest.param("profile", marks=pytest.mark.vulkan)])
def test_a_name_outside_the_code_page_is_spelt_out(command):
    model = Path("m.param").absolute()
    model.write_text("7767517\n2 2\nInput x 0 1 x 0=4\nReLU 层 1 1 x y\n", encoding="utf-8")
    done = run_program("-m", "pyncnn_vk", command, str(model), PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert "\\u5c42" in done.stdout
