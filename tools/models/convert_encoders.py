#!/usr/bin/env python3
"""Convert the benchmark's transformer encoders with pnnx, and keep their graphs. Needs transformers."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.encoders import ENCODERS, Encoder
from pyncnn_vk.conversion.pnnx import run_pnnx


class HiddenStates(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.model(x).last_hidden_state
        # The package's own way from a padding mask to a bias has operators that ncnn lacks.
        bias = ((1.0 - mask) * torch.finfo(torch.float32).min)[:, None, None, :]
        return self.model.encoder(self.model.embeddings(x), attention_mask=bias).last_hidden_state


def graph_of(encoder: Encoder) -> bytes:
    model = HiddenStates(encoder.build("eager" if encoder.masked else "sdpa")).eval()
    inputs = (encoder.example(), *[torch.ones(1, *encoder.shape)] * encoder.masked)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for weights in model.parameters():  # pnnx leaves out biases of zero, and merges equal weights
            weights += 0.01 * torch.randn_like(weights)
        traced = Path(scratch) / "traced.pt"
        torch.jit.trace(model, inputs, check_trace=False).save(traced)
        return run_pnnx(traced, False, [[x.numpy() for x in inputs]], True, Path(scratch)).param


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the .param files go")
    parser.add_argument("--models", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        (arguments.folder / f"{name}.param").write_bytes(graph_of(ENCODERS[name]))
        print(name)


if __name__ == "__main__":
    main()
