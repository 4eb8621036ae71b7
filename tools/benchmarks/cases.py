"""What is measured: models of the corpus, their inputs, and the blobs that are checked."""

import argparse
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyncnn_vk.model import read_graph

Arrays = dict[str, NDArray[Any]]

_RESHAPING = {"Noop", "Split", "Reshape", "Flatten", "Permute"}
DETECTION_HEADS = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput", "Proposal"}


@dataclass(frozen=True)
class Case:
    name: str
    param: Path
    weights: Path | None
    shapes: dict[str, list[int]]
    outputs: list[str]
    entry: dict[str, Any]  # of the corpus's manifest

    def inputs(self) -> Arrays:
        """The same seeded noise in every process."""
        rng, entry, arrays = np.random.default_rng(0), self.entry, {}
        for name, shape in self.shapes.items():
            noise = rng.uniform(*entry.get("input_ranges", {}).get(name, entry["input_range"]), shape)
            values = entry.get("input_values", {}).get(name, noise)
            arrays[name] = np.asarray(values).astype(entry.get("input_dtypes", {}).get(name, "float32"))
            # Random weights do not tame pixels of 0 to 255 as trained ones do, and exponentials overflow.
            if not entry["bin"] and len(shape) == 3 and noise.max() > 100:
                arrays[name] /= 255
        return arrays

    @property
    def has_int8(self) -> bool:
        layers = read_graph(self.param).layers
        return any(layer.type.startswith("Convolution") and layer.params.get(8) for layer in layers)

    @property
    def has_booleans(self) -> bool:
        return any(
            layer.type == "MemoryData" and layer.params.get(21) == 3
            for layer in read_graph(self.param).layers
        )

    @property
    def has_gemm_of_blobs(self) -> bool:
        return any(layer.type == "Gemm" and len(layer.inputs) > 1 for layer in read_graph(self.param).layers)

    def head_inputs(self) -> list[str]:
        """What the detection heads read."""
        graph = read_graph(self.param)
        heads = [layer for layer in graph.layers if layer.type in DETECTION_HEADS]
        return [blob for head in heads for blob in head.inputs if blob not in graph.input_names]

    def checked_blobs(self) -> list[str]:
        """The outputs, and what goes into a final Softmax, which can hide any error.

        Whatever lies behind a detection head is replaced by the head's inputs, as rounding reorders the
        boxes of random weights.
        """
        graph = read_graph(self.param)
        blobs = []
        for output in self.outputs:
            if any(graph.layers[i].type in DETECTION_HEADS for i in graph.trace((), [output])[0]):
                blobs += self.head_inputs()
                continue
            layer = graph.layers[graph.producers[output]]
            while layer.type in _RESHAPING and layer.inputs[0] in graph.producers:
                layer = graph.layers[graph.producers[layer.inputs[0]]]
            blobs += [output, *layer.inputs] if layer.type == "Softmax" else [output]
        return list(dict.fromkeys(blobs))


def read_manifest(corpus: Path) -> dict[str, dict[str, Any]]:
    if not (corpus / "manifest.json").is_file():
        raise SystemExit(f"error: there is no corpus at {corpus}; set NCNN_CORPUS")
    return {entry["name"]: entry for entry in json.loads((corpus / "manifest.json").read_text())}


def full_names(manifest: dict[str, Any], names: list[str]) -> list[str]:
    """Names may leave out their folder."""
    short_names = {name.rpartition("/")[2]: name for name in manifest}
    chosen = [short_names.get(name, name) for name in names]
    if unknown := [name for name in chosen if name not in manifest]:
        raise SystemExit(f"error: not in the corpus: {', '.join(unknown)}")
    return chosen


def select_cases(corpus: Path, names: list[str], others: bool) -> list[Case]:
    """The named models, or else the speed set, or else the benchncnn graphs that are not in it."""
    manifest = read_manifest(corpus)
    speed_set = json.loads((corpus.parent / "speed-set.json").read_text())
    shapes = {entry["model"]: entry["shape"] for entry in speed_set}
    if names:
        chosen = full_names(manifest, names)
    elif others:
        chosen = [name for name in manifest if name.startswith("benchncnn/") and name not in shapes]
    else:
        chosen = list(shapes)
    return [make_case(corpus, manifest[name], shapes.get(name)) for name in chosen]


def make_case(corpus: Path, entry: dict[str, Any], shape: list[int] | None = None) -> Case:
    return Case(
        name=entry["name"],
        param=corpus / entry["param"],
        weights=corpus / entry["bin"] if entry["bin"] else None,
        shapes={name: shape or usual for name, usual in entry["inputs"].items()},
        outputs=entry["outputs"],
        entry=entry,
    )


def add_corpus_option(parser: argparse.ArgumentParser) -> None:
    def corpus(path: str) -> Path:
        return Path(path).resolve()

    default = os.environ.get("NCNN_CORPUS", str(Path(__file__).resolve().parents[3] / "shared" / "corpus"))
    parser.add_argument("--corpus", type=corpus, default=default, help="its folder (default: $NCNN_CORPUS)")
