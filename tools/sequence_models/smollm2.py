"""SmolLM2-135M-Instruct. in0 is the new ids, in1 their positions, in2 the mask, and out0 the last logits."""

from itertools import islice
from pathlib import Path
from typing import Any

import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

from examples.chat import Conversation, turn
from pyncnn_vk import Net
from sequence_models.exporting import export, fetch_tokenizer, integers, untied

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUESTION, _TOKENS = "Why is the sky blue?", 20


def _grouped_attention(_module: Any, *operands: torch.Tensor, scaling: float, **_others: Any) -> Any:
    """The package's own repeats the keys' heads by `expand`, which pnnx cannot convert for any length."""
    result = torch.nn.functional.scaled_dot_product_attention(*operands, scale=scaling, enable_gqa=True)
    return result.transpose(1, 2), None


AttentionInterface.register("grouped", _grouped_attention)


def _original(attention: str = "sdpa") -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, attn_implementation=attention)


class Decoder(torch.nn.Module):
    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        self.body, self.head = original.model, untied(original.lm_head)
        # The rotation's cosines and sines are looked up, so that a caller needs only the positions.
        tables = self.body.rotary_emb(torch.zeros(1), integers(original.config.max_position_embeddings))
        self.cosines, self.sines = (torch.nn.Embedding.from_pretrained(table[0]) for table in tables)

    def forward(self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden, rotation = self.body.embed_tokens(ids), (self.cosines(positions), self.sines(positions))
        for block in self.body.layers:
            hidden = block(hidden, attention_mask=mask, position_embeddings=rotation)
        return self.head(self.body.norm(hidden[:, -1:]))


def convert(folder: Path) -> None:
    samples = [(integers(n), integers(n), torch.zeros(1, n, n)) for n in (4, 6)]
    export(Decoder(_original("grouped")), folder / "decoder.param", samples, "--kv-cache")
    fetch_tokenizer(NAME, folder)


def compare(folder: Path, **options: str) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    prompt = tokenizer(turn(_QUESTION), return_tensors="pt")
    ids = prompt.input_ids[0].tolist()
    with Net.load(folder / "decoder.param", **options) as net:
        ours = list(islice(Conversation(net).continuation(ids), _TOKENS))
    theirs = _original().generate(**prompt, max_new_tokens=_TOKENS, do_sample=False)[0, len(ids) :].tolist()
    print(f"PyTorch:   {tokenizer.decode(theirs)!r}\npyncnn_vk: {tokenizer.decode(ours)!r}")
    return ours == theirs
