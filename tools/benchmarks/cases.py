"""What is measured: models of the corpus, their inputs, and the blobs that are checked."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.float32]]

_RESHAPING = {"Noop", "Split", "Reshape", "Flatten", "Permute"}
_DETECTION_HEADS = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput"}


@dataclass(frozen=True)
class Case:
    name: str
    param: Path
    weights: Path | None
    shapes: dict[str, list[int]]
    input_range: tuple[float, float]
    outputs: list[str]

    def inputs(self) -> Arrays:
        """The same seeded noise in every process."""
        rng = np.random.default_rng(0)
        return {
            name: rng.uniform(*self.input_range, shape).astype(np.float32)
            for name, shape in self.shapes.items()
        }

    def checked_blobs(self) -> list[str]:
        """The outputs, and what goes into a final Softmax, which can hide any error.

        A detection head is checked by its inputs alone, as rounding reorders the boxes of random weights.
        """
        producers = _producers(self.param)
        blobs = []
        for output in self.outputs:
            kind, bottoms = producers[output]
            while kind in _RESHAPING:
                kind, bottoms = producers.get(bottoms[0], ("Input", []))
            if kind not in _DETECTION_HEADS:
                blobs.append(output)
            if kind == "Softmax" or kind in _DETECTION_HEADS:
                blobs += bottoms
        return list(dict.fromkeys(blobs))


def _producers(param: Path) -> dict[str, tuple[str, list[str]]]:
    """Each blob's layer type and that layer's inputs, read without the parser that is under test."""
    producers = {}
    for line in filter(str.strip, param.read_text().splitlines()[2:]):
        kind, _name, bottom_count, top_count, *rest = line.split()
        for top in rest[int(bottom_count) :][: int(top_count)]:
            producers[top] = kind, rest[: int(bottom_count)]
    return producers


def select_cases(corpus: Path, names: list[str], others: bool) -> list[Case]:
    """The named models, or else the speed set, or else the benchncnn graphs that are not in it."""
    manifest = {entry["name"]: entry for entry in json.loads((corpus / "manifest.json").read_text())}
    speed_set = json.loads((corpus.parent / "speed-set.json").read_text())
    shapes = {entry["model"]: entry["shape"] for entry in speed_set}
    if names:
        short_names = {name.rpartition("/")[2]: name for name in manifest}
        chosen = [short_names.get(name, name) for name in names]
        if unknown := [name for name in chosen if name not in manifest]:
            raise SystemExit(f"error: not in the corpus: {', '.join(unknown)}")
    elif others:
        chosen = [name for name in manifest if name.startswith("benchncnn/") and name not in shapes]
    else:
        chosen = list(shapes)
    return [_make_case(corpus, manifest[name], shapes.get(name)) for name in chosen]


def _make_case(corpus: Path, entry: dict[str, Any], shape: list[int] | None) -> Case:
    return Case(
        name=entry["name"],
        param=corpus / entry["param"],
        weights=corpus / entry["bin"] if entry["bin"] else None,
        shapes={name: shape or usual for name, usual in entry["inputs"].items()},
        input_range=tuple(entry["input_range"]),
        outputs=entry["outputs"],
    )
