"""The loader and the mainloop of a 2:4 A, for mma.sp."""

from collections.abc import Sequence

from ...dtypes import i32
from ...lang import Tensor, Value, Variable, join, mma, registers, thread_index, when
from ..fragment_reader import FragmentReader
from ..mma_mainloop import MmaMainloop
from ..multistage import Stage
from ..precision import Precision
from ..region import WARP_ROWS
from ..scheduler import Tile
from ..shared_tile import SharedTile
from ..thread_loader import ThreadLoader
from .matrix import PATCH, metadata_layout, read_metadata


class _WithMetadata(SharedTile):
    """It has room after it for a bit for each of the dense matrix's elements."""

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self.shape[0] * self.shape[1] // 4


class SparseThreadLoader(ThreadLoader):
    """A stage has what the loader of the `values` brings, and then their metadata."""

    is_async = True

    def __init__(self, values: ThreadLoader, metadata: Tensor, threads: int) -> None:
        (rows, kept), self.values, self.tile = values.tile.shape, values, _WithMetadata(*values.tile)
        self.metadata = ThreadLoader(metadata, "m", SharedTile(i32, metadata_layout(rows, 2 * kept)), threads)

    def begin(self, tile: Tile, destination: Value) -> None:
        self.values.begin(tile, destination)
        self.metadata.aim(tile._replace(m=tile.m // PATCH[0]))
        self._start_metadata(tile.k_end - 1, destination)

    def start(self, step: Value, destination: Value, share: int = 0, shares: int = 1) -> None:
        self.values.start(step, destination, share, shares)
        if share == 0:
            self._start_metadata(step, destination)

    def land(self) -> None:
        self.values.land()

    def _start_metadata(self, step: Value, destination: Value) -> None:
        with when(thread_index() < self.metadata.count):
            self.metadata.start_ragged(step, destination + self.values.tile.size_bytes)


class SparseMmaMainloop(MmaMainloop):
    """A slice is one instruction deep: `slice_k` of A's stored columns, and twice as many of B's."""

    a: SparseThreadLoader

    def __init__(
        self, precision: Precision, warps: tuple[int, int], a: ThreadLoader, weights: Sequence[ThreadLoader]
    ) -> None:
        super().__init__(precision, warps, a, weights)
        self.b_reader = FragmentReader(weights[0].tile, self.first_column, 2 * self.slice_k, is_a=False)

    def read(self, stage: Stage, index: int) -> list[Value]:
        k, rows, columns = index * self.slice_k, range(0, self.rows, WARP_ROWS), range(0, self.columns, WARP_ROWS)
        start, layout = stage[self.a] + self.a.values.tile.size_bytes, self.a.metadata.tile.layout
        lines = (self.first_row // PATCH[0] + row // PATCH[0] for row in rows)
        return [
            join(self.a_readers[0].block(stage[self.a], row, k) for row in rows),
            join(self.b_reader.block(stage[self.weights[0]], column, 2 * k) for column in columns),
            join(read_metadata(start, layout, line, 2 * k, self.form.a) for line in lines),
        ]

    def multiply(self, sums: Variable, a: Value, b: Value, *further: Value) -> None:
        (m, n, depth, *_), (metadata,), apart = self.form, further, self.precision.promotes
        for i in range(0, self.rows, m):
            left = self.a_readers[0].operand(a, i, m, 0, depth)
            for j in range(0, self.columns, n):
                right, at = self.b_reader.operand(b, j, n, 0, 2 * depth), (i // m * self.columns + j) // 2
                own = sums[at : at + 4]
                total = mma.sparse(left, right, registers(own.dtype, 4, fill=0) if apart else own, metadata[i // m])
                sums[at] = own + total if apart else total
