"""The least that any Python program on Vulkan pays: it imports NumPy, opens the first device and exits."""

import ctypes
from ctypes import byref, c_float, c_uint32, c_void_p, pointer

import numpy  # noqa: F401


def structure(kind: int, **fields: object) -> ctypes.Structure:
    """A Vulkan struct of this sType. The fields that are left out at its end are zero."""
    given = {"sType": c_uint32(kind), "pNext": c_void_p(), "flags": c_uint32(), **fields}
    given["rest"] = (c_void_p * 8)()
    layout = [(name, type(value)) for name, value in given.items()]
    return type("Info", (ctypes.Structure,), {"_fields_": layout})(*given.values())


vk, instance, adapter, device = ctypes.CDLL("libvulkan.so.1"), c_void_p(), c_void_p(), c_void_p()
assert vk.vkCreateInstance(byref(structure(1)), None, byref(instance)) == 0
assert vk.vkEnumeratePhysicalDevices(instance, byref(c_uint32(1)), byref(adapter)) >= 0
queue = structure(2, family=c_uint32(0), count=c_uint32(1), priorities=pointer(c_float(1)))
info = structure(3, queue_count=c_uint32(1), queues=pointer(queue))
assert vk.vkCreateDevice(adapter, byref(info), None, byref(device)) == 0
