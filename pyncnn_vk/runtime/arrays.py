"""Turns what a caller passes into an array that a plan can take."""

import ctypes
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import Array
from ..errors import InputError

REAL_KINDS = "fiub"

DLPACK_CPU = 1, 0  # the device's type and number
_DLPACK_UINT, _DLPACK_BFLOAT = 1, 4


def to_array(name: str, value: ArrayLike) -> Array:
    try:
        array = value if type(value) is np.ndarray else _from_another_library(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"Input {name!r} cannot be made an array: {error}") from error
    if array.dtype.name == "bfloat16":  # JAX and ONNX add this type to NumPy
        return array.astype(np.float32)
    if array.dtype.kind not in REAL_KINDS:
        raise InputError(
            f"Input {name!r} must be an array of real numbers, "
            f"not {type(value).__name__} with dtype {array.dtype}."
        )
    return array


def _from_another_library(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # PyTorch shares no tensor that needs gradients, and NumPy lacks its short floats.
        widened = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        return np.asarray(widened.numpy(force=True))
    if isinstance(value, list | tuple) and value and hasattr(value[0], "__dlpack__"):
        return np.asarray([_from_another_library(item) for item in value])
    if hasattr(value, "__dlpack__") and not (hasattr(value, "__array__") and _is_on_host(value)):
        return _HostTensor(value).read()
    return np.asarray(value)


def _is_on_host(value: Any) -> bool:
    return bool(value.__dlpack_device__()[0] == DLPACK_CPU[0])


class _TensorHeader(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedHeader(ctypes.Structure):
    """The start of DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHeader),
    )


class _HostTensor:
    """Passes a DLPack tensor to NumPy, which can read neither a GPU's memory nor bfloat16."""

    def __init__(self, source: Any) -> None:
        self._source, self._is_bfloat16 = source, False

    def read(self) -> Array:
        array = np.from_dlpack(self)
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32) if self._is_bfloat16 else array

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __dlpack__(self, **options: Any) -> Any:
        if not _is_on_host(self._source):
            options |= {"dl_device": DLPACK_CPU, "copy": True}
        capsule = self._source.__dlpack__(**options)
        header = _header_of(capsule)
        if (header.type_code, header.bits) == (_DLPACK_BFLOAT, 16):
            header.type_code, self._is_bfloat16 = _DLPACK_UINT, True
        return capsule


def _header_of(capsule: Any) -> Any:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name = name_of(capsule)
    if name == b"dltensor_versioned":
        return _VersionedHeader.from_address(pointer_of(capsule, name)).tensor
    return _TensorHeader.from_address(pointer_of(capsule, b"dltensor"))
