"""Gives a decoder's attention layers key/value caches. The weights stay as they are."""

from dataclasses import replace

from ..errors import ModelError
from ..model import Graph, LayerSpec, format_param

_ATTENTION = ("SDPA", "MultiHeadAttention")
_BORROWING_SHAPES = ("Reshape", "Crop", "Expand")  # these read only their further inputs' shapes
_MASK_KEY, _CACHE_KEY = 5, 7  # both attention layers use these keys


def with_caches(graph: Graph) -> bytes:
    """The new .param, whose nth attention layer takes cache_k{n} and gives out_cache_k{n}."""
    layers, names = [], list[str]()
    for index, spec in enumerate(graph.layers):
        if _can_cache(graph, index):
            caches = [f"cache_{kind}{len(names) // 2}" for kind in "kv"]
            names += caches
            spec = replace(
                spec,
                inputs=[*spec.inputs, *caches],
                outputs=[*spec.outputs, *(f"out_{name}" for name in caches)],
                params=spec.params | {_CACHE_KEY: 1},
            )
        layers.append(spec)
    if not names:
        raise ModelError(
            f"{graph.source} has no SDPA or MultiHeadAttention layer that lacks a cache. They are made of "
            "F.scaled_dot_product_attention and nn.MultiheadAttention."
        )
    if counting := [index for index in range(len(layers)) if _counts_positions(graph, index)]:
        raise ModelError(
            f"{graph.locate(counting[0])}: it counts positions from the input's length, which would start "
            "at 0 again for each new token. Export the model with its positions and its mask as inputs."
        )
    return format_param([LayerSpec("Input", "kv_cache", (), names), *layers]).encode()


def _can_cache(graph: Graph, index: int) -> bool:
    """SDPA always appends. MultiHeadAttention appends if it has one source, and else fills its cache once."""
    spec = graph.layers[index]
    if spec.type not in _ATTENTION or spec.params.get(_CACHE_KEY):
        return False
    sources = spec.inputs[: len(spec.inputs) - bool(spec.params.get(_MASK_KEY))]
    attends_to_itself = bool(_token_inputs(graph, sources[0]) & _token_inputs(graph, sources[-1]))
    if spec.type == "SDPA":
        return attends_to_itself
    if attends_to_itself and len(sources) > 1:
        raise ModelError(
            f"{graph.locate(index)}: it attends to its own tokens through several blobs, so its cache would "
            "not grow. Pass one tensor as the query, the key and the value."
        )
    return True


def _counts_positions(graph: Graph, index: int) -> bool:
    """Whether the layer is an `arange`, or cuts a stored table to the input's length."""
    spec = graph.layers[index]
    is_cut = spec.type == "Crop" and len(spec.inputs) > 1 and not _token_inputs(graph, spec.inputs[0])
    return is_cut or spec.type == "Range"


def _token_inputs(graph: Graph, blob: str) -> set[str]:
    """The inputs whose tokens the blob follows. What attention gives follows its queries alone."""
    seen, pending = set(), [blob]
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            if name in graph.producers:
                spec = graph.layers[graph.producers[name]]
                pending += spec.inputs[:1] if spec.type in (*_ATTENTION, *_BORROWING_SHAPES) else spec.inputs
    return seen.intersection(graph.input_names)
