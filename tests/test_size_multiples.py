import numpy as np
import pytest

from pyncnn_vk import InputError, Net, Picture


def u_net(stride):
    lines = [
        "Input x 0 1 x",
        "Split s 1 2 x a b",
        f"Pooling down 1 1 a c 1={stride} 2={stride}",
        f"Interp up 1 1 c d 0=1 1={stride}.0 2={stride}.0",
        "Concat skip 2 1 b d y",
    ]
    return Net.load("\n".join(["7767517", "5 6", *lines]).encode(), b"", device="cpu")


@pytest.mark.parametrize(("stride", "sizes"), [(2, "46 and 64"), (14, "56 and 70"), (32, "64 and 64")])
def test_the_error_names_the_multiple(stride, sizes):
    with pytest.raises(InputError, match=f"multiples of {stride}, such as {sizes}"):
        u_net(stride).run(np.zeros((3, 45, 64)))
    with pytest.raises(InputError, match=f"multiples of {stride}, such as {sizes}"):
        u_net(stride).run(np.zeros((45, 64, 3), np.uint8), pictures={"x": Picture()})


def test_a_picture_that_is_only_too_small_is_told_of_no_multiple():
    param = b"7767517\n2 2\nInput x 0 1 x\nConvolution c 1 1 x y 0=1 1=3 6=9"
    with pytest.raises(InputError) as refusal:
        Net.load(param, bytes(40), device="cpu").run(np.zeros((1, 2, 2)))
    assert "multiple" not in str(refusal.value)
