"""The shaders as they are written for Metal. tools/checks/check_metal.py translates them all."""

from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk.gpu import glsl, pipelines
from pyncnn_vk.gpu.adapter import Adapter
from pyncnn_vk.layers.loading.random_weights import random_weights
from support import driver
from support.gpus import pose_as_a_gpu
from support.harness import assert_close, load, random_array

pytestmark = [pytest.mark.vulkan, pytest.mark.slow]

DECORATE, NO_CONTRACTION, TYPE_ARRAY, SPEC_CONSTANTS = 71, 42, 28, (50, 52)
PARAM = b"""7767517
10 10
Input in 0 1 x
Convolution wider 1 1 x p 0=8 1=1 6=32
ConvolutionDepthWise chained 1 1 p q 0=8 1=3 4=1 6=72 7=8
Reshape rows 1 1 q r 0=8 1=-1
LSTM lstm 1 1 r a 0=8 1=256
LayerNorm norm 1 1 a b 0=8
UnaryOp sin 1 1 b c 0=9
MultiHeadAttention attention 1 1 c d 0=8 1=2 2=64
Softmax softmax 1 1 d e 0=1 1=1
Reduction sum 1 1 e y 0=2 1=0 -23303=1,0 5=1
"""


def instructions_of_a_right_run(monkeypatch, **traits):
    codes = []
    weights, x = random_weights(PARAM), random_array(np.random.default_rng(0), (4, 6, 6))
    with monkeypatch.context() as patch:
        driver.forget_devices(patch)
        pose_as_a_gpu(patch)
        real = Adapter._capabilities
        patch.setattr(Adapter, "_capabilities", lambda adapter: replace(real(adapter), **traits))

        def create(create, device, info, *rest):
            codes.append(pipelines.ffi.buffer(info.pCode, info.codeSize)[:])
            return create(device, info, *rest)

        driver.wrap(patch, "vkCreateShaderModule", create)
        with load(PARAM, weights, precision="fp32") as net:
            assert_close(net.extract("y", x), load(PARAM, weights, device="cpu").extract("y", x))
    return [list(glsl.instructions(code)) for code in codes]


def is_precise(shader):
    return any(opcode == DECORATE and words[2] == NO_CONTRACTION for opcode, words in shader)


def has_a_specialised_array(shader):
    specialised = {words[2] for opcode, words in shader if opcode in SPEC_CONSTANTS}
    return any(opcode == TYPE_ARRAY and words[3] in specialised for opcode, words in shader)


def test_only_metal_does_without_precise_and_specialised_arrays(monkeypatch):
    usual = instructions_of_a_right_run(monkeypatch, metal=False, needs_literal_sizes=False)
    assert any(map(is_precise, usual)) and any(map(has_a_specialised_array, usual))
    for_metal = instructions_of_a_right_run(monkeypatch, metal=True, needs_literal_sizes=True)
    assert for_metal and not any(is_precise(x) or has_a_specialised_array(x) for x in for_metal)
