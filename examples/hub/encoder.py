"""A text encoder. in0 is the ids, in1 the mask with 0 for padding, and out0 a vector for each token."""

from pathlib import Path

import torch
from transformers import AutoModel

from . import convert


class Encoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def export(name: str, folder: Path) -> None:
    example, axes = (
        (torch.arange(5)[None], torch.tensor([[1, 1, 1, 0, 0]])),
        ({1: torch.export.Dim.AUTO},) * 2,
    )
    torch.onnx.export(
        Encoder(name).eval(), example, folder / "encoder.onnx", dynamic_shapes=axes, verbose=False
    )
    convert(folder / "encoder.onnx")
