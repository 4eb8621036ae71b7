"""The blob allocator: gives storages offsets so that two share bytes only if their lifetimes do not meet."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import lru_cache

from ..layout import Storage
from ..target import TooLargeError

Lifetime = tuple[int, int]  # the first and the last wave
Address = tuple[int, int]  # the arena, and the offset in it
Runs = list[int]  # the starts and ends, by turns, of ranges of addresses that do not touch

_MOST_GAPS = 64  # tried for one storage, before it goes above all that are alive with it


def allocate(
    lifetimes: dict[Storage, Lifetime], arena_bytes: int, alignment: int
) -> tuple[dict[Storage, Address], list[int]]:
    """Places the largest first, each in the lowest gap that fits. Also returns the size of each arena."""
    addresses: dict[Storage, Address] = {}
    arenas: list[int] = []
    pitch = -(-arena_bytes // alignment) * alignment  # addresses run on from one arena to the next
    taken = _Taken(max((last for _, last in lifetimes.values()), default=0) + 1)
    for storage in sorted(lifetimes, key=lambda s: -s.nbytes):
        size = storage.nbytes
        if size > arena_bytes:
            raise TooLargeError(
                f"a blob needs {size} bytes, but the device allows {arena_bytes} in one "
                "allocation; use a smaller input"
            )
        obstacles = taken.during(lifetimes[storage])
        address = 0
        for _ in range(_MOST_GAPS):
            beyond = _end_of_obstacles(obstacles, address, size)
            if beyond == address:
                break
            address = _within_arena(beyond, size, arena_bytes, pitch)
        else:
            address = _within_arena(max(runs[-1] for runs in obstacles), size, arena_bytes, pitch)
        taken.add(lifetimes[storage], address, address + size + -size % alignment)
        arena, offset = addresses[storage] = divmod(address, pitch)
        arenas += [0] * (arena + 1 - len(arenas))
        arenas[arena] = max(arenas[arena], offset + size)
    return addresses, arenas


class _Taken:
    """The addresses in use, in a segment tree over the waves.

    So a lifetime costs its logarithm, and any number of neighbouring storages count as one run.
    """

    def __init__(self, waves: int) -> None:
        self._first_leaf = 1 << (waves - 1).bit_length()
        self._throughout: defaultdict[int, Runs] = defaultdict(list)  # in all of a node's waves
        self._within: defaultdict[int, Runs] = defaultdict(list)  # in any of them, by it or a node below

    def during(self, lifetime: Lifetime) -> list[Runs]:
        covered, above = _nodes(self._first_leaf, lifetime)
        found = [self._within.get(node) for node in covered] + [self._throughout.get(node) for node in above]
        return [runs for runs in found if runs]

    def add(self, lifetime: Lifetime, start: int, end: int) -> None:
        covered, above = _nodes(self._first_leaf, lifetime)
        for node in covered:
            _merge(self._throughout[node], start, end)
        for node in (*covered, *above):
            _merge(self._within[node], start, end)


@lru_cache(maxsize=4096)
def _nodes(first_leaf: int, lifetime: Lifetime) -> tuple[list[int], set[int]]:
    """The fewest nodes that make up the lifetime, and their ancestors."""
    low, high = lifetime[0] + first_leaf, lifetime[1] + first_leaf + 1
    covered, above = [], set()
    while low < high:
        covered += [low] * (low & 1) + [high - 1] * (high & 1)
        low, high = (low + 1) // 2, high // 2
    for node in covered:
        while (node := node // 2) and node not in above:
            above.add(node)
    return covered, above


def _end_of_obstacles(obstacles: list[Runs], address: int, size: int) -> int:
    """Moves `address` past one run from each list, where that is in the way of `size` bytes."""
    for runs in obstacles:
        index = bisect_right(runs, address) // 2 * 2
        if index < len(runs) and runs[index] < address + size:
            address = runs[index + 1]
    return address


def _within_arena(address: int, size: int, arena_bytes: int, pitch: int) -> int:
    """`address`, or the start of the next arena if `size` bytes do not fit there."""
    return address if address % pitch + size <= arena_bytes else address + -address % pitch


def _merge(runs: Runs, start: int, end: int) -> None:
    low, high = bisect_left(runs, start), bisect_right(runs, end)
    runs[low:high] = (start, end)[low % 2 : 2 - high % 2]  # an end within a run is that run's
