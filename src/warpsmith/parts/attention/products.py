"""A warp's products by mma.sync. It has 16 rows of each, in the order of an accumulator, which is also that of A."""

from itertools import product

from ...dtypes import f32
from ...lang import Value, Variable, mma, registers
from ..fragment_reader import FragmentReader
from ..region import WARP_ROWS
from .thread_loader import Copier

DEPTH = 16


def multiply(sums: Variable, a: Value, b: FragmentReader, stage: Value, start: int = 0) -> None:
    """Add the product of `a` with the tile in that stage, from `start` along its K."""
    for k, first in product(range(0, 2 * len(a), DEPTH), range(0, 2 * len(sums), WARP_ROWS)):
        block = b.block(stage, first, start + k)
        for n in (0, 8):
            at = (first + n) // 2
            sums[at] = mma.sync(a.chunk(k // DEPTH, 8), b.operand(block, n, 8, 0, DEPTH), sums[at : at + 4])


class DotProducts:
    """Of each of a warp's rows in one shared tile with each row of another."""

    def __init__(self, rows: Copier, columns: Copier, first_row: Value) -> None:
        self.rows, self.columns = rows, columns
        self.a, self.b = (
            FragmentReader(rows.tile, first_row, DEPTH, True),
            FragmentReader(columns.tile, 0, DEPTH, False),
        )

    def __call__(self, step: Value | int = 0) -> Variable:
        sums = registers(f32, self.columns.rows // 2, fill=0.0)
        for k in range(0, self.rows.size, DEPTH):
            a = self.a.operand(self.a.block(self.rows.stage(), 0, k), 0, WARP_ROWS, 0, DEPTH)
            multiply(sums, a, self.b, self.columns.stage(step), k)
        return sums
