"""The blob allocator: gives storages offsets so that two share bytes only if their lifetimes do not meet."""

from .layout import Storage
from .target import TooLargeError

Lifetime = tuple[int, int]  # the first and the last wave


def allocate(lifetimes: dict[Storage, Lifetime], arena_bytes: int, alignment: int) -> list[int]:
    """Places the largest first, each in the lowest gap that fits. Returns the size of each arena."""
    arenas: list[int] = []
    alive: dict[int, list[Storage]] = {}
    for storage in sorted(lifetimes, key=lambda s: -s.nbytes):
        if storage.nbytes > arena_bytes:
            raise TooLargeError(
                f"a blob needs {storage.nbytes} bytes, but the device allows {arena_bytes} in one "
                "allocation; use a smaller input"
            )
        first, last = lifetimes[storage]
        waves = [alive.setdefault(wave, []) for wave in range(first, last + 1)]
        arena = offset = 0
        for other in sorted({other for wave in waves for other in wave}, key=lambda s: (s.arena, s.offset)):
            if other.arena > arena or (other.arena == arena and offset + storage.nbytes <= other.offset):
                break
            if other.arena == arena:
                offset = max(offset, -(-(other.offset + other.nbytes) // alignment) * alignment)
                if offset + storage.nbytes > arena_bytes:
                    arena, offset = arena + 1, 0
        storage.arena, storage.offset = arena, offset
        arenas += [0] * (arena + 1 - len(arenas))
        arenas[arena] = max(arenas[arena], offset + storage.nbytes)
        for wave in waves:
            wave.append(storage)
    return arenas
