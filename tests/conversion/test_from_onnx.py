"""The direct translation, on small PyTorch functions as the TorchScript exporter writes them.

Each is exported at one size, and then held against PyTorch at a smaller and a larger one. Where the result
claims to need only ncnn, the ncnn wheel runs it too.
"""

import warnings

import numpy as np
import pytest

from pyncnn_vk import InputError, Net
from pyncnn_vk.conversion.converted import beyond_ncnn
from pyncnn_vk.conversion.from_onnx import Unsupported, translate
from pyncnn_vk.model import read_graph
from support.harness import half, load
from support.oracle import oracle

torch = pytest.importorskip("torch", reason="needs the convert extra")
nn, F = torch.nn, torch.nn.functional
torch.manual_seed(0)

TABLE, PLACES = torch.randn(3000, 8), torch.randn(1, 40, 8)


def maps(n):
    return [torch.randn(1, 4, n, n + 6)]


def tokens(n):
    return [torch.randn(1, n, 8)]


def ids_and_mask(n):
    return [torch.randint(2040, 2060, (1, n)), (torch.arange(n) < n - 2).long()[None]]


class Function(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs, *self.parts)


def heads(x):
    return x.view(1, x.shape[1], 2, 4).transpose(1, 2)


def in_windows(x, convolution):
    """As Swin and its kin do: six axes, and then the windows as a batch."""
    _, c, h, w = x.shape
    windows = x.view(1, c, h // 2, 2, w // 2, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, c, 2, 2)
    return (
        convolution(windows).view(1, h // 2, w // 2, -1, 2, 2).permute(0, 3, 1, 4, 2, 5).reshape(1, -1, h, w)
    )


def padded_to_multiples(x, mode):
    return F.pad(x, (0, -x.shape[3] % 4, 1, -x.shape[2] % 5), mode)


def best_rows(x):
    scores, places = x.amax(-1).topk(3)
    return scores, places // 2, places % 3, x.gather(1, places[..., None].expand(-1, -1, 8))


def assigned(x):
    y = x.clone()
    y[:, 1:3] = 2 * x[:, -2:]
    y[..., ::2] = 0
    return y


def relative_bias(x):
    places = torch.arange(x.shape[1])
    return (x @ x.transpose(1, 2)) + TABLE[(places[None] - places[:, None]).abs().clamp(max=5), 0]


def positions_from_padding(ids, mask):
    return F.embedding(ids, TABLE) + F.embedding(mask.cumsum(1) * ids.ne(2051) + 2047, TABLE)


def normalised_by_hand(x):
    centred = x - x.mean(-1, keepdim=True)
    layer_norm = centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
    rms_norm = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
    gain, offset = TABLE[:2]
    return [y for z in (layer_norm, rms_norm) for y in (z, z * gain, z + offset, gain * z + offset)]


# These need only ncnn's layers.
PLAIN = {
    "convolutions": (
        maps,
        nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.PReLU(6), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, 2)
        ),
    ),
    "norms": (
        maps,
        nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU(), nn.InstanceNorm2d(4, affine=True), nn.BatchNorm2d(4)),
    ),
    "pooling": (
        maps,
        lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True), x.mean((2, 3))),
    ),
    "resizing": (
        maps,
        lambda x: (
            F.interpolate(x, scale_factor=1.5),
            F.interpolate(x[..., ::2, 1::2], x.shape[2:], mode="bilinear"),
        ),
    ),
    "shuffling": (maps, lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2).flip(3).roll(1, 2)),
    "slices by size": (
        tokens,
        lambda x: (x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :], x[:, -1], x + PLACES[:, : x.shape[1]]),
    ),
    "positions": (
        ids_and_mask,
        lambda ids, mask: (F.embedding(ids, TABLE) + TABLE[torch.arange(ids.shape[1])]) * mask[..., None],
    ),
    "casts": (
        tokens,
        lambda x: ((3 * x).long().float(), x.relu().bool().float(), x.clamp(min=-1).log_softmax(1)),
    ),
    "norms by hand": (tokens, normalised_by_hand),
    "attention": (
        tokens,
        Function(
            lambda x, linear: F.scaled_dot_product_attention(heads(linear(x)), heads(x), heads(x)),
            nn.Linear(8, 8),
        ),
    ),
    "einsum": (tokens, lambda x: torch.einsum("bhqd,bhkd->bqk", heads(x), heads(x))),
    "lstm": (
        tokens,
        Function(lambda x, lstm: lstm(x)[0], nn.LSTM(8, 3, batch_first=True, bidirectional=True)),
    ),
    "gru": (tokens, Function(lambda x, gru: gru(x, x[:, :1, :3]), nn.GRU(8, 3, batch_first=True))),
    "an output that is read again": (tokens, lambda x: (y := x.sin(), y + 1, x)),
    "windows": (maps, Function(in_windows, nn.Conv2d(4, 3, 1))),
}
BEYOND = {
    "where": (
        tokens,
        lambda x: (
            torch.where((x > 0) & ~(x >= 1) | (x < -1), x.exp(), -x),
            x.masked_fill(x <= x.flip(1), -torch.inf),
        ),
    ),
    "arange": (maps, lambda x: x * torch.arange(1, 2 * x.shape[3], 2) / x.shape[2] ** 0.5),
    "variance": (maps, lambda x: x.var(-1)),
    "expand": (tokens, lambda x: torch.cat([x, x[:, :1].expand(-1, x.shape[1], -1), x.new_ones(x.shape)], 2)),
    "index": (maps, lambda x: (x[:, [3, 0, -2]], x[:, :, [0, 2], [1, 4]], x[0, :, x[0, 0, :, 0].argmax()])),
    "top k": (tokens, best_rows),
    "sort": (tokens, lambda x: x.sort(1, descending=True)),
    "causal": (
        tokens,
        lambda x: F.scaled_dot_product_attention(heads(x), heads(x), heads(x), is_causal=True),
    ),
    "relative bias": (tokens, relative_bias),
    "ids in arithmetic": (ids_and_mask, positions_from_padding),
    "assignment": (tokens, assigned),
    "scatter": (tokens, lambda x: torch.zeros_like(x).scatter(2, x.topk(2)[1], x.topk(2)[0])),
    "constant pads by size": (maps, lambda x: padded_to_multiples(x, "constant")),
    "reflected pads by size": (maps, lambda x: padded_to_multiples(x, "reflect")),
    "nearest exact": (maps, lambda x: F.interpolate(x[:, None], scale_factor=(2, 2, 3))),
}


def converted(folder, inputs, function, opset=17):
    sample, other = inputs(12), inputs(14)
    free = {
        (n, axis)
        for n, x in enumerate(sample)
        for axis in range(x.ndim)
        if x.shape[axis] != other[n].shape[axis]
    }
    names = [f"x{n}" for n in range(len(sample))]
    axes = {
        name: {axis: f"axis{axis}" for number, axis in free if number == n} for n, name in enumerate(names)
    }
    module = (function if isinstance(function, nn.Module) else Function(function)).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"dynamo": False, "opset_version": opset, "input_names": names, "dynamic_axes": axes}
        torch.onnx.export(module, tuple(sample), folder / "m.onnx", **options)
    return translate(folder / "m.onnx", [x.numpy() for x in sample], free)(False), module


def results_of(module, sample):
    with torch.no_grad():
        results = module(*sample)
    return [y.numpy() for y in ([results] if torch.is_tensor(results) else results)]


@pytest.mark.parametrize("name", PLAIN | BEYOND)
def test_a_function_agrees_at_sizes_that_the_translation_never_saw(name, tmp_path):
    torch.manual_seed(1)
    inputs, function = (PLAIN | BEYOND)[name]
    result, module = converted(tmp_path, inputs, function)
    assert (beyond_ncnn(read_graph(result.param)) is None) == (name in PLAIN)
    net = Net.load(result.param, result.weights, device="cpu")
    for size in 6, 20:
        sample = inputs(size)
        expected = {f"out{n}": y for n, y in enumerate(results_of(module, sample))}
        arrays = [x.numpy() for x in sample]
        found = [dict(zip(expected, result.run(net, arrays, len(expected)), strict=True))]
        if name in PLAIN:
            fed = {
                f"in{n}": x[0].astype(np.int32 if inputs is ids_and_mask and not n else np.float32)
                for n, x in enumerate(arrays)
            }
            found.append(
                {
                    blob: y[None]
                    for blob, y in oracle.run(result.param, result.weights, fed, list(expected)).items()
                }
            )
        for results in found:
            for blob, wanted in expected.items():
                wanted = result.as_batch(blob, wanted).astype(np.float32)
                np.testing.assert_allclose(results[blob], wanted, 1e-4, 1e-4, err_msg=blob, strict=True)


@pytest.mark.vulkan
@pytest.mark.parametrize("name", ["ids in arithmetic", "causal", "windows"])
def test_a_batch_agrees_in_fp16_on_the_device(name, tmp_path):
    inputs, function = (PLAIN | BEYOND)[name]
    result, module = converted(tmp_path, inputs, function)
    net = load(result.param, result.weights, precision=half())
    for size in 6, 20:
        items = inputs(size), inputs(size)
        fed = {f"in{n}": torch.cat(parts) for n, parts in enumerate(zip(*items, strict=True))}
        expected = np.concatenate([results_of(module, item)[0] for item in items])
        np.testing.assert_allclose(net.extract("out0", fed, batch=True), expected, atol=2e-2)


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("attention", {"SDPA", "Gemm"}),
        ("causal", {"SDPA"}),
        ("norms by hand", {"LayerNorm", "RMSNorm"}),
        ("norms", {"GroupNorm", "Swish", "InstanceNorm", "BatchNorm"}),
    ],
)
def test_what_the_exporter_spells_out_becomes_one_layer(name, types, tmp_path):
    found = {spec.type for spec in read_graph(converted(tmp_path, *(PLAIN | BEYOND)[name])[0].param).layers}
    assert types <= found
    assert not found & {"Softmax", "Reduction", "MatMul"}


@pytest.mark.parametrize("name", ["slices by size", "casts", "pooling"])
def test_an_early_opset_gives_the_same(name, tmp_path):
    inputs, function = PLAIN[name]
    result, module = converted(tmp_path, inputs, function, opset=11)
    sample = inputs(8)
    expected = results_of(module, sample)
    net = Net.load(result.param, result.weights, device="cpu")
    for found, wanted in zip(
        result.run(net, [x.numpy() for x in sample], len(expected)), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)


def test_a_text_longer_than_its_table_of_positions_is_refused(tmp_path):
    result, _ = converted(tmp_path, *PLAIN["positions"])
    with pytest.raises(InputError):
        Net.load(result.param, result.weights, device="cpu").run({"in0": np.ones(3001), "in1": np.ones(3001)})


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x[x > 0], "NonZero .* depends on the input's values"),
        (lambda x: x + torch.randn_like(x), "random numbers"),
        (lambda x: x[:, : x.argmax() % 5 + 1], "Slice .* depend on the input's values"),
    ],
)
def test_what_no_graph_of_layers_can_do_is_named(function, cause, tmp_path):
    with pytest.raises(Unsupported, match=cause):
        converted(tmp_path, tokens, function)
