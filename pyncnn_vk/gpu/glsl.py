"""GLSL to SPIR-V, by the best compiler that works here."""

import functools
import re
from array import array
from collections.abc import Iterator, Sequence

from ..errors import DeviceError
from . import compilers
from .advice import installing
from .compilers import FILE_NAME, Compiler, Rejected
from .disk_cache import DiskCache, findings

# This shader has the extensions that every kernel needs of a compiler.
_TRIAL = """#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_samplerless_texture_functions : require
void main() {}
"""
_MAGIC = bytes.fromhex("03022307")
_HEADER_WORDS = 5
# SourceContinued, Source, SourceExtension, Name, MemberName, String, Line, NoLine and ModuleProcessed.
_DEBUG_OPCODES = {2, 3, 4, 5, 6, 7, 8, 317, 330}
_CAPABILITY, _EXTENSION, _ENTRY_POINT, _EXECUTION_MODE = 17, 10, 15, 16  # opcodes
_DENORM_PRESERVE_CAPABILITY, _DENORM_PRESERVE_MODE = 4464, 4459

_cache = DiskCache("spirv", 64 << 20)


class ShaderFailed(DeviceError):
    """The compiler or the driver refuses a shader."""


class CompileFailed(ShaderFailed):
    @property
    def summary(self) -> str:
        """The compiler's first complaint."""
        found = re.search(rf"{re.escape(FILE_NAME)}[:(] *\d+\)?: *(.+)", str(self))
        return " ".join((found[1] if found else str(self)).split())[:200]


@functools.cache
def compiler() -> Compiler:
    """The first compiler that works. If an earlier process found that it does, it is not even loaded."""
    problems = []
    for candidate in compilers.installed():
        key = f"compiler {candidate.identity}"
        if findings.read(key):
            return candidate
        try:
            _without_names(candidate.compile(_TRIAL))
        except Rejected as error:
            problems.append(f"{candidate.path} is too old, or broken: {' '.join(str(error).split())[:200]}.")
        except DeviceError as error:
            problems.append(str(error))
        else:
            findings.write(key, b"works")
            return candidate
    reasons = " ".join(dict.fromkeys(problems)) or "The shader compiler was not found."
    raise DeviceError(f"{reasons} To install one: {installing().compiler}")


def compile_glsl(source: str) -> bytes:
    """The SPIR-V 1.3 of a compute shader, from the disk cache if it is there."""
    key = f"without names\n{compiler().identity}\n{source}"
    code = _cache.read(key)
    if code is None:
        try:
            code = _without_names(compiler().compile(source))
        except Rejected as error:
            message = f"A shader does not compile:\n{str(error).strip()}\n{_quote(source, str(error))}"
            raise CompileFailed(message) from None
        _cache.write(key, code)
    return code


def instructions(code: bytes) -> Iterator[tuple[int, Sequence[int]]]:
    """The opcode and all the words of each instruction of a SPIR-V module."""
    if not code.startswith(_MAGIC) or len(code) % 4:
        raise Rejected("its output is not SPIR-V")
    words, start = array("I", code), _HEADER_WORDS
    while start < len(words):
        length, opcode = divmod(words[start], 1 << 16)
        if not length:
            raise Rejected("its output is not SPIR-V")
        yield opcode, words[start : start + length]
        start += length


def _without_names(code: bytes) -> bytes:
    """Drivers that translate SPIR-V to another language keep its names, which may be keywords there."""
    kept = array("I")
    for opcode, words in instructions(code):
        if opcode not in _DEBUG_OPCODES:
            kept.extend(words)
    return code[: 4 * _HEADER_WORDS] + kept.tobytes()


def keeping_half_subnormals(code: bytes) -> bytes:
    """The module with the execution mode DenormPreserve for fp16, which GLSL has no word for."""

    def instruction(opcode: int, *operands: int) -> "array[int]":
        return array("I", [len(operands) + 1 << 16 | opcode, *operands])

    words, has_asked = array("I"), False
    for opcode, own in instructions(code):
        if opcode != _CAPABILITY and not has_asked:  # extensions come straight after the capabilities
            words += instruction(_CAPABILITY, _DENORM_PRESERVE_CAPABILITY)
            words += instruction(_EXTENSION, *array("I", b"SPV_KHR_float_controls\0\0"))
            has_asked = True
        words.extend(own)
        if opcode == _ENTRY_POINT:
            words += instruction(_EXECUTION_MODE, own[2], _DENORM_PRESERVE_MODE, 16)
    return code[: 4 * _HEADER_WORDS] + words.tobytes()


def _quote(source: str, diagnostics: str) -> str:
    """The lines of `source` that `diagnostics` refers to."""
    numbers = {int(number) for number in re.findall(rf"{re.escape(FILE_NAME)}[:(] *(\d+)", diagnostics)}
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(f"{number:5} | {line}" for number, line in lines if number in numbers)
