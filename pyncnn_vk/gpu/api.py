"""The raw Vulkan API: late loading, structs, result checking and the ownership of handles.

Only the cffi layer of the `vulkan` package is used. Its wrappers are slow, and raise on results that are
not failures.
"""

import _thread
import ctypes
import functools
import operator
import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from ..errors import DeviceError, OutOfMemoryError
from .loader import Loader, load

# This is true in a forked child. The driver's state is then the parent's, and may be neither used nor freed.
forked = False
_FINALIZER_SECONDS = 0.01  # a finalizer has returned after this long


class CallFailed(DeviceError):
    """A Vulkan call returned the error code `result`."""

    result = 0


class CallRanOutOfMemory(CallFailed, OutOfMemoryError):
    """Any Vulkan call may run out of memory, not only an allocation."""


def _mark_forked() -> None:
    global forked
    forked = True
    # As a child exits, NVIDIA's exit handlers crash it and take the parent's device with them. The last
    # handler to be registered runs first, and after Python has shut down, so this one ends the process there.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


def check_not_forked() -> None:
    if forked:
        raise DeviceError(
            "Vulkan cannot be used in a process forked from one that already used it. Start workers with "
            "multiprocessing.get_context('spawn'), or first use Vulkan after the fork."
        )


def pin(thing: object) -> None:
    """Keep `thing` through interpreter shutdown, when the driver's threads may still rely on it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


@functools.cache
def loader() -> Loader:
    loaded = load()
    pin(loaded.lib)  # cffi would unload the loader, and the drivers with it
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_mark_forked)
    return loaded


class _Late:
    """Stands for the loader's `lib` or `ffi`, which are loaded when first touched."""

    def __init__(self, part: str) -> None:
        self._part = part

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # probes by test collectors and debuggers must not load Vulkan
            raise AttributeError(name)
        value = getattr(getattr(loader(), self._part), name)
        setattr(self, name, value)
        return value


vk = _Late("lib")
ffi = _Late("ffi")


def start_drivers() -> None:
    """Has the loader load the drivers, which takes a tenth of a second and needs no instance."""
    check_not_forked()
    vk.vkEnumerateInstanceExtensionProperties(ffi.NULL, ffi.new("uint32_t*"), ffi.NULL)


def check(result: int, call: str) -> None:
    """Raise if `result` is an error. Every result passes through here."""
    if result < 0:
        is_shortage = result in (vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_OUT_OF_HOST_MEMORY)
        kind = CallRanOutOfMemory if is_shortage else CallFailed
        error = kind(f"{call} failed with {ffi.string(ffi.cast('VkResult', result))}")
        error.result = result
        try:
            raise error
        finally:
            del error  # or the traceback's frames, and the memory they hold, wait for the cycle collector


def holding(pointer: Any, kept: object) -> Any:
    """The same pointer, keeping `kept` alive for as long as it lives itself."""
    # The destructor is a C function, since a Ctrl-C within Python code there would be lost.
    return ffi.gc(pointer, functools.partial(operator.is_, kept))


@functools.cache
def _structure_types() -> dict[str, int]:
    names = ffi.typeof("VkStructureType").relements
    return {name.removeprefix("VK_STRUCTURE_TYPE_").replace("_", ""): code for name, code in names.items()}


def struct(name: str, **fields: Any) -> Any:
    """A pointer to a new `Vk<name>` with its sType set, which keeps alive what its fields point to."""
    code = _structure_types().get(name.upper())
    if code is not None:
        fields["sType"] = code
    return holding(ffi.new(f"Vk{name}*", fields), fields)


def chain(head: Any, links: list[Any]) -> Any:
    """`head`, with `links` as its pNext chain."""
    for earlier, later in zip([head, *links], links, strict=False):
        earlier.pNext = later
    return holding(head, links)


def strings(texts: list[str]) -> Any:
    items = [ffi.new("char[]", text.encode()) for text in texts]
    return holding(ffi.new("char*[]", items), items)


def text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def enumerated(function: Any, item: str, *arguments: Any) -> list[Any]:
    """Call a count-then-fill function; returns a pointer to each `Vk<item>`."""
    count = ffi.new("uint32_t*")
    call = f"Listing Vk{item}"
    check(function(*arguments, count, ffi.NULL) or 0, call)
    code = _structure_types().get(item.upper())
    items = ffi.new(f"Vk{item}[]", count[0] if code is None else [(code,)] * count[0])
    check(function(*arguments, count, items) or 0, call)
    return [holding(items + index, items) for index in range(count[0])]


def finalize(destroy: Callable[[], object], needs: object = None) -> None:
    """Calls `destroy` from a finalizer. Python ignores errors there, so a Ctrl-C is raised again later."""
    try:
        if not forked:
            destroy()
    except KeyboardInterrupt:
        _thread.start_new_thread(_interrupt_soon, ())


def _interrupt_soon() -> None:
    time.sleep(_FINALIZER_SECONDS)
    _thread.interrupt_main()


class Handle:
    """Owns one Vulkan object, which is destroyed with the last reference, before anything it `needs`.

    Users of an object hold its Handle, so no order of closing or dropping can leave them dangling.
    """

    __slots__ = ("__weakref__", "raw")

    def __init__(self, raw: Any, destroy: Callable[[], object], needs: object = None) -> None:
        self.raw = raw
        # At exit a daemon thread may still be using the object, and the system reclaims it anyway.
        weakref.finalize(self, finalize, destroy, needs).atexit = False
