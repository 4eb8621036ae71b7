"""Damages the seed models: their values, keys, blob lists, input shapes and bytes."""

import struct
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from pyncnn_vk import Error
from pyncnn_vk.layers import layer_types
from pyncnn_vk.layers.loading.binding import declarations
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import TYPE_NAMES, LayerSpec, format_param, format_param_bin

from .seeds import SEEDS

EDGE_INTS = (0, -1, -233, -234, 233, 1000, 2**15, 2**16, 2**24, 2**24 + 1, 2**30, 2**31 - 1, -(2**31))
EDGE_FLOATS = (0.0, -1.0, 0.5, -233.0, 1e-45, 1e-38, 1e4, 1e38, -1e38, 3.4e38)
STRINGS = ("", "x", "0w", "9c", "/(1,0)", "pow(2,99)", "-1,-1", "*(0w,65536),65536", "neg(" * 200 + "1")

_INTS = st.integers(-3, 8) | st.sampled_from(EDGE_INTS)
_FLOATS = st.sampled_from(EDGE_FLOATS)
_VALUES = {
    "int": _INTS,
    "bool": st.integers(0, 1),
    "float": _FLOATS,
    "str": st.sampled_from(STRINGS),
    "tuple[int, ...]": st.lists(_INTS, max_size=5),
    "tuple[float, ...]": st.lists(_FLOATS, max_size=5),
}
_ANY_VALUE = st.one_of(*_VALUES.values())
_SHAPES = st.lists(st.integers(0, 6), min_size=1, max_size=4).map(tuple)
_WORDS = [struct.pack("<i", n) for n in (*EDGE_INTS, -23300, -23400, 0x01306B47, 0x000D4B38, 0x7F800000)]
_PATCHES = st.sampled_from([b"", b"\n", b" ", b'"', b",", b"=", b"-", b"e99", b"9" * 12, *_WORDS])


@dataclass
class Case:
    param: bytes
    weights: bytes
    shapes: dict  # of the inputs, by the names that the files give them

    def inputs(self):
        """Among them are whole numbers, which some layers need, and ids and coordinates far out of range."""
        values = np.array([1, 0, 1, 2, 2, 1, -0.5, 3e9, 0.25, -70, 1.5], np.float32)
        return {name: np.resize(values, shape) for name, shape in self.shapes.items()}


def declared_keys(layer_type):
    """The annotation of each of the type's parameters, by key."""
    return {declared.key: kind for declared, kind in declarations(layer_types()[layer_type]).values()}


def case_of(specs, shapes, binary=False, weights=None):
    """Without `weights`, it has ones that fit, if any do."""
    specs = [*(LayerSpec("Input", name, [], [name]) for name in shapes), *specs]
    shapes = shapes | {
        blob: (4,) for s in specs if s.type == "Input" for blob in s.outputs if blob not in shapes
    }
    if binary and all(spec.type in TYPE_NAMES for spec in specs):
        blobs = list(dict.fromkeys(blob for spec in specs for blob in (*spec.inputs, *spec.outputs)))
        param, shapes = format_param_bin(specs), {str(blobs.index(name)): shapes[name] for name in shapes}
    else:
        param = format_param(specs).encode()
    if weights is None:
        weights = b""
        with suppress(Error):
            weights = random_weights(param)
    return Case(param, weights, shapes)


def seed_case(seed, changes=()):
    spec = seed.spec("a")
    spec.params.update(changes)
    return case_of([spec], dict(zip(spec.inputs, seed.shapes, strict=True)))


def _change_value(draw, specs, shapes):
    spec = draw(st.sampled_from(specs))
    if keys := declared_keys(spec.type):
        key = draw(st.sampled_from(sorted(keys)))
        spec.params[key] = draw(_VALUES[keys[key]])


def _change_key(draw, specs, shapes):
    params = draw(st.sampled_from(specs)).params
    old, new = draw(st.sampled_from([None, *params])), draw(st.integers(0, 31))
    params[new] = draw(_ANY_VALUE) if old is None else params.pop(old)


def _change_blobs(draw, specs, shapes):
    spec = draw(st.sampled_from(specs))
    blobs = draw(st.sampled_from((spec.inputs, spec.outputs)))
    names = st.sampled_from([*shapes, *specs[0].outputs, "new"])
    position = draw(st.integers(0, len(blobs)))
    blobs[position : position + draw(st.integers(0, 1))] = draw(st.lists(names, max_size=1))


def _change_type(draw, specs, shapes):
    draw(st.sampled_from(specs)).type = draw(st.sampled_from(sorted(layer_types())))


def _change_shape(draw, specs, shapes):
    if shapes:
        name = draw(st.sampled_from(sorted(shapes)))
        axis, extent = draw(st.integers(0, len(shapes[name]) - 1)), draw(st.integers(0, 2))
        changed = (*shapes[name][:axis], extent, *shapes[name][axis + 1 :])
        shapes[name] = draw(st.just(changed) | _SHAPES)


def _store_input(draw, specs, shapes):
    if shapes:
        name = draw(st.sampled_from(sorted(shapes)))
        shape = shapes.pop(name)
        keys = (2, 11, 1, 0) if len(shape) == 4 else (2, 1, 0)[-len(shape) :]
        specs.insert(0, LayerSpec("MemoryData", name, [], [name], dict(zip(keys, shape, strict=True))))


_CHANGES = (*[_change_value] * 6, _change_key, _change_blobs, _change_type, _change_shape, _store_input)


def _damaged(draw, data, grain):
    """Overwrites or cuts out a few bytes, or cuts the rest off."""
    start = draw(st.integers(0, len(data) // grain)) * grain
    patch = draw(_PATCHES | st.binary(max_size=4))
    return (
        data[:start] + patch + data[start + draw(st.sampled_from((len(patch), len(patch), 1, len(data)))) :]
    )


@st.composite
def mutants(draw):
    """One seed, or one that reads another, with a few changes."""
    specs, shapes = [], {}
    for prefix in "ab"[: draw(st.sampled_from((1, 1, 2)))]:
        seed = draw(st.sampled_from(SEEDS))
        spec = seed.spec(prefix)
        shapes |= dict(zip(spec.inputs, seed.shapes, strict=True))
        if specs and spec.inputs:
            position = draw(st.integers(0, len(spec.inputs) - 1))
            del shapes[spec.inputs[position]]
            spec.inputs[position] = specs[0].outputs[0]
        specs.append(spec)
    damage = draw(st.sampled_from((*["layers"] * 5, "layers, with the old weights", "param", "weights")))
    weights = None if damage == "layers" else case_of(specs, shapes).weights
    if damage.startswith("layers"):
        for change in draw(st.lists(st.sampled_from(_CHANGES), min_size=1, max_size=3)):
            change(draw, specs, shapes)
    binary = draw(st.booleans())
    case = case_of(specs, shapes, binary, weights)
    if damage == "param":
        case.param = _damaged(draw, case.param, 4 if binary else 1)
    elif damage == "weights":
        case.weights = _damaged(draw, case.weights, 4)
    return case
