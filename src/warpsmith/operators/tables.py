"""What device tables say about a problem: where its groups end, and which rows or columns of an array it means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..dtypes import i32, i64
from ..lang import TensorType, ceil_div
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .plans import Passed
from .symbols import maximum, minimum
from .views import Shape, Steps, fits

Size = tuple[int, int, int, int]
"""M, N, K and the number of batches."""
LISTS = "mnk"
"""What the groups of a list of problems differ along."""

BY_RANKS = {(2, 3): "m", (3, 2): "n", (2, 2): "k"}


class Groups(NamedTuple):
    """Each is a batch of its problem. Arrays that they lie end to end in have a batch stride of 0."""

    along: str
    offsets: Argument | None = None
    """None along `LISTS`."""

    @classmethod
    def of(cls, a: Argument, b: Argument, offsets: Argument) -> Groups:
        """The operands' ranks say which axis is grouped."""
        (count,), ranks = checked_table(offsets).array.shape, (len(a.array.shape), len(b.array.shape))
        shapes = f"`{a.label}` is {a.array.shape} and `{b.label}` is {b.array.shape}"
        if ranks not in BY_RANKS:
            raise ValueError(
                f"{shapes}. With `offsets` they must be (M, K) and (G, K, N), (G, M, K) and (K, N), or (M, K) and "
                "(K, N), for groups along M, N or K; for a plain batch, leave out `offsets`"
            )
        for label, _, array in (a, b):
            if len(array.shape) == 3 and array.shape[0] != count:
                raise ValueError(
                    f"`{offsets.label}` has {count} entries, and `{label}` is {array.shape}; give each group's end, "
                    "with no leading zero"
                )
        return cls(BY_RANKS[ranks], offsets)

    @property
    def count(self) -> int:  # type: ignore[override]
        assert self.offsets
        return self.offsets.array.shape[0]

    @property
    def share_output(self) -> bool:
        return self.along in ("m", "n")

    def result_shape(self, m: int, n: int) -> Shape:
        return (m, n) if self.share_output else (self.count, m, n)

    def transposed(self) -> Groups:
        return self._replace(along={"m": "n", "n": "m"}.get(self.along, self.along))

    def likely_sizes(self, size: Size) -> list[Size]:
        """Batches of equal groups that a cost model can average, as only the device knows the real ones.

        They lean above the mean, as a few more rows may cost a whole tile.
        """
        *extents, count = size
        total = extents[axis := "mnk".index(self.along)]
        busy = count if self.along == "k" else maximum(minimum(count, total), 1)
        each = (ceil_div(total * percent, 100 * maximum(busy, 1)) for percent in (94, 104, 116))
        return [(*extents[:axis], extent, *extents[axis + 1 :], busy) for extent in each]  # type: ignore[misc]


def is_per_group(shape: Shape, count: int | None, result: Shape) -> bool:
    """Whether an epilogue's operand has a leading axis for `count` groups, which their one matrix of results lacks."""
    return len(shape) == 3 and len(result) == 2 and shape[0] == count and fits(shape[1:], result)


def in_one_group(shapes: Mapping[str, Shape], count: int | None, result: Shape) -> dict[str, Shape]:
    return {name: shape[is_per_group(shape, count, result) :] for name, shape in shapes.items()}


class Index(NamedTuple):
    """The `table` picks rows (`mode` 0) or columns (1) of a matrix that has `extent` of them."""

    mode: int
    table: Argument
    extent: int

    @property
    def length(self) -> int:
        return self.table.array.shape[0]

    def transposed(self) -> Index:
        return self._replace(mode=1 - self.mode)

    def broadcast(self, matrix: tuple[int, int]) -> Index:
        """If it picks one line, it picks that for each of the `matrix`'s."""
        repeated = self.table.array._replace(shape=(matrix[self.mode],), strides=(0,))
        return self._replace(table=self.table._replace(array=repeated)) if self.length == 1 else self

    def source(self, picked: Argument, matrix: tuple[int, int], steps: Steps) -> tuple[Array, tuple[int, int]]:
        """From an array with the shape of what is picked, which is to be seen as `matrix`, to what lies in memory."""
        if self.length != matrix[self.mode] or any(step != "broadcast" for step, _ in steps):
            raise ValueError(
                f"`{picked.label}` is indexed, so it must be laid out as the product's {matrix} along that axis: not "
                "broadcast, reduced, permuted or reshaped. Where an operand is a vector, give it a second axis"
            )
        shape = list(picked.array.shape)
        shape[self.mode - 2] = self.extent
        whole = (matrix[0], self.extent) if self.mode else (self.extent, matrix[1])
        return picked.array._replace(shape=tuple(shape)), whole


def check_table_type(table: Argument) -> None:
    if table.array.dtype not in (i32, i64):
        raise TypeError(f"`{table.label}` is {table.array.dtype.name}, and must be int32 or int64; convert it")


def checked_table(table: Argument) -> Argument:
    check_table_type(table)
    if len(table.array.shape) != 1:
        raise ValueError(f"`{table.label}` is {table.array.shape}, and must be a vector; flatten it")
    return table


def passed_table(table: Argument) -> Passed:
    return Passed(TensorType(table.array.dtype, "i"), table)
