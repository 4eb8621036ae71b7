"""GLSL to SPIR-V, by the glslang that ships inside slangpy."""

import ctypes
import functools
import importlib.util
import re
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from ..errors import DeviceError
from .disk_cache import DiskCache

_OPTIONS = "-pass-through glslang -target spirv -emit-spirv-via-glsl -capability spirv_1_3 -O0"
_LIBRARIES = ("libslang-compiler.so*", "slang-compiler.dll", "libslang-compiler*.dylib")
_FILE_NAME = "shader.comp"
_API_VERSION, _GLSL, _COMPUTE = 0, 3, 6  # from slang.h
_SIGNATURES = {
    "slang_createGlobalSessionWithoutCoreModule": (c_int, [ctypes.c_ssize_t, POINTER(c_void_p)]),
    "spCreateCompileRequest": (c_void_p, [c_void_p]),
    "spProcessCommandLineArguments": (c_int, [c_void_p, POINTER(c_char_p), c_int]),
    "spAddTranslationUnit": (c_int, [c_void_p, c_int, c_char_p]),
    "spAddTranslationUnitSourceString": (None, [c_void_p, c_int, c_char_p, c_char_p]),
    "spAddEntryPoint": (c_int, [c_void_p, c_int, c_char_p, c_int]),
    "spCompile": (c_int, [c_void_p]),
    "spGetEntryPointCode": (c_void_p, [c_void_p, c_int, POINTER(c_size_t)]),
    "spGetDiagnosticOutput": (c_char_p, [c_void_p]),
    "spDestroyCompileRequest": (None, [c_void_p]),
}

_cache = DiskCache("spirv", 64 << 20)
_lock = threading.Lock()  # a Slang session serves one thread at a time


def compile_glsl(source: str) -> bytes:
    """The SPIR-V 1.3 of a compute shader. When it is in the disk cache, the compiler is not even loaded."""
    key = f"{_compiler_version()}\n{_OPTIONS}\n{source}"
    code = _cache.read(key)
    if code is None:
        with _lock:
            code = _compile(source)
        _cache.write(key, code)
    return code


@functools.cache
def _library_path() -> Path:
    # Importing slangpy would load a whole graphics framework.
    spec = importlib.util.find_spec("slangpy")
    for folder in (spec.submodule_search_locations or []) if spec else []:
        for pattern in _LIBRARIES:
            for path in sorted(Path(folder).glob(pattern)):
                return path
    raise DeviceError("The shader compiler was not found. It comes with slangpy: pip install slangpy")


@functools.cache
def _compiler_version() -> str:
    path = _library_path()
    return f"{path.name} {path.stat().st_size}"  # on Windows the name has no version


@functools.cache
def _session() -> tuple[ctypes.CDLL, c_void_p]:
    try:
        slang = ctypes.CDLL(str(_library_path()))
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(slang, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise DeviceError(f"The shader compiler cannot be loaded ({error}). Reinstall slangpy.") from error
    session = c_void_p()
    if slang.slang_createGlobalSessionWithoutCoreModule(_API_VERSION, ctypes.byref(session)) < 0:
        raise DeviceError("The shader compiler does not start. Reinstall slangpy.")
    return slang, session


def _compile(source: str) -> bytes:
    slang, session = _session()
    # Naming glslang's folder spares Slang a search of the system's paths, where Windows would not find it.
    options = [*_OPTIONS.encode().split(), b"-glslang-path", bytes(_library_path().parent)]
    request = slang.spCreateCompileRequest(session)
    try:
        if (
            slang.spProcessCommandLineArguments(request, (c_char_p * len(options))(*options), len(options))
            >= 0
        ):
            unit = slang.spAddTranslationUnit(request, _GLSL, b"shader")
            slang.spAddTranslationUnitSourceString(request, unit, _FILE_NAME.encode(), source.encode())
            entry = slang.spAddEntryPoint(request, unit, b"main", _COMPUTE)
            if slang.spCompile(request) >= 0:
                size = c_size_t()
                if code := slang.spGetEntryPointCode(request, entry, ctypes.byref(size)):
                    return ctypes.string_at(code, size.value)
        diagnostics = (slang.spGetDiagnosticOutput(request) or b"").decode(errors="replace")
    finally:
        slang.spDestroyCompileRequest(request)
    raise DeviceError(f"A shader does not compile:\n{diagnostics.strip()}\n{_quote(source, diagnostics)}")


def _quote(source: str, diagnostics: str) -> str:
    """The lines of `source` that `diagnostics` refers to."""
    numbers = {int(number) for number in re.findall(rf"{re.escape(_FILE_NAME)}[:(] *(\d+)", diagnostics)}
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(f"{number:5} | {line}" for number, line in lines if number in numbers)
