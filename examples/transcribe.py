"""Transcribe English with a Whisper from Hugging Face. The first run downloads and converts it.

pip install '.[convert,video]' transformers
python examples/transcribe.py openai/whisper-tiny speech.mp3
"""

import argparse

import av
import numpy as np
from hub import converted
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from pyncnn_vk import Net

RATE = 16_000
WINDOW = 30 * RATE  # the samples that Whisper hears at once
POSITIONS = 448
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


def read_sound(path: str) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as file:
        frames = [part for frame in [*file.decode(audio=0), None] for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def transcribe(encoder: Net, decoder: Net, tokenizer: Tokenizer, sound: np.ndarray) -> str:
    # The encoder's result goes to the decoder without a trip to the host.
    heard = encoder.extract("out0", np.pad(sound, (0, WINDOW - len(sound))), resident=True)
    kept = [name for name in decoder.output_names if name.startswith("out_cache")]
    end, ids = tokenizer.token_to_id("<|endoftext|>"), tokenizer.encode(PROMPT, add_special_tokens=False).ids
    caches, past = {}, 0
    while ids[-1] != end and len(ids) < POSITIONS:
        positions = np.arange(past, len(ids), dtype=np.int32)
        mask = np.triu(np.full((len(positions), len(ids)), -np.inf, np.float32), past + 1)
        inputs = {"in0": np.int32(ids[past:]), "in1": positions, "in2": mask, "in3": heard}
        results = decoder.run(inputs | caches, resident=kept)
        caches, past = {name.removeprefix("out_"): results[name] for name in kept}, len(ids)
        ids.append(int(results["out0"][0, : end + 1].argmax()))  # the special tokens come after the end
    return tokenizer.decode(ids).strip()


def load(name: str, **options: str) -> tuple[Net, Net, Tokenizer]:
    folder = converted(name, "whisper")
    encoder, decoder = (Net.load(folder / f"{part}.param", **options) for part in ("encoder", "decoder"))
    return encoder, decoder, Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="a multilingual Whisper")
    parser.add_argument("sound")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    sound, model = read_sound(arguments.sound), load(arguments.name, device=arguments.device)
    for start in range(0, len(sound), WINDOW):
        print(transcribe(*model, sound[start : start + WINDOW]), flush=True)
