"""How fragments reach global memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from math import gcd
from typing import Any

from ..dtypes import DType, u8
from ..lang import (
    Bundle,
    Tensor,
    TensorSpec,
    Value,
    elect_one,
    fence_proxy_async,
    lane_index,
    loop,
    minimum,
    otherwise,
    shared,
    stmatrix,
    sync_warp,
    tma,
    unrolled,
    variable,
    warp_index,
    when,
)
from ..layout import Layout
from .indexed import Indexed, unwrapped
from .region import WARP_ROWS, Fragment, LaneRow, lane_row, lane_vector
from .unfolded import Unfolded

_ROW_BYTES = 128
LEAST_TRANSPOSED = 48
"""Columns of a fragment, for TMA to store it column-major."""


class Staging:
    """Shared memory in which each warp lays out its fragments in rows. No warp waits for another."""

    BUFFER_BYTES = WARP_ROWS * _ROW_BYTES

    def __init__(self, buffers: int = 2) -> None:
        """Each warp has one buffer or two. With none, lanes store their own elements."""
        self.buffers = buffers

    @contextmanager
    def held_by(self, warps: range) -> Iterator[None]:
        """Around all the stores of the role that has these warps."""
        if not self.buffers:
            yield
            return
        staging = shared(u8, (self.BUFFER_BYTES, self.buffers, len(warps)), swizzle=_ROW_BYTES)
        self.own_staging = staging[:, :, warp_index() - warps.start]
        self.turn = variable(0)
        yield
        with when(elect_one()):
            tma.wait_until_read()  # shared memory must outlive the stores that read it

    @contextmanager
    def laid_out(self, values: Value, first: int, spec: TensorSpec) -> Iterator[Tensor]:
        """A free buffer, filled with a fragment's columns from `first` on, for the block to send on its way."""
        box, lane = spec.bind(self.own_staging[:, self.turn]), lane_index()
        with when(elect_one()):
            tma.wait_until_read(pending=self.buffers - 1)
        sync_warp()  # the other lanes learn from the elected one that the buffer is free
        if box.dtype.width == 16:
            for j in unrolled(box.shape[1] // 16):
                packed = values.chunk(first // 16 + j, 8).to(box.dtype)
                if box.contiguous_mode == 0:
                    stmatrix(box, (lane // 8 % 2 * 8, j * 16 + lane // 16 * 8 + lane % 8), packed, transpose=True)
                else:
                    stmatrix(box, (lane % 16, j * 16 + lane // 16 * 8), packed)
        else:
            for j in unrolled(box.shape[1] // 4):
                pair = values.chunk(first // 4 + j, 2).to(box.dtype)
                box.store((j % 2 * 8 + lane // 4, j // 2 * 8 + lane % 4 * 2), pair)
        yield box
        self.turn ^= self.buffers - 1

    @staticmethod
    def spec(dtype: DType, width: int, by_column: bool = False) -> TensorSpec:
        """As much of a fragment of `width` columns as one buffer takes."""
        most = _ROW_BYTES // dtype.itemsize
        columns = width if width <= most else gcd(width, most)
        if by_column:
            return TensorSpec(dtype, Layout((WARP_ROWS, columns)), WARP_ROWS * dtype.itemsize)
        row_bytes = columns * dtype.itemsize
        return TensorSpec(dtype, Layout((WARP_ROWS, columns), (columns, 1)), row_bytes * (row_bytes in (32, 64, 128)))


class DirectStore:
    """Each lane stores its own elements to an (M, N, batch) tensor of any layout, or scatters them."""

    def __init__(self, tensor: Tensor | Indexed | Unfolded) -> None:
        self.tensor, self.dtype, self.vector = tensor, unwrapped(tensor)[0].dtype, lane_vector(tensor)

    def store(self, fragment: Fragment) -> None:
        for i in unrolled(2):
            row = lane_row(fragment.region, self.tensor, i)
            for access in unrolled(fragment.region.columns // 4 // self.vector):
                j = access * self.vector
                values = fragment.values.view(Layout(self.vector), j // 2 * 4 + i * 2 + j % 2)
                row.store(j, values.to(self.dtype))


class RowStore:
    """For rows that are contiguous but not aligned. The warp stages a fragment, and then stores it a row at a time,
    which touches a quarter of the sectors that each lane's own elements would."""

    def __init__(self, tensor: Tensor, width: int, staging: Staging) -> None:
        self.tensor, self.staging, self.spec = tensor, staging, staging.spec(tensor.dtype, width)

    def store(self, fragment: Fragment) -> None:
        region, columns, vector = fragment.region, self.spec.layout.shape[1], min(self.tensor.vector, 2)
        (m, n), plane = region.extent(*self.tensor.shape[:2]), self.tensor.plane(region.batch)
        own = lane_index() * vector
        for first in range(0, region.columns, columns):
            with self.staging.laid_out(fragment.values, first, self.spec) as box:
                sync_warp()  # every lane's elements, before the rows are read
                start = region.column + first + own
                rows = plane.at_offset(plane.layout(region.row, start))
                room = minimum(n - start, columns - own)
                for top in loop(0, WARP_ROWS, 8):  # all sixteen rows at once would spill
                    for row, column in product([top + i for i in range(8)], range(0, columns, 32 * vector)):
                        inside = (column < room) & (row < m - region.row)
                        rows.store((row, column), box.load((row, own + column), vector, inside), where=inside)
                with when(elect_one()):
                    tma.commit()  # an empty group, as the staging counts one for each use of a buffer


class LineStore:
    """For aligned rows, or 16-bit columns, that may lie anywhere. The warp stages a fragment, and each lane stores 16
    bytes at a time."""

    def __init__(self, matrix: Unfolded, width: int, staging: Staging) -> None:
        self.matrix, self.staging, self.by_column = matrix, staging, matrix.contiguous_mode == 0
        self.spec = staging.spec(matrix.dtype, width, self.by_column)

    def store(self, fragment: Fragment) -> None:
        matrix, region, columns = self.matrix, fragment.region, self.spec.layout.shape[1]
        across, batch = (WARP_ROWS if self.by_column else columns) // matrix.vector, matrix.place(2, region.batch)
        runs = (divmod(lane_index() + turn, across) for turn in range(0, WARP_ROWS * columns // matrix.vector, 32))
        starts = [(line, run * matrix.vector)[:: -1 if self.by_column else 1] for line, run in runs]
        for first in range(0, region.columns, columns):
            with self.staging.laid_out(fragment.values, first, self.spec) as box:
                sync_warp()  # every lane's elements, before the rows are read
                for (row, column), values in [(start, box.load(start, matrix.vector)) for start in starts]:
                    place = batch + matrix.place(0, region.row + row) + matrix.place(1, region.column + first + column)
                    matrix.store(place, values)
                with when(elect_one()):
                    tma.commit()  # as in `RowStore`


class TmaStore:
    """Stores fragments of `width` columns to an (M, N, batch) tensor. TMA clips them at its edges.

    It may be column-major if its elements are 16-bit, and its columns whole multiples of 16 bytes. Only its strided
    mode may be `ragged`.
    """

    def __init__(self, tensor: Tensor, width: int, staging: Staging, ragged: str = "") -> None:
        self.tensor, self.staging, self.ragged = tensor, staging, ragged if ragged in ("m", "n") else ""
        self.spec = staging.spec(tensor.dtype, width, by_column=tensor.contiguous_mode == 0)
        kind = tma.WindowMap if self.ragged else tma.TensorMap
        self.map = kind(tensor, (*self.spec.layout.shape, 1), self.spec.swizzle)

    def store(self, fragment: Fragment) -> None:
        if self.tensor.vector * self.tensor.dtype.itemsize == tma.ALIGNMENT:
            self._send(fragment)
            return
        # TMA clips a row only to the next 16 bytes, and would overwrite whatever follows its last element.
        with when(fragment.region.column + fragment.region.columns <= self.tensor.shape[1]):
            self._send(fragment)
        with otherwise():
            DirectStore(self.tensor).store(fragment)

    def _send(self, fragment: Fragment) -> None:
        region = fragment.region
        last = getattr(region.ends, self.ragged) if self.ragged else region.batch
        for first in range(0, region.columns, self.map.box[1]):
            with self.staging.laid_out(fragment.values, first, self.spec) as box:
                fence_proxy_async()  # each lane's writes, before TMA reads them
                sync_warp()  # and all lanes' fences, before the elected one starts the copy
                with when(elect_one()):
                    self.map.store((region.row, region.column + first, last), box)
                    tma.commit()


@dataclass(frozen=True)
class Triangle(Bundle):
    """An (N, N, batch) output of which only one triangle is written, with the diagonal."""

    tensor: Any
    lower: bool

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    @property
    def shape(self) -> Any:
        return self.tensor.shape


class TriangleStore:
    """A fragment that lies within the triangle is stored as usual. On the diagonal, each lane stores what it should."""

    def __init__(self, triangle: Triangle, width: int, staging: Staging | None, ragged: str) -> None:
        self.triangle, self.usual = triangle, store_for(triangle.tensor, width, staging, ragged)

    def store(self, fragment: Fragment) -> None:
        region, (tensor, lower) = fragment.region, vars(self.triangle).values()
        rows, columns = (region.row, region.row + WARP_ROWS - 1), (region.column, region.column + region.columns - 1)
        far, near = (rows, columns) if lower else (columns, rows)
        with when(far[0] >= near[1]):
            self.usual.store(fragment)
        with otherwise(), when(far[1] >= near[0]):
            for i in unrolled(2):
                row = LaneRow(region, tensor, i)
                for j in unrolled(region.columns // 4):
                    below = region.lane_row(i) - region.lane_column(j)
                    with when(below >= 0 if lower else below <= 0):
                        row.store(j, fragment.values[j // 2 * 4 + i * 2 + j % 2].to(tensor.dtype))


def store_for(
    tensor: Tensor | Indexed | Unfolded | Triangle, width: int, staging: Staging | None, ragged: str
) -> DirectStore | RowStore | LineStore | TmaStore | TriangleStore:
    """The fastest that can reach the tensor."""
    if isinstance(tensor, Triangle):
        return TriangleStore(tensor, width, staging, ragged)
    if isinstance(tensor, Indexed) or not (staging and staging.buffers):
        return DirectStore(tensor)
    if isinstance(tensor, Unfolded):
        size = tensor.dtype.itemsize
        can_stage = tensor.contiguous_mode == 1 or (tensor.contiguous_mode == 0 and size == 2)
        in_lines = can_stage and tensor.vector * size == 16 and width * size % 32 == 0
        return LineStore(tensor, width, staging) if in_lines else DirectStore(tensor)
    if tensor.contiguous_mode == 0 and tensor.vector == 8 and width >= LEAST_TRANSPOSED:
        return TmaStore(tensor, width, staging, ragged)
    if tensor.contiguous_mode != 1 or width * tensor.dtype.itemsize < 32:
        return DirectStore(tensor)
    is_aligned = tensor.alignment == tma.ALIGNMENT
    return TmaStore(tensor, width, staging, ragged) if is_aligned else RowStore(tensor, width, staging)
