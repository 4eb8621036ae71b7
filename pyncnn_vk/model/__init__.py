"""Reads and writes ncnn's files: .param, .param.bin and .bin."""

from .files import Source, open_weights, parse_graph, read_graph, read_param, sibling_weights
from .graph import Graph, LayerSpec, Value
from .param_binary import TYPE_NAMES, Word, format_param_bin
from .param_text import format_param
from .weights import BinReader, WeightError, WeightReader, format_tagged, from_bfloat16

__all__ = [
    "TYPE_NAMES",
    "BinReader",
    "Graph",
    "LayerSpec",
    "Source",
    "Value",
    "WeightError",
    "WeightReader",
    "Word",
    "format_param",
    "format_param_bin",
    "format_tagged",
    "from_bfloat16",
    "open_weights",
    "parse_graph",
    "read_graph",
    "read_param",
    "sibling_weights",
]
