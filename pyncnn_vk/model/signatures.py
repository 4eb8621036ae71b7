"""Recognises, by their first bytes, the files that users mistake for a model's."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass

HEAD_BYTES = 4096


@dataclass(frozen=True)
class Signature:
    pattern: bytes
    kind: str
    advice: str
    certain: bool = False  # whether a match rules out weights, which could match other patterns by chance

    @property
    def message(self) -> str:
        return f"It is {self.kind}. {self.advice}"


_CONVERT = "Convert it with `pyncnn-vk convert` or pnnx, and load the .param that is written."
_FETCH = "Download the raw file, not the page that shows it."
_UNPACK = "Unpack it, and load the .param and .bin inside."
_SWAP = "Give the .param first and the .bin second."

TEXT_PARAM = Signature(rb"\s*7767517(\s|\Z)", "a .param", _SWAP, certain=True)
BINARY_PARAM = Signature(rb"\xdd\x85\x76\x00", "a .param.bin", _SWAP)
# The tags of float32, float16, bfloat16 and int8 buffers.
WEIGHTS = Signature(
    rb"\0{4}|\x56\xc0\x02\0|\x47\x6b\x30\x01|\x83\x8b\x34\x01|\x38\x4b\x0d\0", "weights", _SWAP
)
_SIGNATURES = (
    Signature(rb"\s*\Z", "empty", "Fetch or convert it again."),
    Signature(rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`.", certain=True),
    Signature(rb"(?i)\s*<(!doctype |html[ >]|\?xml )", "a web page", _FETCH, certain=True),
    Signature(rb'\s*\{\s*"', "JSON, such as a server's error message", _FETCH),
    Signature(
        rb"\s*7767517\s+\d+\s+\d+\s+pnnx\.Input\s",
        "pnnx's own graph, a .pnnx.param",
        "Load the .ncnn.param and .ncnn.bin that pnnx wrote beside it.",
        certain=True,
    ),
    TEXT_PARAM,
    BINARY_PARAM,
    Signature(
        rb"\s*\d+[ \t]+\d+\s+Input\s",
        "a graph without the first line, 7767517",
        "Add that line if the parameters are written as key=value, and else convert the model again.",
    ),
    # A small ir_version, then one of the other fields of a ModelProto.
    Signature(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _CONVERT),
    Signature(rb"PK\x03\x04.{26}[\x20-\x7e]*?/(data\.pkl|data/|code/|version)", "a PyTorch model", _CONVERT),
    Signature(rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch model", _CONVERT, certain=True),
    Signature(rb"PK\x03\x04", "a zip archive", f"{_UNPACK} For a .pnnx.bin, take the .ncnn.bin beside it."),
    Signature(rb"\x1f\x8b\x08|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|.{257}ustar", "an archive", _UNPACK),
    Signature(
        rb'.{4}\x00{4}\{"|GGUF|.{4}TFL3|\x89HDF',
        "a model in another format (safetensors, GGUF, TFLite or HDF5)",
        "Convert it to ncnn's .param and .bin.",
    ),
    WEIGHTS,
)


def as_utf8(data: bytes) -> bytes:
    """Converts text to UTF-8 without a byte order mark. PowerShell's `>` writes UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def recognise(data: bytes) -> Signature | None:
    head = as_utf8(data[:HEAD_BYTES])
    return next((known for known in _SIGNATURES if re.match(known.pattern, head, re.DOTALL)), None)
