"""A language model. in0 is the new ids, in1 their positions, in2 the mask, and out0 the last logits."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from . import convert


class Decoder(torch.nn.Module):
    """With a key/value cache, a run sees only the new tokens. So their positions and mask are inputs."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask[None, None]}
        return self.model(**inputs, use_cache=False, logits_to_keep=1).logits


def export(name: str, folder: Path, *options: str) -> None:
    example, free = (torch.arange(5)[None], torch.arange(5)[None], torch.zeros(5, 5)), torch.export.Dim.AUTO
    axes = {1: free}, {1: free}, {0: free, 1: free}
    torch.onnx.export(
        Decoder(name).eval(), example, folder / "decoder.onnx", dynamic_shapes=axes, verbose=False
    )
    convert(folder / "decoder.onnx", "--kv-cache", "--shape=1,16", "--shape=1,16", "--shape=16,16", *options)
