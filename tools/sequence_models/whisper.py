"""whisper-tiny, as two models.

The encoder takes 30 s of sound. The decoder's in0 is the new ids, in1 their positions, in2 the mask and in3
the encoder's result, and its out0 is the last logits.
"""

import subprocess
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from examples.transcribe import RATE, WINDOW, read_sound, transcribe
from pyncnn_vk import Net
from sequence_models.exporting import export, fetch_tokenizer, integers, untied

NAME = "openai/whisper-tiny"
_SPOKEN = "The train to the coast leaves at seven in the morning. Please bring a warm coat and some water."


class Encoder(torch.nn.Module):
    """With the log-mel spectrogram in front."""

    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        features = WhisperProcessor.from_pretrained(NAME).feature_extractor
        self.body, self.hop = original.model.encoder, features.hop_length
        self.register_buffer("window", torch.hann_window(features.n_fft))
        self.bands = torch.nn.Conv1d(*features.mel_filters.shape, 1, bias=False)
        self.bands.weight.data = torch.tensor(features.mel_filters, dtype=torch.float32).T[..., None].clone()

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(sound, len(self.window), self.hop, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum).pow(2).sum(3)[:, :, : WINDOW // self.hop]
        bels = self.bands(power).clamp(min=1e-10).log10()
        return self.body(torch.maximum(bels, bels.max() - 8) / 4 + 1).last_hidden_state


def _as_multihead(attention: torch.nn.Module) -> torch.nn.MultiheadAttention:
    """That becomes MultiHeadAttention, which alone can cache the keys and values of cross-attention."""
    made = torch.nn.MultiheadAttention(attention.embed_dim, attention.num_heads, batch_first=True)
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    biases = [torch.zeros(part.out_features) if part.bias is None else part.bias for part in parts]
    weights = {
        "in_proj_weight": torch.cat([part.weight for part in parts]),
        "in_proj_bias": torch.cat(biases),
    }
    made.load_state_dict(weights | attention.out_proj.state_dict(prefix="out_proj."))
    return made


class Block(torch.nn.Module):
    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        self.own_norm, self.own = original.self_attn_layer_norm, _as_multihead(original.self_attn)
        self.cross_norm, self.cross = original.encoder_attn_layer_norm, _as_multihead(original.encoder_attn)
        self.mlp = torch.nn.Sequential(original.final_layer_norm, original.fc1, torch.nn.GELU(), original.fc2)

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor, heard: torch.Tensor) -> torch.Tensor:
        tokens = self.own_norm(hidden)
        hidden = hidden + self.own(tokens, tokens, tokens, need_weights=False, attn_mask=mask)[0]
        hidden = hidden + self.cross(self.cross_norm(hidden), heard, heard, need_weights=False)[0]
        return hidden + self.mlp(hidden)


class Decoder(torch.nn.Module):
    def __init__(self, original: torch.nn.Module) -> None:
        super().__init__()
        body = original.model.decoder
        self.words, self.norm, self.head = body.embed_tokens, body.layer_norm, untied(original.proj_out)
        self.places = torch.nn.Embedding.from_pretrained(body.embed_positions.weight.detach())
        self.blocks = torch.nn.ModuleList(map(Block, body.layers))

    def forward(
        self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, heard: torch.Tensor
    ) -> torch.Tensor:
        hidden = self.words(ids) + self.places(positions)
        for block in self.blocks:
            hidden = block(hidden, mask, heard)
        return self.head(self.norm(hidden[:, -1:]))


def convert(folder: Path) -> None:
    original = WhisperForConditionalGeneration.from_pretrained(NAME)
    export(Encoder(original), folder / "encoder.param", [(torch.rand(1, WINDOW),)], "--fp32")
    width = original.config.d_model
    samples = [(integers(n), integers(n), torch.zeros(n, n), torch.rand(1, 5 * n, width)) for n in (4, 6)]
    export(Decoder(original), folder / "decoder.param", samples, "--kv-cache")
    fetch_tokenizer(NAME, folder)


def compare(folder: Path, **options: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "140", "-w", f"{scratch}/a.wav", _SPOKEN], check=True
        )
        sound = read_sound(f"{scratch}/a.wav")
    encoder, decoder = (Net.load(folder / name, **options) for name in ("encoder.param", "decoder.param"))
    ours = transcribe(encoder, decoder, Tokenizer.from_file(str(folder / "tokenizer.json")), sound)
    processor = WhisperProcessor.from_pretrained(NAME)
    features = processor(sound, sampling_rate=RATE, return_tensors="pt").input_features
    ids = WhisperForConditionalGeneration.from_pretrained(NAME).generate(features, language="en")
    theirs = processor.decode(ids[0], skip_special_tokens=True).strip()
    print(f"PyTorch:   {theirs!r}\npyncnn_vk: {ours!r}")
    return ours == theirs != ""
