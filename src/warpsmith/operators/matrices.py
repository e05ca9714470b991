"""From the shapes and strides that callers have to the (rows, columns, batch) matrices that kernels take."""

from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import Any

from ..lang import TensorType
from ..lang.tma import ALIGNMENT as TMA_ALIGNMENT
from ..runtime.program import LISTED, Array
from .symbols import divisor, equal, typical

_BATCH_LETTERS = "lhg" + "".join(letter for letter in ascii_letters if letter not in "lhgmnkrc")
"""They name a kernel's parameters, as do those of rows and columns. 2^31 batches have fewer modes than this."""
TMA_MODES = 5
"""The most that a tensor map has."""


def broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` seen with `shape`, which it must broadcast to. An axis of extent 1 gets stride 0."""
    own = (0 if extent == 1 else stride for extent, stride in zip(array.shape, array.strides, strict=True))
    strides = (0,) * len(shape) + tuple(own)
    return array._replace(shape=shape, strides=strides[len(strides) - len(shape) :])


def batched(name: str, array: Array, batch: tuple[int, ...], matrix: tuple[int, int]) -> Array:
    """`array`, broadcast to `batch` + `matrix`, as (rows, columns, batch).

    Where one stride cannot walk the batch axes, there are further modes, and the batch's index runs through them all.
    """
    strides = broadcast(array, batch + matrix).strides
    extents, steps = zip(*merged(batch, strides[:-2]), strict=True)
    if max(strides) >= LISTED and (steps != (LISTED,) or max(strides[-2:]) >= LISTED):
        raise ValueError(f"`{name}` is a list, which must be the one batch axis of the product; stack it instead")
    return array._replace(shape=(*matrix, *extents), strides=(*strides[-2:], *steps))


def fewest_modes(matrix: Array) -> Array:
    """With its batch modes joined wherever one stride can walk them."""
    extents, steps = zip(*merged(matrix.shape[:1:-1], matrix.strides[:1:-1]), strict=True)
    return matrix._replace(shape=(*matrix.shape[:2], *extents), strides=(*matrix.strides[:2], *steps))


def merged(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest extents and strides that walk these axes in row-major order, fastest first."""
    axes: list[tuple[int, int]] = []
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if extent != 1 and axes and equal(stride, prod(axes[-1])):
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        elif extent != 1:
            axes.append((extent, stride))
    return axes if axes and 0 not in shape else [(prod(shape), 0)]


def is_shared(matrix: Array) -> bool:
    """Whether all its batches are one matrix."""
    return all(stride == 0 for stride in matrix.strides[2:])


def batches_of(matrix: Array) -> int:
    return prod(matrix.shape[2:])


def first_batch(matrix: Array) -> Array:
    return matrix._replace(shape=(*matrix.shape[:2], 1), strides=(*matrix.strides[:2], 0))


def transposed(matrix: Array) -> Array:
    (rows, columns, *batch), (down, across, *between) = matrix.shape, matrix.strides
    return matrix._replace(shape=(columns, rows, *batch), strides=(across, down, *between))


def stacked(matrix: Array) -> Array | None:
    """Its batches as further rows of one matrix, if that is how they lie."""
    (rows, columns, *batch), (down, across, *between) = matrix.shape, matrix.strides
    (tall, stride), *others = merged((*batch[::-1], rows), (*between[::-1], down))
    return (
        None if others or matrix.is_listed else matrix._replace(shape=(tall, columns, 1), strides=(stride, across, 0))
    )


def matrix_type(matrix: Array, letters: str, contiguous: str = "", **promises: Any) -> TensorType:
    """`letters` name its rows, its columns and its batch."""
    further = _BATCH_LETTERS[1 : len(matrix.shape) - 2]
    promises |= {"nested": len(further), "listed": matrix.is_listed, "uneven": matrix.is_uneven}
    return TensorType(matrix.dtype, letters + further, contiguous, **promises)


def alignment(matrix: Array, mode: int) -> int:
    """With `mode` as the contiguous one: the bytes, up to 16, that divide the address and the other strides.

    It is 0 if that mode is not contiguous, or another runs backwards.
    """
    others = (matrix.strides[1 - mode], *matrix.strides[2:])
    if min(map(typical, others)) < 0 or (matrix.strides[mode] != 1 and matrix.shape[mode] != 1):
        return 0
    return divisor(TMA_ALIGNMENT, matrix.address, *(stride * matrix.dtype.itemsize for stride in others))


def tma_modes(matrix: Array) -> list[int]:
    """Those of the first two modes that TMA can take as the contiguous one, the second first."""
    return [mode for mode in (1, 0) if len(matrix.shape) <= TMA_MODES and alignment(matrix, mode) == TMA_ALIGNMENT]


def epilogue_type(matrix: Array, written: bool, ragged: str = "") -> TensorType:
    """As much about an epilogue's (M, N, batch) array as makes a difference to the code, and no more.

    Along a `ragged` axis, tiles start anywhere.
    """
    size, (down, across) = matrix.dtype.itemsize, matrix.strides[:2]
    broadcast = "" if written else "m" * (down == 0) + "n" * (across == 0)
    aligned = min(alignment(matrix, 1), size) if ragged == "n" else alignment(matrix, 1)
    is_beyond_tma = len(matrix.shape) > TMA_MODES or matrix.is_uneven
    if written and is_beyond_tma:  # a promise of TMA's alignment would have TMA store it
        aligned = min(aligned, TMA_ALIGNMENT // 2)
    is_transposed = written and size == 2 and (not aligned or matrix.shape[1] == 1) and 0 in tma_modes(matrix)
    if is_transposed and not is_beyond_tma and ragged != "m" and divisor(8, matrix.shape[0]) == 8:
        return matrix_type(matrix, "mnl", "m", alignment=TMA_ALIGNMENT, vector=8)
    if not aligned or "n" in broadcast or matrix.shape[1] == 1:
        return matrix_type(matrix, "mnl", broadcast=broadcast)
    vector = divisor(max(aligned // size, 1), matrix.shape[1])
    if not (written and vector * size == TMA_ALIGNMENT):
        vector = min(vector, 2)
    kept = aligned if written and aligned == TMA_ALIGNMENT else vector * size
    return matrix_type(matrix, "mnl", "n", broadcast=broadcast, alignment=kept, vector=vector)


def natural_mode(matrix: Array) -> int:
    """The one of the first two modes to make contiguous: one that already is, or else the one with shorter steps."""
    down, across = (abs(typical(stride)) for stride in matrix.strides[:2])
    return next(iter(tma_modes(matrix)), 0 if 0 < down < across or not across else 1)
