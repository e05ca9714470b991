"""A call's arrays in terms of its sizes, which is how exported functions take them."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from ..operators.conv_problem import ConvProblem
from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument

OFFSETS = "contiguous; where each group's rows end, with no leading zero"

Use = Literal["operand", "table", "input", "output", "reduction"]
"""A table holds offsets or an index. An input is the epilogue's, and an output may take its place."""


class Described(NamedTuple):
    argument: Argument
    use: Use
    modes: tuple[str, ...]
    """The size that each mode of its array runs along. A mode with no name has a stride that never changes."""
    axes: tuple[str, ...]
    """Those with names, in the order that callers write them."""
    shape: Callable[[Mapping[str, Any]], tuple[Any, ...]]
    """From the signature's `extents`, which may be symbols."""
    note: str = ""
    """How it is quantised, if it is, or what a table holds."""
    order: tuple[int, ...] = ()
    """Its modes, slowest first, if a plan may rely on their following one another in memory."""
    is_strided: bool = False
    """Whether kernels take it with any strides, so that a plan need not rely on one that happens to be 1."""


class Signature(NamedTuple):
    """A problem in terms of its sizes."""

    sizes: dict[str, int]
    may_be_zero: tuple[str, ...]
    """The sizes that leave nothing to do if they are."""
    arrays: list[Described]
    numbers: Mapping[str, int]
    """Their slots."""
    multiples: Mapping[str, int]
    """What some sizes must be multiples of."""
    bounds: tuple[str, ...]
    """The sizes that only bound an index. They have no say in which operator wins, nor in a call with nothing to do."""
    limits: Mapping[str, range] = MappingProxyType({})
    """Of the sizes that cannot be just anything from 1 to below 2^31."""
    extents: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    """The sizes, with any that are fixed or follow from them."""
    ranges: Mapping[int, tuple[float, float]] = MappingProxyType({})
    """By slot, the least and the greatest value of each number that cannot be just anything."""
    constants: Mapping[int, int] = MappingProxyType({})
    """By slot, the numbers that are part of the function."""


def table(x: Argument, size: str, note: str) -> Described:
    return Described(x, "table", ("",), (), lambda sizes: (sizes[size],), note)


def epilogue_arrays(problem: GemmProblem | ConvProblem) -> Iterator[tuple[Argument, Use]]:
    """Its inputs, each once, and then its outputs."""
    if problem.out_encodings:
        raise ValueError("`out_dtype` is a format, and a result with scales is not exported; name an element type")
    for x in {x.slot: x for x in problem.inputs.values()}.values():
        yield x, "input"
    for name, _, reduction in problem.graph.outputs:
        yield problem.outputs[name], "reduction" if reduction else "output"
