"""The mainloop of sm_120's block-scaled mma.sync."""

from collections.abc import Sequence

from ..arch import WARP
from ..dtypes import DType, u8, u16, u32
from ..formats import Format
from ..lang import TensorSpec, Value, Variable, join, lane_index, mma, packed
from .block_scaled_loader import BlockScaledLoader
from .fragment_reader import FragmentReader
from .multistage import Stage
from .precision import Precision
from .region import WARP_ROWS, Index
from .shared_tile import SharedTile
from .warp_mainloop import WarpMainloop

_EACH_BYTE = 0x0101_0101
_UNSIGNED = {1: u8, 2: u16, 4: u32}


def scaled_form(a: Format | None, b: Format | None) -> mma.ScaledForm | None:
    """The instruction that multiplies these, if there is one."""
    if not (a and b and a.scale) or a.indexed or b.indexed or (a.scale, a.block) != (b.scale, b.block):
        return None
    return mma.scaled_form(a.element, b.element, a.scale, a.block[1], max(a.bits, b.bits)) if a.block[0] == 1 else None


class BlockScaledMainloop(WarpMainloop):
    """A slice is one instruction deep. Tensor cores apply the scales, so nothing is widened."""

    a: BlockScaledLoader
    weights: Sequence[BlockScaledLoader]

    def __init__(
        self, precision: Precision, warps: tuple[int, int], a: BlockScaledLoader, weights: Sequence[BlockScaledLoader]
    ) -> None:
        super().__init__(precision, warps, a, weights)
        b = weights[0]
        if not (form := scaled_form(a.format, b.format)):
            raise ValueError(f"no block-scaled mma.sync multiplies {a.format} by {b.format}")
        self.form, self.slice_k, is_mixed = form, form.k // a.format.per_byte, a.format.bits != b.format.bits
        self.a_reader = _Reader(form, a, self.first_row, self.rows, is_mixed)
        self.b_reader = _Reader(form, b, self.first_column, self.columns, is_mixed)

    @staticmethod
    def arrange(dtype: DType, rows: int, k: int, k_major: bool, beside_fp4: bool = False) -> SharedTile:
        """`k` counts bytes. `beside_fp4` is for whole bytes that meet a packed operand."""
        return SharedTile.swizzled(dtype, rows, k, k_major, granule=32 if beside_fp4 else 16)

    def read(self, stage: Stage, index: int) -> list[Value]:
        a, weights = stage[self.a], [stage[b] for b in self.weights]
        return [
            self.a_reader.elements(a, index),
            join(self.b_reader.elements(b, index) for b in weights),
            self.a_reader.scales(a, index),
            join(self.b_reader.scales(b, index) for b in weights),
        ]

    def multiply(self, sums: Variable, a: Value, b: Value, *scales: Value) -> None:
        (a_scales, b_scales), across = scales, self.columns * len(self.weights) // 8
        per_word = min(self.columns, WARP) // 8
        for i in range(self.rows // WARP_ROWS):
            left = mma.Scales(a_scales[i // 2], thread=i % 2)
            # To and fro, so that every instruction shares an operand with the one before.
            for j in range(across)[:: -1 if i % 2 else 1]:
                right, at = mma.Scales(b_scales[j // per_word], thread=j % per_word), i * across + j
                sums[4 * at] = mma.block_scaled(self.form, a.chunk(i, 4), b.chunk(j, 2), sums.chunk(at, 4), left, right)


class _Reader:
    """Reads a slice of a warp's `rows` of one operand, in the order of the instructions' registers."""

    def __init__(
        self, form: mma.ScaledForm, loader: BlockScaledLoader, first_row: Index, rows: int, is_mixed: bool
    ) -> None:
        self.form, self.loader, self.rows, self.is_mixed = form, loader, rows, is_mixed
        self.is_a, self.depth, lane = loader.side == "m", form.k // loader.format.per_byte, lane_index()
        if is_mixed:
            self.own_place = loader.tile.place(first_row + lane // 4, lane % 4 * self.depth // 4)
        else:
            self.fragments = FragmentReader(loader.tile, first_row, self.depth, self.is_a)
        # Lane 4r + q takes row 8q + r, so one register serves two instructions' A or four's B, by the thread selector.
        self.own_scales = loader.scales.place(first_row + (lane % 4 * 8 + lane // 4) % min(rows, WARP), 0)

    def scales(self, start: Value, index: int) -> Value:
        """A word for every 32 rows."""
        start, count = start + self.loader.tile.size_bytes, self.form.scales
        places = (self.loader.scales.at(start, self.own_scales, i, index * count) for i in range(0, self.rows, WARP))
        return join(TensorSpec(_UNSIGNED[count], 1).bind(place)[0].to(u32) for place in places)

    def elements(self, start: Value, index: int) -> Value:
        """Four words for every 16 rows."""
        block, element = self._interleaved if self.is_mixed else self.fragments.block, self.loader.format.element
        words = join(block(start, row, index * self.depth) for row in range(0, self.rows, WARP_ROWS))
        if element.width == self.form.bits:
            return words
        codes: Value = words & _EACH_BYTE * ((1 << element.width) - 1)
        return codes << self.form.lowest_bit(element)

    def _interleaved(self, start: Value, row: int, k: int) -> Value:
        """Packed fp4 parts most cheaply into its even and its odd elements, so the other operand is parted alike.

        That permutes K, but only within one block. ldmatrix cannot give a lane the eight neighbours that it takes.
        """
        halves = []
        for down in (0, 8):
            place = self.loader.tile.at(start, self.own_place, row + down, k)
            halves.append(_even_and_odd(TensorSpec(u32, 2).bind(place).load(0, self.depth // 16)))
        return join(word for words in (zip(*halves, strict=True) if self.is_a else halves) for word in words)


def _even_and_odd(words: Value) -> list[Value]:
    """From eight elements, in one word or two. Each comes to lie at the bottom of a byte."""
    if len(words) == 1:
        return [words[0], words[0] >> 4]
    return [packed.prmt(words[0], words[1], selector) for selector in (0x6420, 0x7531)]
