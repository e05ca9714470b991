"""What warming up, profiling, tuning and export need to know of an operation, such as `gemm.py` or `conv.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..dtypes import f32
from ..operators import selection
from ..runtime.frameworks import BY_TYPE, Device
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .signatures import Signature

_PERIOD = 1_000_003
"""Random data repeats, as drawing it is slow. The period is a prime, so no stride lines up with it."""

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


class Workload(ABC):
    """One call, checked and reduced to layouts."""

    problem: Any
    """What the operators' `programs`, `plan`, `outline` and `seconds` take, and `tuned.key`."""
    device: Device
    given: tuple[Any, ...]
    """What is in each slot. Only the numbers are used."""

    @property
    @abstractmethod
    def read(self) -> Sequence[Argument]: ...

    @property
    @abstractmethod
    def written(self) -> Sequence[Argument]: ...

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def signature(self) -> Signature: ...

    def with_arrays(self, arrays: Mapping[int, Array]) -> Any:
        """Its problem on other arrays, which are given by slot."""
        return self.problem.with_arrays(arrays)

    @abstractmethod
    def resized(self, m: int) -> Iterator["Workload"]:
        """The forms that the same call may take with `m` rows, images or queries."""

    @abstractmethod
    def tables(self) -> Iterable[tuple[Argument, NDArray[Any]]]:
        """The arguments whose entries only make sense together, each with those entries."""

    @abstractmethod
    def judge(self, inputs: View) -> Callable[[View], Verdict]:
        """A check of the outputs that these inputs should give. Both views give NumPy arrays."""

    @abstractmethod
    def peer(self) -> Peer: ...

    @property
    def bytes(self) -> int:
        """Of all its arrays, each counted once."""
        arrays = {x.slot: x.array for x in (*self.read, *self.written)}.values()
        return sum(
            x.dtype.itemsize * prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride) for x in arrays
        )

    def operators(self, every: bool) -> Sequence[Any]:
        """Best first, by the cost model. `every` adds those that only tuning picks."""
        return selection.ranked(self.problem, self.device, every)

    def chosen(self) -> Any:
        """The operator that the call would get now."""
        return selection.best(self.problem, self.device)

    def contents(self, argument: Argument, count: int) -> NDArray[Any]:
        """`count` elements for an argument's memory: random for one that is read, and else what it starts as."""
        element = argument.array.dtype
        if any(x.slot == argument.slot for x in self.written):
            return np.full(count * element.itemsize, 0xFF, np.uint8).view(element.numpy)  # NaN, if it has one
        return np.resize(self._drawn(argument, min(count, _PERIOD)), count)

    @abstractmethod
    def _drawn(self, argument: Argument, count: int) -> NDArray[Any]:
        """Elements for an argument that is read."""

    def _random(self, argument: Argument, count: int, k: int, size: float) -> NDArray[Any]:
        """For sums of `k` terms. Floats are of about that `size`."""
        random, element = np.random.default_rng(argument.slot), argument.array.dtype
        if element.is_float:  # but most of a weight would then vanish in fp8
            values: NDArray[Any] = random.standard_normal(count) * (size if element.width > 8 else 1)
        elif element.kind == "bool":
            values = random.integers(0, 2, count)
        elif k > 2**16 or any(x.array.dtype.width < 32 for x in self.written):
            # Whole bytes would overflow a long sum, and saturate nearly all of a narrow output.
            values = random.integers(-8 * (element.kind == "signed"), 8, count)
        else:
            values = random.integers(0, 256, count) - 128 * (element.kind == "signed")
        return values.astype(element.numpy)


def makes_only_row_major(like: Any) -> bool:
    """Whether that is so of the framework of this array. Placeholders alone would not show it."""
    framework = BY_TYPE[type(like)]
    return framework is not None and not framework.permuted_allocator((1, 1), f32, (1, 0))


def name_of(operator: Any) -> str:
    return str(operator.metadata.operator_name)


def matches(name: str, pattern: str | None) -> bool:
    return pattern is None or fnmatchcase(name.lower(), f"*{pattern.lower()}*")


def matching(operators: Iterable[Any], pattern: str | None) -> dict[str, Any]:
    """By name, in the order of first mention."""
    return {name: operator for operator in operators if matches(name := name_of(operator), pattern)}


Requests = Mapping[Callable[..., Any], Callable[..., Workload]]
"""For each public function, one that takes all its arguments by name."""
