"""What warming up, profiling, tuning and export need to know of an operation, such as `gemm.py` or `conv.py`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from ..runtime.frameworks import Device
from ..runtime.overlap import Argument
from ..runtime.program import Array

View = Callable[[Argument], Any]
"""Gives the array that an argument describes, in one copy of the scratch data."""


class Verdict(NamedTuple):
    is_right: bool
    error: float
    """The largest difference from float64, relative to that element's size plus the mean size."""


class Peer(NamedTuple):
    """Another library's way to do the work, through torch."""

    name: str
    bind: Callable[[Any, View], Callable[[], object]]
    """From the torch module and a view that gives its tensors, to a call."""
    is_complete: bool
    """Whether it gives the same outputs, which can then be checked."""
    store: Callable[[View, Any], object] | None = None
    """Copies what a call returned to the outputs, for a library that cannot write them. It is not timed."""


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


class Workload(Protocol):
    """One call, checked and reduced to layouts."""

    problem: Any
    """What the operators' `programs`, `plan`, `outline` and `seconds` take, and `tuned.key`."""
    device: Device
    given: tuple[Any, ...]
    """What is in each slot. Only the numbers are used."""

    @property
    def read(self) -> Sequence[Argument]: ...

    @property
    def written(self) -> Sequence[Argument]: ...

    @property
    def flops(self) -> int: ...

    @property
    def bytes(self) -> int:
        """Of all its arrays, each counted once."""

    def operators(self, every: bool) -> Sequence[Any]:
        """Best first, by the cost model. `every` adds those that only tuning picks."""

    def chosen(self) -> Any:
        """The operator that the call would get now."""

    def signature(self) -> Signature: ...

    def with_arrays(self, arrays: Mapping[int, Array]) -> Any:
        """Its problem on other arrays, which are given by slot."""

    def resized(self, m: int) -> Iterator["Workload"]:
        """The forms that the same call may take with `m` rows, images or queries."""

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        """`count` elements for an argument's memory: random for one that is read, and else what it starts as."""

    def tables(self) -> Iterable[tuple[Argument, NDArray[Any]]]:
        """The arguments whose entries only make sense together, each with those entries."""

    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        """A check of the outputs that these inputs should give. Both views give NumPy arrays."""

    def peer(self) -> Peer: ...


def name_of(operator: Any) -> str:
    return str(operator.metadata.operator_name)


def matches(name: str, pattern: str | None) -> bool:
    return pattern is None or fnmatchcase(name.lower(), f"*{pattern.lower()}*")


def matching(operators: Iterable[Any], pattern: str | None) -> dict[str, Any]:
    """By name, in the order of first mention."""
    return {name: operator for operator in operators if matches(name := name_of(operator), pattern)}


Requests = Mapping[Callable[..., Any], Callable[..., Workload]]
"""For each public function, one that takes all its arguments by name."""
