"""Matrices whose rows and columns each run through several of an array's axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any

from ..operators.matrices import merged
from ..operators.modes import Mode
from ..operators.nested import Matrix
from ..operators.offers import OFFERS
from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument
from .recipes import Recipe


@dataclass(frozen=True, eq=False)
class Permuted:
    """`array.transpose(*others, *rows, *columns)` with each of those two groups reshaped to one axis, but with no copy.

    It stands for an operand, an epilogue's array or a result of `matmul`. `rows` and `columns` are axes of `array`,
    slowest first. The others are the batch's, in their own order.
    """

    array: Any
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in ("rows", "columns"):
            axes = getattr(self, name)
            try:
                object.__setattr__(self, name, tuple(map(index, axes if isinstance(axes, tuple | list) else [axes])))
            except TypeError:
                raise TypeError(f"`{name}` must be an int or a tuple of ints, not {axes!r}") from None

    def _batch(self, rank: int) -> list[int]:
        named = self.rows + self.columns
        return [axis for axis in range(rank) if axis not in named and axis - rank not in named]


def permuted_shape(x: Permuted, shape: tuple[int, ...], label: str) -> tuple[int, ...]:
    """That of the matrices, from that of the array, whose sizes may be a framework's symbols."""
    if len(batch := x._batch(len(shape))) + len(x.rows + x.columns) != len(shape):
        raise ValueError(
            f"`{label}` is {shape}, with rows={x.rows} and columns={x.columns}; these must be its axes, and none may "
            "come twice"
        )
    return *(shape[axis] for axis in batch), *(prod(shape[axis] for axis in axes) for axes in (x.rows, x.columns))


def describe_permuted(x: Permuted, whole: Argument) -> tuple[Argument, Matrix]:
    """From its `whole` array: a stand-in that has the matrices' shape and their batch strides, and their modes."""
    label, _, array = whole
    shape, strides = permuted_shape(x, array.shape, label), (array.strides[i] for i in x._batch(len(array.shape)))
    rows, columns = (
        Mode(merged([array.shape[i] for i in axes], [array.strides[i] for i in axes])) for axes in (x.rows, x.columns)
    )
    return whole._replace(array=array._replace(shape=shape, strides=(*strides, 0, 0))), (rows, columns)


def modes_in(problem: GemmProblem, given: Mapping[str, Matrix], recipe: Recipe, has_vector: bool) -> dict[str, Matrix]:
    """Those of the `Permuted` arguments, by label, as the problem sees them. Raises ValueError if it cannot."""
    operands = [x.label for x in (problem.a, problem.b) if x.label in given]
    reductions = [name for name, _, reduction in recipe.graph.outputs if reduction and name in given]
    is_quantized = tuple(problem.kinds.values()) not in OFFERS
    for labels, cause in (
        (has_vector and [*given], "an operand is a vector; give that a second axis"),
        (recipe.graph.has_views and [*given], "the epilogue permutes or reshapes too; do one or the other"),
        (reductions, "a reduction; give it a plain array"),
        (is_quantized and operands, "the product is quantised, so only its results may be; copy it"),
        (problem.controls.batch_invariant and operands, "`batch_invariant` needs plain operands; copy it"),
    ):
        if labels:
            raise ValueError(f"`{labels[0]}` is Permuted, and {cause}")
    return {label: (x[1], x[0]) if label == problem.b.label else x for label, x in given.items()}
