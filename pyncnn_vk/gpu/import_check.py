"""Tries imported host memory before a result depends on it. This is quick, so its verdict is not stored."""

import numpy as np

from ..errors import warn
from .commands import Copy, Range
from .context import Context
from .memory import create_buffer, import_buffer
from .recording import record
from .submission import Submission


def check_imports(context: Context) -> None:
    """Switches imports off unless the host sees what the device copies into one."""
    size = context.adapter.import_alignment
    block = np.zeros(2 * size, np.uint8)
    page = block[-block.ctypes.data % size :][:size]
    target = import_buffer(context, page)
    if target is None:
        return
    source = create_buffer(context, size, "upload")
    source.array[:] = np.arange(size) % 251
    source.flush()
    copy = Copy(Range(source, 0, size), Range(target, 0, size))
    Submission(context, [record(context, [copy], timestamps=False)]).run()
    context.imports_work = np.array_equal(page, source.array)
    if not context.imports_work:
        warn(
            f"Imported host memory is switched off on {context.info.name}: what the device writes there is "
            "lost. PYNCNN_VK_LIMITS=host_import=0 does so without this warning."
        )
