"""After a device is lost, its submissions get shorter: the usual cause is the system's watchdog."""

import time
from dataclasses import replace

from ..capabilities import Capabilities
from .discovery import DeviceInfo
from .disk_cache import findings

_SHORTENING = 4  # each loss divides the work of a submission by this
_MOST_LOSSES = 3  # a device that is still lost then has another fault
_REMEMBERED_SECONDS = 7 * 24 * 3600  # another program may have been the cause


def _key(info: DeviceInfo) -> str:
    return f"losses {info.uuid} {info.name} {info.driver}"


def remembered(info: DeviceInfo) -> int:
    """The recent losses in any process, since a command that met one has ended and will be run again."""
    when, count = map(int, (findings.read(_key(info)) or b"0 0").split())
    return count if abs(time.time() - when) < _REMEMBERED_SECONDS else 0


def remember(info: DeviceInfo, count: int) -> None:
    if info.kind != "software":  # a software driver has no watchdog
        findings.write(_key(info), b"%d %d" % (int(time.time()), count))


def shortened(capabilities: Capabilities, losses: int) -> Capabilities:
    flops = capabilities.core_submission_flops // _SHORTENING ** min(losses, _MOST_LOSSES)
    return replace(capabilities, core_submission_flops=max(flops, 1))
