"""The blob allocator: gives storages offsets so that two share bytes only if their lifetimes do not meet."""

import numpy as np

from ...integers import round_up
from ..layout import Storage
from ..target import TooLargeError

Lifetime = tuple[int, int]  # the first and the last wave
Address = tuple[int, int]  # the arena, and the offset in it


def allocate(
    lifetimes: dict[Storage, Lifetime], arena_bytes: int, alignment: int
) -> tuple[dict[Storage, Address], list[int]]:
    """Places the largest first, each in the lowest gap that fits. Also returns the size of each arena."""
    addresses: dict[Storage, Address] = {}
    arenas: list[int] = []
    pitch = round_up(arena_bytes, alignment)  # addresses run on from one arena to the next
    # These hold the lifetimes and the address ranges of the storages that are placed so far.
    firsts, lasts, starts, ends = np.zeros((4, len(lifetimes)), np.int64)
    for count, storage in enumerate(sorted(lifetimes, key=lambda s: -s.nbytes)):
        size, (first, last) = int(storage.nbytes), lifetimes[storage]
        if size > arena_bytes:
            raise TooLargeError(
                f"a blob needs {size} bytes, but the device allows {arena_bytes} in one "
                "allocation; use a smaller input"
            )
        (alive,) = ((firsts[:count] <= last) & (lasts[:count] >= first)).nonzero()
        alive = alive[starts[alive].argsort()]
        # A gap may open before each live storage, and one always does behind the last.
        gaps = np.maximum.accumulate(np.append(0, ends[alive]))
        gaps += np.where(gaps % pitch + size > arena_bytes, -gaps % pitch, 0)
        address = int(gaps[np.append(gaps[:-1] + size <= starts[alive], True).argmax()])
        firsts[count], lasts[count] = first, last
        starts[count], ends[count] = address, address + round_up(size, alignment)
        arena, offset = addresses[storage] = divmod(address, pitch)
        arenas += [0] * (arena + 1 - len(arenas))
        arenas[arena] = max(arenas[arena], offset + size)
    return addresses, arenas
