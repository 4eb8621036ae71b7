"""An open device, through which buffers, pipelines and commands are made."""

import atexit
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .. import background
from ..workers import side_by_side
from . import api, losses
from .commands import Command, Range
from .context import Context
from .discovery import DeviceInfo, adapters
from .import_check import check_imports
from .memory import Buffer, Image, create_buffer, create_image, import_buffer
from .pipelines import Pipeline, PipelineSpec, PipelineStore, stored_cache
from .recording import Recording, record, record_general_layout
from .submission import Submission
from .upload import Uploader, Write


class Device:
    """`open_device` makes it. Any thread may call any method."""

    def __init__(self, info: DeviceInfo, earlier_losses: int = 0) -> None:
        self.info = info
        self.earlier_losses = earlier_losses
        self.capabilities = losses.shortened(info.capabilities, earlier_losses)
        adapter = adapters(info.minimal)[info.index]
        self._context, stored = side_by_side(
            partial(Context, adapter, info, earlier_losses), partial(stored_cache, adapter)
        )
        self._pipelines = PipelineStore(self._context, stored)
        # A thread holds this while the driver creates its pipelines, and may take it recursively.
        self.creation_lock = self._pipelines.creation_lock
        self._uploader = Uploader(self._context)
        self._import_lock = threading.RLock()
        # With unified memory, "upload" and "readback" buffers count against the device's memory too.
        self.unified = self._context.adapter.heaps.unified
        # The address and the size of an array for `import_host` must be multiples of this.
        self.import_alignment = self._context.adapter.import_alignment or 4096

    @property
    def lost(self) -> bool:
        return self._context.lost

    @property
    def pipelines_created(self) -> int:
        return self._pipelines.created

    @property
    def allocated_bytes(self) -> int:
        """The bytes that buffers and images hold, imported memory excepted."""
        return self._context.allocated_bytes()

    def check_usable(self) -> None:
        """Raise DeviceError if the device is lost or was inherited through a fork."""
        self._context.check_usable()

    def available_bytes(self) -> int:
        """How much device-local memory can still be allocated."""
        self.check_usable()
        return sum(map(self._context.available_bytes, self._context.adapter.heaps.for_device))

    def check_room(self, nbytes: int) -> None:
        """Raise DeviceError unless so much more device-local memory can be allocated."""
        if nbytes and nbytes > (available := self.available_bytes()):
            raise self._context.out_of_memory(nbytes, available)

    def pipelines(
        self, specs: Iterable[PipelineSpec], meanwhile: Callable[[], object] = lambda: None
    ) -> list[Pipeline]:
        """A pipeline for each spec. Ask for many at once: the missing ones are created in parallel.

        This thread calls `meanwhile` once, while other threads wait for the driver.
        """
        self.check_usable()
        return self._pipelines.get(specs, meanwhile)

    def buffer(self, nbytes: int, kind: str) -> Buffer:
        """An uninitialised buffer: "device", or "upload" or "readback" in mapped system memory.

        With `direct_inputs`, "input" is mapped memory on the device, which is very slow for the host to read.
        """
        self.check_usable()
        return create_buffer(self._context, nbytes, kind)

    def import_host(self, array: NDArray[np.uint8]) -> Buffer | None:
        """A buffer for copies over the array's own memory, or None if the device will not have it."""
        self.check_usable()
        return import_buffer(self._context, array) if self.imports_host() else None

    def imports_host(self) -> bool:
        """Whether `import_host` works, which is tried at the first call."""
        with self._import_lock:
            if self.info.host_import and self._context.imports_work is None:
                check_imports(self._context)
            return bool(self._context.imports_work)

    def upload(self, writes: Sequence[Write]) -> None:
        """Copy arrays to ranges that do not overlap. Later submissions see them."""
        self.check_usable()
        self._uploader.upload(writes)

    def download(self, source: Range) -> NDArray[np.uint8]:
        """A copy of the bytes, after all earlier submissions."""
        self.check_usable()
        return self._uploader.download(source)

    def image(self, width: int, height: int, depth: int, format: str) -> Image:
        """An uninitialised 3-D storage image: "r32f", "rgba32f", "rgba16f", "r32i" or "rgba32i"."""
        self.check_usable()
        image, raw = create_image(self._context, (width, height, depth), format)
        self.submission([record_general_layout(self._context, image, raw)]).run()
        return image

    def record(self, commands: Sequence[Command], timestamps: bool = False) -> Recording:
        """Record commands, and a barrier that orders them before the host and all later commands."""
        self.check_usable()
        return record(self._context, commands, timestamps)

    def submission(self, recordings: Sequence[Recording]) -> Submission:
        self.check_usable()
        return Submission(self._context, recordings)

    def close(self) -> None:
        """Save the pipeline cache and free what is kept only for speed. Other users can carry on."""
        if not api.forked:
            self._pipelines.save()
            self._pipelines.forget_unused()
            self._uploader.release()
            self._context.spare_receipts.clear()
            self._context.command_pool.trim()

    def _halt(self) -> None:
        """Keep other threads out of the driver for good: it is about to be unloaded under them."""
        self.creation_lock.acquire()
        self._context.queue_lock.acquire()
        self._context.drain()
        self._pipelines.save()


_devices: dict[DeviceInfo, Device] = {}
_lock = threading.Lock()


def open_device(info: DeviceInfo) -> Device:
    """The process's shared Device for this physical device and these capabilities."""
    api.check_not_forked()
    with _lock:
        last = _devices.get(info)
        if last is None:
            _devices[info] = Device(info, losses.remembered(info))
        elif last.lost:
            last._uploader.release()
            _devices[info] = Device(info, last.earlier_losses + 1)
        return _devices[info]


@atexit.register
def _halt_devices() -> None:
    background.stop()  # first, as that thread may need the locks which `_halt` takes for good
    if not api.forked:
        for device in list(_devices.values()):
            device._halt()
