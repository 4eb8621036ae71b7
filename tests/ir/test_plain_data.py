"""Stored plans hold plain data, which can name only the functions that are marked for it."""

import json
import os
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from pyncnn_vk import Picture, ir
from pyncnn_vk.compiler.passes.dump import Dump
from pyncnn_vk.pictures.resize import Resizer
from pyncnn_vk.plan.plain_data import NotPlainError, dumps, loads


def test_values_come_back_equal():
    values = (
        None,
        True,
        2**70,
        -0.1,
        float("inf"),
        "é",
        Fraction(3, 2),
        ir.Window(3),
        Picture(norm=2),
        np.float32(1.5),
    )
    assert loads(dumps(values)) == values
    array = loads(dumps(np.arange(6, dtype=np.float16).reshape(2, 3).T))
    np.testing.assert_array_equal(array, np.array([[0, 3], [1, 4], [2, 5]], np.float16), strict=True)
    np.testing.assert_array_equal(loads(dumps(partial(Resizer().coordinates, 4)))(2), [0.5, 2.5])


@pytest.mark.parametrize(
    "value", [os.system, lambda: 0, ir.evaluate, Dump(), np.array([None]), {"a": 1}, np.load]
)
def test_anything_else_is_not_written(value):
    with pytest.raises(NotPlainError):
        dumps(value)


@pytest.mark.parametrize(
    "stored",
    [
        ["function", "os", "system"],
        ["function", "pyncnn_vk.sources", "os.system"],
        ["function", "pyncnn_vk.gpu.disk_cache", "write_file"],
        ["function", "pyncnn_vk.__main__", "main"],
        ["record", "subprocess", "Popen", "true"],
        ["record", "pyncnn_vk.gpu.compilers", "ctypes.CDLL", "true"],
        ["record", "pyncnn_vk.compiler.passes.dump", "Dump"],
        ["array", "O", [1], "AAAAAAAAAAA="],
        ["numpy", "load"],
    ],
)
def test_a_text_can_name_nothing_else(stored):
    with pytest.raises((NotPlainError, KeyError)):
        loads(json.dumps([[stored], {"object": 0}]).encode())
