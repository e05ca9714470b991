"""The mma.sync mainloop."""

from collections.abc import Sequence
from typing import Any

from ..dtypes import DType, f64, u16, u32
from ..lang import Tensor, TensorSpec, Value, Variable, join, lane_index, mma, registers, target
from ..layout import Layout
from .multistage import Stage
from .precision import Precision
from .region import WARP_ROWS, Index
from .shared_tile import SharedTile
from .thread_loader import ThreadLoader
from .warp_mainloop import WarpMainloop


def _run(dtype: DType) -> int:
    """Neighbours along K that share a register."""
    return max(4 // dtype.itemsize, 1)


def _suits_ldmatrix(dtype: DType, k_major: bool) -> bool:
    """It deals out 32-bit words, and can transpose only their halves."""
    return dtype.width == 16 or (k_major and dtype.width < 64)


class FragmentReader:
    """Reads mma.sync's operands, as they are stored, in blocks of 16 rows by `k`.

    Every fragment is made of cores: 8 rows, with four lanes to a row and one register to a lane. A block is two cores
    high. They come in the order of the instruction's registers, so that nothing has to be moved: down and then along K
    for A, and along K first for B.
    """

    def __init__(self, tile: SharedTile, first_row: Index, k: int, is_a: bool) -> None:
        self.tile, self.is_a = tile, is_a
        self.run = _run(tile.dtype)
        self.core_k = 4 * self.run
        self.deep = k // self.core_k
        self.by_matrix = _suits_ldmatrix(tile.dtype, tile.k_major)
        lane = lane_index()
        if self.by_matrix:
            (down, along), line = self._corner(lane // 8), lane % 8
            own = (down + line, along) if tile.k_major else (down, along + line)
        else:
            own = lane // 4, lane % 4 * self.run
        self.own_place = tile.place(first_row + own[0], own[1])

    def block(self, start: Value, row: int, k: int) -> Value:
        """A register for each core: a 32-bit word, or an f64."""

        def at(core: int, further: int = 0) -> Tensor:
            down, along = self._corner(core)
            return self.tile.at(start, self.own_place, row + down, k + along + further)

        if self.by_matrix:
            lines = (TensorSpec(u16, 8).bind(at(core)) for core in range(0, 2 * self.deep, 4))
            return join(mma.ldmatrix(line, 0, transpose=not self.tile.k_major).reinterpret(u32) for line in lines)
        elements = join(at(core, e).load(0, 1) for core in range(2 * self.deep) for e in range(self.run))
        return elements if self.tile.dtype is f64 else elements.reinterpret(u32)

    def operand(self, blocks: Value, row: int, rows: int, k: int, depth: int) -> Value:
        """From blocks that lie one below another: the fragment of `rows` x `depth` at (row, k), as it was stored."""
        down, along = (1, 2) if self.is_a else (self.deep, 1)
        first = row // WARP_ROWS * 2 * self.deep + row // 8 % 2 * down + k // self.core_k * along
        # Where the instruction packs two stored words into one register, they come from neighbouring cores. That
        # permutes K, but in the same way for A and for B.
        cores = depth // self.core_k
        packed = max(cores // 2, 1)
        words = blocks.view(Layout((packed, rows // 8, cores // packed), (along, down, packed * along)), first)
        return words if self.tile.dtype is f64 else words.reinterpret(self.tile.dtype)

    def _corner(self, core: Any) -> tuple[Any, Any]:
        """The row and the k at which that core of a block starts."""
        down, along = (core % 2, core // 2) if self.is_a else (core // self.deep, core % self.deep)
        return 8 * down, self.core_k * along


class MmaMainloop(WarpMainloop):
    """On tensor cores, by the largest instruction that the target has. Operands are split into terms in registers."""

    def __init__(
        self, precision: Precision, warps: tuple[int, int], a: ThreadLoader, weights: Sequence[ThreadLoader]
    ) -> None:
        super().__init__(precision, warps, a, weights)
        stored, arch = a.tile.dtype, target()
        if not (forms := self.forms(precision, stored, weights[0].tile.dtype, arch.cc)):
            raise ValueError(f"{arch.name} has no mma.sync for {precision} on {stored.name}; use SimtMainloop")
        self.form = forms[-1]
        self.slice_k = max(self.form.k, 32 // stored.itemsize)  # one ldmatrix takes 32 bytes of each row
        self.a_reader = FragmentReader(a.tile, self.first_row, self.slice_k, is_a=True)
        self.b_readers = [FragmentReader(b.tile, self.first_column, self.slice_k, is_a=False) for b in weights]

    @staticmethod
    def forms(precision: Precision, a: DType, b: DType, cc: int) -> list[mma.Form]:
        """The instructions that could multiply operands stored as `a` and `b`."""
        return mma.forms(precision.operand or a, precision.operand or b, cc)

    @staticmethod
    def arrange(dtype: DType, rows: int, k: int, k_major: bool) -> SharedTile:
        if _suits_ldmatrix(dtype, k_major):
            return SharedTile.swizzled(dtype, rows, k, k_major, granule=16)
        return SharedTile.swizzled(dtype, rows, k, k_major, granule=32, every=_run(dtype))

    def read(self, stage: Stage, index: int) -> list[Value]:
        k, columns = index * self.slice_k, range(0, self.columns, WARP_ROWS)
        a = join(self.a_reader.block(stage[self.a], row, k) for row in range(0, self.rows, WARP_ROWS))
        weights = zip(self.weights, self.b_readers, strict=True)
        return [a, join(reader.block(stage[b], column, k) for b, reader in weights for column in columns)]

    def multiply(self, sums: Variable, a: Value, b: Value) -> None:
        (m, n, depth, *_), split = self.form, self.precision.split
        columns, length = self.columns * len(self.weights), m * n // 32
        for k in range(0, self.slice_k, depth):
            b_terms = {j: split(self.b_readers[0].operand(b, j, n, k, depth)) for j in range(0, columns, n)}
            for i in range(0, self.rows, m):
                a_terms = split(self.a_reader.operand(a, i, m, k, depth))
                # To and fro, so that every instruction shares an operand with the one before.
                for j in sorted(b_terms, reverse=i // m % 2 == 1):
                    at = (i // WARP_ROWS * columns + j) // 2 + i % WARP_ROWS // 4
                    sums[at] = self._added(a_terms, b_terms[j], sums[at : at + length])

    def _added(self, a_terms: list[Value], b_terms: list[Value], sums: Value) -> Value:
        apart = self.precision.promotes
        total = registers(sums.dtype, len(sums), fill=0) if apart else sums
        for i, j in self.precision.products:
            total = mma.sync(a_terms[i], b_terms[j], total)
        return sums + total if apart else total
