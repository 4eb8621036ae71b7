"""all-MiniLM-L6-v2. in0 is the ids, in1 their positions, and out0 a vector for each."""

from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer

from examples.embed import embed
from pyncnn_vk import Net
from sequence_models.exporting import export, fetch_tokenizer, integers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
_LEAST_COSINE = 0.9999
_SENTENCES = [
    "Rain.",
    "The ferry leaves at noon, unless the fog comes back.",
    "How do I undo the last commit without losing my changes?",
    "Sourdough needs a warm kitchen and a patient baker. " * 9,
    "Über den Wolken: 3,142 metres, and still climbing!",
]


class Encoder(torch.nn.Module):
    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.tables, self.blocks = bert.embeddings, bert.encoder
        self.register_buffer("first_segment", self.tables.token_type_embeddings.weight[0].detach().clone())

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        summed = self.tables.word_embeddings(ids) + self.first_segment
        summed = summed + self.tables.position_embeddings(positions)
        return self.blocks(self.tables.LayerNorm(summed)).last_hidden_state


def convert(folder: Path) -> None:
    samples = [(integers(n), integers(n)) for n in (7, 10)]
    export(Encoder(AutoModel.from_pretrained(NAME)), folder / "encoder.param", samples)
    fetch_tokenizer(NAME, folder)


def compare(folder: Path, **options: str) -> bool:
    with Net.load(folder / "encoder.param", **options) as net:
        ours = embed(net, Tokenizer.from_file(str(folder / "tokenizer.json")), _SENTENCES)
    model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in _SENTENCES]
    least = torch.cosine_similarity(torch.cat(means).double(), torch.tensor(ours).double()).min()
    print(f"The least cosine of {len(_SENTENCES)} sentences: {least:.7f}")
    return bool(least >= _LEAST_COSINE)
