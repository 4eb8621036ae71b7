"""Whisper, as two models.

The encoder takes 30 s of sound. The decoder's in0 is the new ids, in1 their positions, in2 the mask and in3
the encoder's result, and its out0 is the last logits.
"""

from pathlib import Path

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from . import convert


class Encoder(torch.nn.Module):
    """It includes the log-mel spectrogram, so that this too runs on the device."""

    def __init__(self, original: torch.nn.Module, name: str) -> None:
        super().__init__()
        features = WhisperProcessor.from_pretrained(name).feature_extractor
        self.samples = features.n_samples
        self.body, self.hop = original.model.encoder, features.hop_length
        self.register_buffer("window", torch.hann_window(features.n_fft))
        self.bands = torch.nn.Conv1d(*features.mel_filters.shape, 1, bias=False)
        self.bands.weight.data = torch.tensor(features.mel_filters, dtype=torch.float32).T[..., None].clone()

    def forward(self, sound: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(sound, len(self.window), self.hop, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum).pow(2).sum(3)[:, :, : self.samples // self.hop]
        bels = self.bands(power).clamp(min=1e-10).log10()
        return self.body(torch.maximum(bels, bels.max() - 8) / 4 + 1).last_hidden_state


def _as_multihead(attention: torch.nn.Module) -> torch.nn.MultiheadAttention:
    """pnnx makes a MultiHeadAttention of this, the one layer that can cache cross-attention."""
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
        self.words, self.norm, self.head = body.embed_tokens, body.layer_norm, original.proj_out
        self.head.weight = torch.nn.Parameter(self.head.weight.clone())  # pnnx fails on tied weights
        self.places = torch.nn.Embedding.from_pretrained(body.embed_positions.weight.detach())
        self.blocks = torch.nn.ModuleList(map(Block, body.layers))

    def forward(
        self, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, heard: torch.Tensor
    ) -> torch.Tensor:
        hidden = self.words(ids) + self.places(positions)
        for block in self.blocks:
            hidden = block(hidden, mask, heard)
        return self.head(self.norm(hidden[:, -1:]))


def export(name: str, folder: Path) -> None:
    """It is traced, as that leads `convert` to pnnx."""
    original = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
    encoder, width, ids = Encoder(original, name), original.config.d_model, torch.arange(4)[None].int()
    with torch.no_grad():
        torch.jit.trace(encoder, torch.rand(1, encoder.samples), check_trace=False).save(
            folder / "encoder.pt"
        )
        example = ids, ids.clone(), torch.zeros(4, 4), torch.rand(1, 20, width)
        torch.jit.trace(Decoder(original).eval(), example, check_trace=False).save(folder / "decoder.pt")
    convert(folder / "encoder.pt", "--fp32")
    convert(
        folder / "decoder.pt",
        "--kv-cache",
        *(f"--shape2={x}" for x in ("1,6", "1,6", "6,6", f"1,30,{width}")),
    )
