"""Transformer encoders: as pnnx converts them, and as PyTorch runs them at its best. Weights are random."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.cases import Case
from benchmarks.jobs import median_ms
from benchmarks.worker import Steps, WorkerError

_WORDS = 30000  # all of them are in both vocabularies


@dataclass(frozen=True)
class Encoder:
    """A model of the `transformers` package. Its input is tokens if that has one axis."""

    model: str
    config: str
    shape: tuple[int, ...]
    settings: dict[str, int] = field(default_factory=dict)  # where they are not the config's defaults
    masked: bool = False  # converted with attention spelled out and a padding mask, which PyTorch is spared

    @property
    def takes_tokens(self) -> bool:
        return len(self.shape) == 1

    def build(self, attention: str) -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        config = getattr(transformers, self.config)(**self.settings, attn_implementation=attention)
        model = getattr(transformers, self.model)(config).eval()
        if hasattr(model, "pooler"):
            model.pooler = None
        return model.get_encoder() if config.is_encoder_decoder else model

    def example(self) -> Any:
        import torch

        shape = (1, *self.shape)
        return torch.randint(_WORDS, shape, dtype=torch.int32) if self.takes_tokens else torch.rand(shape)


_SMALL_BERT = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_SMALL_WHISPER = {
    "d_model": 768,
    "encoder_layers": 12,
    "encoder_attention_heads": 12,
    "encoder_ffn_dim": 3072,
}
_SMALL_DINO = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 448}
ENCODERS = {
    "distilbert": Encoder("DistilBertModel", "DistilBertConfig", (384,)),
    "whisper-small": Encoder(
        "WhisperModel", "WhisperConfig", (80, 3000), _SMALL_WHISPER | {"decoder_layers": 0}
    ),
    "vit-base": Encoder("ViTModel", "ViTConfig", (3, 224, 224)),
    "dinov2-small": Encoder("Dinov2Model", "Dinov2Config", (3, 448, 448), _SMALL_DINO),
    "minilm": Encoder("BertModel", "BertConfig", (256,), _SMALL_BERT, masked=True),
}


def case_of(name: str, folder: Path) -> Case:
    encoder, param = ENCODERS[name], folder / f"{name}.param"
    if not param.is_file():
        raise WorkerError(f"there is no {param}; make it with tools/models/convert_encoders.py")
    shapes = {"in0": list(encoder.shape)}
    entry: dict[str, Any] = {"bin": None, "input_range": (0, 1)}
    if encoder.takes_tokens:
        entry |= {"input_ranges": {"in0": (0, _WORDS)}, "input_dtypes": {"in0": "int32"}}
    if encoder.masked:
        shapes["in1"] = list(encoder.shape)
        entry["input_values"] = {"in1": [1.0] * encoder.shape[0]}
    return Case(name, param, None, shapes, ["out0"], entry)


def in_pytorch(seconds: float) -> Steps:
    """Imports, and waits for the GPU. Then yields each model's milliseconds by each kind of attention."""
    import transformers

    for encoder in ENCODERS.values():
        getattr(transformers, encoder.model)
    yield None
    times = {}
    for name, encoder in ENCODERS.items():
        runs = pytorch_runs(encoder)
        times[name] = {kind: min(median_ms(run, seconds) for _ in range(3)) for kind, run in runs.items()}
    yield times


def pytorch_runs(encoder: Encoder) -> dict[str, Callable[[], Any]]:
    """fp16, as one CUDA graph from pinned memory to pinned memory."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        exact = encoder.build("sdpa")
    model, x = copy.deepcopy(exact).half(), encoder.example()
    expected = exact(x.cuda()).last_hidden_state.cpu()
    torch.backends.cudnn.benchmark = True
    runs = {}
    for kind, backend in (("flash", SDPBackend.FLASH_ATTENTION), ("cuDNN", SDPBackend.CUDNN_ATTENTION)):
        # Some releases take a graph's capture for tracing, and make a mask that rules out flash attention.
        with sdpa_kernel(backend), mock.patch("transformers.masking_utils.is_tracing", return_value=False):
            runs[kind] = _as_graph(torch, model, x, expected.shape)
        if (torch.from_numpy(runs[kind]()) - expected).norm() > 2e-2 * expected.norm():
            raise RuntimeError(f"PyTorch's {encoder.model} is wrong in fp16")
    return runs


def _as_graph(torch: Any, model: Any, x: Any, shape: tuple[int, ...]) -> Callable[[], Any]:
    staged, result, graph = x.clone().pin_memory(), torch.empty(shape).pin_memory(), torch.cuda.CUDAGraph()

    def forward() -> None:
        on_device = staged.to("cuda", non_blocking=True)
        on_device = on_device.half() if x.is_floating_point() else on_device
        result.copy_(model(on_device).last_hidden_state.float(), non_blocking=True)

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        forward()
    array, staged_array, result_array = x.numpy(), staged.numpy(), result.numpy()

    def run(model: Any = model) -> Any:  # the graph reads the model's weights, but does not keep them
        staged_array[...] = array
        graph.replay()
        torch.cuda.synchronize()
        return result_array

    return run
