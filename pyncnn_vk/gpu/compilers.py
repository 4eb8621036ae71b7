"""The GLSL compilers: the glslang inside slangpy, and the programs that a system may have."""

import ctypes
import functools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

from ..errors import DeviceError
from . import places, slang_files

FILE_NAME = "shader.comp"  # as diagnostics call the source

_PROGRAMS = {
    "glslang": ("-V", "--target-env", "vulkan1.1"),
    "glslangValidator": ("-V", "--target-env", "vulkan1.1"),
    "glslc": ("--target-env=vulkan1.1", "-O0"),
}
_PROGRAM_SECONDS = 120
_SLANG_OPTIONS = "-pass-through glslang -target spirv -emit-spirv-via-glsl -capability spirv_1_3 -O0"
_API_VERSION, _GLSL, _COMPUTE = 0, 3, 6  # from slang.h
_SIGNATURES = {
    "slang_createGlobalSessionWithoutCoreModule": (c_int, [ctypes.c_ssize_t, POINTER(c_void_p)]),
    "spGetBuildTagString": (c_char_p, []),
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


class Rejected(DeviceError):
    """The compiler ran and refused the source. The message holds its diagnostics."""


class Compiler(ABC):
    def __init__(self, path: Path, identity: str) -> None:
        self.path = path
        self.identity = identity  # changes whenever the output may, and is known without running anything

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """The SPIR-V 1.3 of a compute shader."""


def installed() -> Iterator[Compiler]:
    """The compilers that are there, best first. Whether each one works is not known yet."""
    for folder in slang_files.folders():
        if library := slang_files.library_in(folder, slang_files.COMPILER):
            yield _Slang(library)
    import shutil  # like subprocess and tempfile, it is imported only where Slang is missing

    for search in (None, os.pathsep.join(str(prefix / "bin") for prefix in places.prefixes())):
        for name, options in _PROGRAMS.items():
            if found := shutil.which(name, path=search):
                yield _Program(Path(found).absolute(), options)


class _Program(Compiler):
    def __init__(self, path: Path, options: tuple[str, ...]) -> None:
        status = path.stat()
        super().__init__(path, f"{path} {status.st_size} {status.st_mtime_ns} {options}")
        self._options = options

    def version(self) -> str:
        first_line = self._run("--version").partition("\n")[0].strip()
        return f"{self.path.stem} ({first_line})"

    def compile(self, source: str) -> bytes:
        import tempfile

        try:
            with tempfile.TemporaryDirectory(prefix="pyncnn_vk-") as folder:
                Path(folder, FILE_NAME).write_bytes(source.encode())
                self._run(*self._options, FILE_NAME, "-o", "shader.spv", folder=folder)
                return Path(folder, "shader.spv").read_bytes()
        except OSError as error:
            raise DeviceError(f"The shader compiler {self.path} gave no result ({error}).") from error

    def _run(self, *arguments: str, folder: str | None = None) -> str:
        import subprocess

        try:
            done = subprocess.run(
                [self.path, *arguments],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=_PROGRAM_SECONDS,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DeviceError(f"The shader compiler {self.path} does not run ({error}).") from error
        if done.returncode < 0:  # a signal says nothing about the shader
            raise DeviceError(f"The shader compiler {self.path} was ended by signal {-done.returncode}.")
        if done.returncode:
            raise Rejected(done.stdout)
        return done.stdout


class _Slang(Compiler):
    def __init__(self, path: Path) -> None:
        # On Windows the file's name has no version, so its size tells versions apart.
        super().__init__(path, f"{path.name} {path.stat().st_size} {_SLANG_OPTIONS}")
        self._lock = threading.Lock()  # a session serves one thread at a time

    def version(self) -> str:
        with self._lock:
            return f"slangpy (Slang {self._session[0].spGetBuildTagString().decode()})"

    @functools.cached_property
    def _session(self) -> tuple[ctypes.CDLL, c_void_p]:
        try:
            slang = ctypes.CDLL(str(self.path))
            for name, (result, arguments) in _SIGNATURES.items():
                function = getattr(slang, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise DeviceError(f"The shader compiler in slangpy cannot be loaded ({error}).") from error
        session = c_void_p()
        if slang.slang_createGlobalSessionWithoutCoreModule(_API_VERSION, ctypes.byref(session)) < 0:
            raise DeviceError("The shader compiler in slangpy does not start.")
        return slang, session

    def compile(self, source: str) -> bytes:
        # Naming glslang's folder spares Slang a search of the system's paths, which would fail on Windows.
        options = [*_SLANG_OPTIONS.encode().split(), b"-glslang-path", bytes(self.path.parent)]
        arguments = (c_char_p * len(options))(*options)
        with self._lock:
            slang, session = self._session
            request = slang.spCreateCompileRequest(session)
            try:
                if slang.spProcessCommandLineArguments(request, arguments, len(options)) >= 0:
                    unit = slang.spAddTranslationUnit(request, _GLSL, b"shader")
                    slang.spAddTranslationUnitSourceString(request, unit, FILE_NAME.encode(), source.encode())
                    entry = slang.spAddEntryPoint(request, unit, b"main", _COMPUTE)
                    if slang.spCompile(request) >= 0:
                        size = c_size_t()
                        if code := slang.spGetEntryPointCode(request, entry, ctypes.byref(size)):
                            return ctypes.string_at(code, size.value)
                raise Rejected((slang.spGetDiagnosticOutput(request) or b"").decode(errors="replace"))
            finally:
                slang.spDestroyCompileRequest(request)
