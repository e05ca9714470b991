"""Copies by the tensor memory accelerator. One thread issues each."""

from collections.abc import Sequence
from typing import Any

from .. import ir
from ..atoms import tma
from ..dtypes import DType, e2m1, i32, i64, u8, u64
from ..layout import Layout, coalesce, idx2crd
from ..layout.tuples import leaves
from .barriers import Mbarrier
from .tensor import Tensor
from .tracer import current, error
from .values import Index, Value, call, minimum, operand

__all__ = ["ALIGNMENT", "Im2colMap", "PaddingMap", "TensorMap", "WindowMap", "commit", "wait_until_read"]

ALIGNMENT = 16
"""In bytes, of a tensor's address and of its strides."""
_REACH = 1 << 30

Axis = tuple[Index, Index]
"""An extent and a stride."""


class _Map:
    tensor: Tensor
    box: tuple[int, ...]
    axes: list[int]
    """The modes of a box, fastest first."""
    swizzle: int
    address: Value
    element: DType | None = None
    """What TMA is told that the tensor holds, if not its own type."""

    def prefetch(self) -> None:
        """Fetch the descriptor itself, ahead of its first use."""
        call(tma.prefetch_tensormap, self.address)

    def _provide(self, axes: Sequence[Axis], box: tuple[int, ...], walk: ir.Walk | None = None) -> None:
        argument, row_bytes = self.tensor.address.node, box[0] * self.tensor.dtype.itemsize
        if not isinstance(argument, ir.TensorArgument):
            raise error("a tensor map describes a whole tensor argument; give the offset as the box's corner")
        if row_bytes % 16 or self.swizzle not in (0, row_bytes) or self.swizzle not in (0, 32, 64, 128):
            raise error(f"a box's rows must be a multiple of 16 bytes and as wide as their swizzle, not {row_bytes}")
        shape, strides = tuple(operand(n, i32) for n, _ in axes), tuple(operand(step, i64) for _, step in axes)
        current().provide(node := ir.TensorMap(argument, shape, strides, box, self.swizzle, walk, self.element))
        self.address = Value(node)

    def _box(self, tile: Tensor) -> Value:
        """The address of `tile`, which must be laid out as TMA lays out a box."""
        strides, step = [0] * len(self.box), 1
        for axis in self.axes:
            strides[axis], step = step, step * self.box[axis]
        packed = Layout(self.box, tuple(strides))
        modes = [[coalesce(mode) for mode in layout if mode.shape != 1] for layout in (tile.layout, packed)]
        if (tile.space, tile.dtype, tile.swizzle, modes[0]) != ("shared", self.tensor.dtype, self.swizzle, modes[1]):
            raise error(
                f"this map moves shared tiles of {self.tensor.dtype.name} {packed} with swizzle {self.swizzle}, "
                f"not {tile.space} {tile.dtype.name} {tile.layout} with swizzle {tile.swizzle}"
            )
        return tile.address


class TensorMap(_Map):
    """How TMA sees a kernel's tensor argument: in boxes of a fixed shape, with one entry per mode.

    In shared memory a box is dense, with the contiguous mode fastest and the others in order of their distance from it.
    Parts of a box beyond the tensor's edge load as zeros and are not stored, except that a store fills each row
    up to its next multiple of 16 bytes. The memory of a tf32 tensor may hold any f32, which a load rounds.
    """

    def __init__(self, tensor: Tensor, box: tuple[int, ...], swizzle: int = 0) -> None:
        if (contiguous := tensor.contiguous_mode) is None:
            raise error(f"TMA needs a mode of stride 1, and `{tensor.name}` has none")
        axes = _axes(tensor)
        if len(box) != len(tensor.shape) or len(axes) > 5 or not all(1 <= extent <= 256 for extent in box):
            raise error(f"`box` needs 1 to 256 elements for each of `{tensor.name}`'s modes (five at most): {box}")
        self.axes = sorted(range(len(box)), key=lambda axis: abs(axis - contiguous))
        self.tensor, self.box, self.swizzle = tensor, box, swizzle
        if len(axes) > len(box) and (box[-1] != 1 or self.axes[-1] != len(box) - 1):
            raise error(f"`{tensor.name}`'s last mode is nested or listed, so a box takes only one coordinate of it")
        axes = self._spread(axes)
        order = [*self.axes, *range(len(box), len(axes))]
        self._provide([axes[axis] for axis in order], tuple(box[min(axis, len(box) - 1)] for axis in order))

    def prefetch_l2(self, corner: tuple[Index, ...]) -> None:
        """Start the box at `corner` on its way to L2. That is safe even while another kernel writes it."""
        start = self._ordered(corner)
        call(tma.prefetch(len(start)), self.address, *start)

    def load(self, corner: tuple[Index, ...], to: Tensor, barrier: Mbarrier, multicast: Index | None = None) -> None:
        """Start a copy of the box at `corner`. Its bytes count towards `barrier`.

        `multicast` has a bit for each block of the cluster that gets the box, and the bytes, at the same offsets.
        """
        start, blocks = self._ordered(corner), () if multicast is None else (multicast,)
        atom = tma.load(len(start), bool(blocks), paired=barrier.of_pair)
        call(atom, self._box(to), self.address, barrier.address, *start, *blocks)

    def store(self, corner: tuple[Index, ...], source: Tensor) -> None:
        """Start a copy to the box at `corner`. It belongs to this thread's next `commit`."""
        start = self._ordered(corner)
        call(tma.store(len(start)), self.address, self._box(source), *start)

    def _spread(self, axes: list[Axis]) -> list[Axis]:
        """From the tensor's axes to the map's."""
        return axes

    def _ordered(self, corner: tuple[Index, ...]) -> list[Index]:
        if len(corner) != len(self.box):
            raise error(f"`corner` needs {len(self.box)} coordinates, not {len(corner)}")
        *_, last_mode = self.tensor.layout
        if self.tensor.offsets is not None:
            offset = self.tensor.offsets[corner[-1]].to(u64) // (ALIGNMENT // self.tensor.dtype.itemsize)
            digits = [offset % _REACH, offset // _REACH]
        else:
            digits = list(leaves(idx2crd(corner[-1], last_mode.shape)))
        spread = [*corner[:-1], *digits]
        return [*(spread[axis] for axis in self.axes), *digits[1:]]


class WindowMap(TensorMap):
    """A map of a (rows, columns, batch) tensor whose strided mode ends wherever each copy says. All batches are the
    first, and in place of a batch, a corner's last coordinate is that end.

    TMA clips only at a map's own extents. So the strided mode becomes a long axis, of which a box takes the last few
    rows, and a second axis that slides those along the tensor. A third takes the long one's length off again, by
    wrapping round the address space: the map cannot just start that much earlier, as a load of zeros faults unless the
    map's own address is mapped. No descriptor is ever rewritten.
    """

    def _spread(self, axes: list[Axis]) -> list[Axis]:
        if len(axes) != 3 or self.axes[0] == 2 or self.box[2] != 1:
            raise error("a window needs a (rows, columns, batch) tensor, contiguous in one of its first two modes")
        self.mode = 1 - self.axes[0]
        extent, stride = axes[self.mode]
        axes[self.mode], axes[2] = (_REACH, stride), (extent + 1, stride)
        return [*axes, (_REACH + 1, 2**36 // self.tensor.dtype.itemsize - stride)]

    def _ordered(self, corner: tuple[Index, ...]) -> list[Index]:
        start = corner[self.mode]
        end = minimum(corner[2], start + self.box[self.mode])
        return [corner[1 - self.mode], _REACH + (start - end), end, _REACH]


class PaddingMap(TensorMap):
    """From sm_100 on: loads a u8 tensor of packed 4-bit elements so that each 16 of them take 16 bytes, the first 8 of
    which they fill. Boxes and corners count elements, and a barrier gets only the packed bytes.

    Rows must be whole boxes of 128 elements, and the address and the strides multiples of `ALIGNMENT`.
    """

    ALIGNMENT, ROW = 32, 128
    element = e2m1

    def _spread(self, axes: list[Axis]) -> list[Axis]:
        if self.tensor.dtype is not u8 or self.box[self.axes[0]] != self.ROW or self.tensor.offsets is not None:
            raise error(f"a padding map takes one u8 tensor, in boxes of {self.ROW} elements along its contiguous mode")
        return [(2 * n, step) if axis == self.axes[0] else (n, step) for axis, (n, step) in enumerate(axes)]


class Im2colMap(_Map):
    """A map of a (channels, one to three spatial modes, images) tensor, whose box is a run of pixels.

    The run follows one `range` of each spatial mode, the first fastest, and goes on into the next image. A walk has
    each range's start, length and step; `can_walk` has their limits. `box` is (pixels, channels), or the reverse with
    `channels_first`, and either way the channels are contiguous. What lies outside the tensor loads as zeros.
    """

    def __init__(
        self,
        tensor: Tensor,
        walk: Sequence[tuple[int, Index, int]],
        box: tuple[int, int],
        swizzle: int = 0,
        channels_first: bool = False,
    ) -> None:
        axes = _axes(tensor)
        if tensor.contiguous_mode != 0 or not 1 <= len(walk) == len(axes) - 2 <= 3:
            raise error(f"`{tensor.name}` must have contiguous channels, a mode for each range of `walk`, and images")
        self.tensor, self.box, self.swizzle, self.axes = tensor, box, swizzle, [0, 1] if channels_first else [1, 0]
        lower, _, steps = zip(*walk, strict=True)
        upper = tuple(operand(_overhang(*one, n), i32) for one, (n, _) in zip(walk, axes[1:], strict=False))
        self._provide(axes, tuple(box[axis] for axis in self.axes), ir.Walk(lower, upper, steps))

    @staticmethod
    def can_walk(walk: Sequence[tuple[int, int, int]], extents: Sequence[int], shifts: Sequence[int]) -> bool:
        """`shifts` are the largest. The modes share 16 bits for them, and as many for each end of the walk."""
        reach = 1 << 16 // len(walk) - 1
        return all(
            step <= 8 and shift < 2 * reach and all(-reach <= x < reach for x in (at, _overhang(at, count, step, n)))
            for (at, count, step), n, shift in zip(walk, extents, shifts, strict=True)
        )

    def load(
        self,
        corner: Sequence[Index],
        shifts: Sequence[Index],
        to: Tensor,
        barrier: Mbarrier,
        multicast: Index | None = None,
    ) -> None:
        """As `TensorMap.load`. `corner` must lie on the walk, and each pixel is read `shifts` further on."""
        blocks = () if multicast is None else (multicast,)
        atom = tma.load(len(corner), bool(blocks), im2col=True, paired=barrier.of_pair)
        call(atom, self._box(to), self.address, barrier.address, *corner, *shifts, *blocks)


def _overhang(start: int, count: Any, step: int, extent: Any) -> Any:
    return start + (count - 1) * step + 1 - extent


def _axes(tensor: Tensor) -> list[Axis]:
    """A listed mode becomes two axes, which between them reach every aligned address above."""
    axes = list(zip(leaves(tensor.layout.shape), leaves(tensor.layout.stride), strict=True))
    unit = ALIGNMENT // tensor.dtype.itemsize
    return axes if tensor.offsets is None else [*axes[:-1], (_REACH, unit), (1 << 14, unit * _REACH)]


def commit() -> None:
    """Close this thread's group of stores."""
    call(tma.bulk_commit_group)


def wait_until_read(pending: int = 0) -> None:
    """Wait until all but the newest `pending` of this thread's groups have read their shared memory."""
    call(tma.bulk_wait_group_read, pending)
