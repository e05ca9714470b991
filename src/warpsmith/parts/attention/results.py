"""How a warp's rows of attention reach global memory."""

from math import gcd

from ...lang import Tensor, Value, lane_index, sync_warp
from ...layout import Layout
from ..region import WARP_ROWS, column_offset
from ..stores import Staging
from .scheduler import Tiling, Work


class Results:
    """`out` is (position, element, head, batch, split), and `lse` is the same without elements, or None.

    With `staging`, 16-bit rows that are aligned leave in runs of 16 bytes.
    """

    def __init__(self, tiling: Tiling, out: Tensor, lse: Tensor | None, staging: Staging | None = None) -> None:
        self.tiling, self.out, self.lse = tiling, out, lse
        self.staging = staging if out.vector == 8 else None

    def store(self, work: Work, first_row: Value, means: Value, lse: Value | None = None) -> None:
        lane, first = lane_index(), work.slice * 2 * len(means)
        if self.staging:
            self._store_in_runs(work, first_row, means, self.staging)
        for half in range(2):
            row = first_row + lane // 4 + 8 * half
            if not self.staging:
                line, room = self._line(work, row, first + lane % 4 * 2)
                vector = min(self.out.vector, 2)
                for j in range(0, len(means) // 2, vector):
                    values = means.view(Layout(vector), j // 2 * 4 + half * 2 + j % 2).to(self.out.dtype)
                    line.store(column_offset(j), values, column_offset(j) < room)
            if self.lse and lse is not None:
                position, head, exists = work.row(self.tiling, row)
                self.lse.store(
                    (position, head, work.batch, work.split), lse[half], exists & (lane % 4 == 0) & (first == 0)
                )

    def _store_in_runs(self, work: Work, first_row: Value, means: Value, staging: Staging) -> None:
        width = gcd(2 * len(means), 64)
        starts = [divmod(lane_index() + turn, width // 8) for turn in range(0, WARP_ROWS * width // 8, 32)]
        lines = [self._line(work, first_row + row, work.slice * 2 * len(means) + run * 8) for row, run in starts]
        for first in range(0, 2 * len(means), width):
            with staging.laid_out(means, first, staging.spec(self.out.dtype, width)) as box:
                sync_warp()  # every lane's elements, before the rows are read
                runs = [box.load((row, run * 8), 8) for row, run in starts]
                for (line, room), values in zip(lines, runs, strict=True):
                    line.store(first, values, first < room)

    def _line(self, work: Work, row: Value, column: Value) -> tuple[Tensor, Value]:
        """A row from that column on, and how many elements it has there."""
        out, (position, head, exists) = self.out, work.row(self.tiling, row)
        line = out.at(out.layout[1], out.layout(position, column, head, work.batch, work.split))
        return line, (out.shape[1] - column) * exists
