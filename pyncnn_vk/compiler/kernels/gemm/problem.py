"""A product as the cost models see it, and the tile that shares it out among workers."""

from dataclasses import dataclass
from typing import NamedTuple

from ....ir.symbolic import hint
from ...fragments import Fragments

Variant = tuple[int, ...]  # the fields of a Tile that are written into the shader's source


class Method(NamedTuple):
    """How matrix units compute a product. Unlike a tile, it decides the weights' order and the bits."""

    tall: bool = False  # a convolution with tall tiles; see shaders/include/tall_tiles.glsl
    winograd: bool = False  # tall tiles that use Winograd's F(2, 3) down the rows
    half_sums: bool = False  # the matrix units add in fp16

    @property
    def splits_k(self) -> bool:
        """Whether several workers may share one sum. The other methods are for products that fill the GPU."""
        return self == USUAL

    @property
    def words(self) -> list[str]:
        """What a profile says of it."""
        return [name for name, is_set in zip(self._fields, self, strict=True) if is_set]


USUAL = Method()


@dataclass(frozen=True)
class Problem:
    fragments: Fragments
    m: int  # pixels
    n_fragments: int  # along the output channels
    slices: int  # independent products, each with its own weights
    k_steps: int  # columns of taps along K
    taps: int  # k_steps in one block of input channels
    column: int  # taps in a column
    stride: int  # down the column
    height: int  # of the result, along the column
    method: Method = USUAL
    # Only tall tiles have these two.
    tail_steps: int = 0  # further steps, for the input channels that fill no block
    width: int = 1  # of the result

    @property
    def present(self) -> "Problem":
        """The same problem with the present value of each Dim, and no guard."""
        return Problem(**{name: hint(value) for name, value in vars(self).items()})  # type: ignore[arg-type]

    @property
    def is_matmul(self) -> bool:
        """Whether no input is loaded twice. The time is then mostly that of waiting for memory."""
        return self.taps == self.column == 1


@dataclass(frozen=True)
class Tile:
    """A workgroup's share of the result; the header of shaders/contract.glsl draws it."""

    m_fragments: int  # a worker's fragments of neighbouring pixels
    stack: int  # times this many rows, which share their loads
    n_fragments: int  # a worker's fragments of channels
    unroll: int  # k_steps in one round of the loop
    ahead: int  # k_steps loaded before they are needed; 0 loads a round and then multiplies it
    m_workers: int
    n_workers: int
    split_k: int  # workers that share one sum

    @property
    def workers(self) -> int:
        return self.m_workers * self.n_workers * self.split_k

    @property
    def variant(self) -> Variant:
        return self.m_fragments, self.stack, self.n_fragments, self.unroll, self.ahead

    def describe(self, fragments: Fragments) -> str:
        shape = f"{self.m_fragments * fragments.m}x{self.stack}x{self.n_fragments * fragments.n}"
        return f"{shape} by {self.m_workers}x{self.n_workers}x{self.split_k}"
