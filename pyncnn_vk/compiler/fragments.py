"""Which part of a matrix product each invocation holds.

Vulkan leaves it to the driver which elements of a cooperative matrix an invocation owns, so the runtime
measures it. A product does not care how its summed axis or its output channels are numbered, as long as
the weights agree. Both are renumbered here so that each invocation owns whole quads of channels: it can
then load and store them straight from tensors, with no trip through shared memory.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..capabilities import MatrixShape
from ..ir import Array


@dataclass(frozen=True)
class Ownership:
    """An invocation's share of a pixels-by-channels fragment.

    Element e is the pixel `first pixel + pixel_offsets[slot]` and the channel `first channel + index`,
    where (slot, index) = elements[e]. The firsts are sums of one term per set bit of the thread's number.
    """

    pixel_terms: tuple[int, ...] = ()
    pixel_offsets: tuple[int, ...] = (0,)
    channel_terms: tuple[int, ...] = ()
    elements: tuple[tuple[int, int], ...] = ((0, 0), (0, 1), (0, 2), (0, 3))
    places: tuple[int, ...] = (0, 1, 2, 3)  # of each channel in the matrix, as coopMatLoad counts them

    @property
    def quads(self) -> int:
        return len(self.elements) // len(self.pixel_offsets) // 4

    def has_pixels_of(self, other: "Ownership") -> bool:
        return (self.pixel_terms, self.pixel_offsets) == (other.pixel_terms, other.pixel_offsets)


@dataclass(frozen=True, eq=False, repr=False)
class Fragments:
    """The smallest product that a kernel makes: m pixels by k inputs, times k by n channels of weights."""

    m: int
    n: int
    k: int
    weight_order: Array  # channel * k + input of each stored weight, invocation after invocation
    inputs: Ownership = Ownership()
    sums: Ownership = Ownership()
    matrix: MatrixShape | None = None  # None: one invocation does it alone
    pixels_are_rows: bool = True
    staged: bool = False  # no invocation owns quads of inputs, so they do pass through shared memory
    has_half_sums: bool = False  # an invocation owns the same sums whether they are fp16 or fp32

    @property
    def threads(self) -> int:
        """The invocations that hold one fragment together: a worker."""
        return self.matrix.subgroup_size if self.matrix else 1

    @property
    def owned_weights(self) -> int:
        """The weights that one invocation loads for a fragment. Some devices give a weight to several."""
        return self.weight_order.size // self.threads

    @property
    def weight_elements(self) -> int:
        """How many of an invocation's weights go into the matrix. The rest are padding."""
        return len(set(self.weight_order[: self.owned_weights].tolist()))

    @property
    def can_fold(self) -> bool:
        """Whether the sums lie as on NVIDIA's GPUs, where each half of a matrix is an instruction of its own.

        Four neighbouring invocations share a pixel, and each holds two columns of either half.
        """
        in_pairs = tuple(2 * share + column for share in range(4) for column in (0, 1, 8, 9))
        return self.pixels_are_rows and self.sums.places == in_pairs and self.sums.channel_terms[:2] == (4, 8)

    def operand_registers(self, inputs: Any, weights: Any) -> Any:
        """The registers that one invocation needs for so many fragments of inputs and of weights."""
        return (inputs * len(self.inputs.elements) + weights * self.owned_weights) / (2 if self.matrix else 1)

    @cached_property
    def _order_digest(self) -> str:
        return hashlib.blake2b(self.weight_order.astype(np.int32).tobytes(), digest_size=8).hexdigest()

    def __repr__(self) -> str:
        """Weights on the device are told apart by the text of their operations, so it covers the order."""
        return f"Fragments({self.m}x{self.n}x{self.k}, order {self._order_digest})"


# Floats are stored as four channels for each k, to be scaled and added; bytes as four k for a dot product.
PLAIN_FLOAT = Fragments(1, 4, 4, np.arange(16, dtype=np.int32).reshape(4, 4).T.ravel())
PLAIN_INT8 = Fragments(1, 4, 4, np.arange(16, dtype=np.int32))


def fragments_from_probe(
    shape: MatrixShape, a: Array, b: Array, c: Array, int8: bool = False, half_c: Array | None = None
) -> Fragments | None:
    """Reads (thread, element) tables of row-major positions. Returns None if no thread owns quads of sums.

    The tables are those of the left operand, the right one, the sums, and the sums in fp16 if there are such.
    """
    has_half_sums = half_c is not None and np.array_equal(c, half_c)
    a_m, a_k = np.divmod(a, shape.k)
    b_k, b_n = np.divmod(b, shape.n)
    c_m, c_n = np.divmod(c, shape.n)
    orientations = (
        (True, shape.m, shape.n, (a_m, a_k), (c_m, c_n), (b_n, b_k)),
        (False, shape.n, shape.m, (b_n, b_k), (c_n, c_m), (a_m, a_k)),
    )
    found = []
    for pixels_are_rows, pixels, channels, x, y, (weight_channel, weight_k) in orientations:
        found_sums = _ownership(*y, channels)
        if found_sums is None or weight_k.shape[1] % 8:
            continue
        sums, channel_number = found_sums
        inputs, k_number = _ownership(*x, shape.k) or (None, np.arange(shape.k))
        staged = inputs is None or not inputs.has_pixels_of(sums)
        if inputs is None or staged:
            if channels != shape.k:
                continue
            inputs, k_number = sums, np.arange(shape.k)
        order = (channel_number[weight_channel] * shape.k + k_number[weight_k]).astype(np.int32)
        if int8 and order.shape[1] % 16:  # weights are loaded 16 bytes at a time
            order = np.tile(order, 2)
        found.append(
            Fragments(
                pixels,
                channels,
                shape.k,
                order.ravel(),
                inputs,
                sums,
                shape,
                pixels_are_rows,
                staged,
                has_half_sums,
            )
        )
    return min(found, key=lambda fragments: fragments.staged, default=None)


def _ownership(pixel: Array, channel: Array, channels: int) -> tuple[Ownership, Array] | None:
    """Finds the pattern that all threads share, and a new number for each channel. None if there is none."""
    owned = [tuple(sorted(set(thread))) for thread in channel.tolist()]
    shares = sorted(set(owned))
    old_numbers = [number for share in shares for number in share]
    if sorted(old_numbers) != list(range(channels)) or any(len(share) % 4 for share in shares):
        return None
    new_number = np.argsort(old_numbers)
    offsets, pixel_terms = split_by_thread(pixel)
    indices, channel_terms = split_by_thread(new_number[channel])
    if pixel_terms is None or channel_terms is None:
        return None
    pixel_offsets = tuple(sorted(set(offsets)))
    elements = tuple((pixel_offsets.index(p), c) for p, c in zip(offsets, indices, strict=True))
    if sorted(elements) != [(p, c) for p in range(len(pixel_offsets)) for c in range(len(shares[0]))]:
        return None
    return Ownership(pixel_terms, pixel_offsets, channel_terms, elements, tuple(old_numbers)), new_number


def split_by_thread(table: Array) -> tuple[list[int], tuple[int, ...] | None]:
    """Thread 0's row, and what each bit of the thread's number adds to it, if that explains the table."""
    bits = np.arange((len(table) - 1).bit_length())
    terms = table[1 << bits, 0] - table[0, 0]
    firsts = (np.arange(len(table))[:, None] >> bits & 1) @ terms
    explained = np.array_equal(table, firsts[:, None] + table[0])
    return table[0].tolist(), tuple(terms.tolist()) if explained else None
