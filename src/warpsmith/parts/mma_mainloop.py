"""The mma.sync mainloop."""

from typing import Any

from ..dtypes import DType
from ..lang import Value, Variable, join, mma, registers, target
from .fragment_reader import FragmentReader, core_run, suits_ldmatrix
from .multistage import Stage
from .precision import Precision
from .region import WARP_ROWS
from .shared_tile import SharedTile
from .warp_mainloop import WarpMainloop


class MmaMainloop(WarpMainloop):
    """On tensor cores, by the largest instruction that the target has. Operands are split into terms in registers."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        precision, stored, arch = self.precision, self.a.tile.dtype.part, target()
        if not (forms := self.forms(precision, stored, self.weights[0].tile.dtype.part, arch.cc)):
            raise ValueError(f"{arch.name} has no mma.sync for {precision} on {stored.name}; use SimtMainloop")
        self.form = forms[-1]
        self.slice_k = max(self.form.k, 32 // stored.itemsize)  # one ldmatrix takes 32 bytes of each row
        self.a_readers = [FragmentReader(a.tile, self.first_row, self.slice_k, is_a=True) for a in self.lefts]
        self.b_readers = [FragmentReader(b.tile, self.first_column, self.slice_k, is_a=False) for b in self.weights]

    @staticmethod
    def forms(precision: Precision, a: DType, b: DType, cc: int) -> list[mma.Form]:
        """The instructions that could multiply operands stored as `a` and `b`."""
        return mma.forms(precision.operand or a, precision.operand or b, cc)

    @staticmethod
    def arrange(dtype: DType, rows: int, k: int, k_major: bool) -> SharedTile:
        if suits_ldmatrix(dtype, k_major):
            return SharedTile.swizzled(dtype, rows, k, k_major, granule=16)
        granule = max(4 * dtype.itemsize * k_major, 32)
        return SharedTile.swizzled(dtype, rows, k, k_major, granule, every=core_run(dtype))

    def read(self, stage: Stage, index: int) -> list[Value]:
        k, rows, columns = index * self.slice_k, range(0, self.rows, WARP_ROWS), range(0, self.columns, WARP_ROWS)
        lefts, weights = zip(self.lefts, self.a_readers, strict=True), zip(self.weights, self.b_readers, strict=True)
        a = join(reader.block(stage[a], row, k) for a, reader in lefts for row in rows)
        return [a, join(reader.block(stage[b], column, k) for b, reader in weights for column in columns)]

    def multiply(self, sums: Variable, a: Value, b: Value) -> None:
        (m, n, depth, *_), split = self.form, self.precision.split
        columns, length = self.columns * self.side_by_side, m * n // 32
        for k in range(0, self.slice_k, depth):
            b_terms = {j: split(self.b_readers[0].operand(b, j, n, k, depth)) for j in range(0, columns, n)}
            for i in range(0, self.rows, m):
                a_terms = split(self.a_readers[0].operand(a, i, m, k, depth))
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
