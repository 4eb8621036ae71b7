"""Inputs from PyTorch and DLPack, and resident results handed back to them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyncnn_vk import InputError, Net

DOUBLE = b"7767517\n2 2\nInput in 0 1 in0\nBinaryOp twice 1 1 in0 out0 0=2 1=1 2=2.0\n"
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4) / 4


class OnlyDLPack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class FirstProtocol(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


class OnGpu(OnlyDLPack):
    """Like CuPy, it refuses an implicit copy and makes one that is asked for."""

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion is not allowed")

    def __dlpack__(self, dl_device=None, copy=None, **options):
        if (dl_device, copy) != ((1, 0), True):
            raise BufferError("the tensor is on a GPU")
        return self.source.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0


@pytest.fixture(scope="module")
def net():
    return Net.load(DOUBLE, b"", device="cpu")


@pytest.mark.parametrize("wrapper", [OnlyDLPack, FirstProtocol, OnGpu])
def test_a_dlpack_object_is_an_input(net, wrapper):
    assert_array_equal(net.extract("out0", wrapper(X.T)), 2 * X.T)
    assert_array_equal(net.extract("out0", {"in0": [wrapper(X), wrapper(-X)]}, batch=True), [2 * X, -2 * X])


def test_numpys_bfloat16_is_an_input(net):
    assert_array_equal(net.extract("out0", X.astype(ml_dtypes.bfloat16)), 2 * X)


def test_a_dlpack_object_of_complex_numbers_is_refused(net):
    with pytest.raises(InputError, match="real numbers"):
        net.extract("out0", OnlyDLPack(X.astype(np.complex64)))


def test_pytorchs_tensors_go_in_and_come_out(net):
    torch = pytest.importorskip("torch", reason="needs the convert extra")
    x = torch.tensor(X)
    short = x.bfloat16()
    for value in x.clone().requires_grad_() * 1, short, OnlyDLPack(short), FirstProtocol(short):
        assert_array_equal(net.extract("out0", value), 2 * X)
    assert torch.equal(torch.from_dlpack(net.extract("out0", x, resident=True)), 2 * x)


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_a_device_array_gives_dlpack_a_copy(device):
    result = Net.load(DOUBLE, b"", device=device).extract("out0", X, resident=True)
    first, second = np.from_dlpack(result), np.from_dlpack(result)
    assert_array_equal(first, 2 * X)
    assert not np.shares_memory(first, second)
    with pytest.raises(BufferError):
        result.__dlpack__(copy=False)
