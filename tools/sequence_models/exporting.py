"""From a PyTorch module to ncnn's files, through `pyncnn-vk convert`."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

Sample = Sequence[torch.Tensor]


def export(module: torch.nn.Module, param: Path, samples: Sequence[Sample], *options: str) -> None:
    """The extents in which a second sample differs stay free."""
    second = [
        f"--shape2={','.join(map(str, x.shape))}:{str(x.dtype).removeprefix('torch.')}"
        for sample in samples[1:]
        for x in sample
    ]
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        traced = Path(scratch) / "traced.pt"
        torch.jit.trace(module.eval(), tuple(samples[0]), check_trace=False).save(traced)
        command = [
            sys.executable,
            "-m",
            "pyncnn_vk",
            "convert",
            traced,
            "-o",
            param.resolve(),
            *second,
            *options,
        ]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def fetch_tokenizer(name: str, folder: Path) -> None:
    (folder / "tokenizer.json").write_bytes(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())


def integers(count: int) -> torch.Tensor:
    """As ids or positions of one sequence."""
    return torch.arange(count, dtype=torch.int32)[None]


def untied(head: torch.nn.Linear) -> torch.nn.Linear:
    """pnnx makes a wrong graph of a head that shares its weights with the embedding."""
    copy = torch.nn.Linear(head.in_features, head.out_features, bias=False)
    copy.load_state_dict(head.state_dict())
    return copy
