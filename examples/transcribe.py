"""Transcribe English with whisper-tiny. tools/check_sequences.py converts it into build/sequences/transcribe.

python examples/transcribe.py build/sequences/transcribe speech.mp3
"""

import sys
from pathlib import Path

import av
import numpy as np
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


if __name__ == "__main__":
    folder, sound = Path(sys.argv[1]), read_sound(sys.argv[2])
    nets = [Net.load(folder / name) for name in ("encoder.param", "decoder.param")]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for start in range(0, len(sound), WINDOW):
        print(transcribe(*nets, tokenizer, sound[start : start + WINDOW]))
