"""What the workloads of attention and the fusions share: a call is its arrays, by name, and its options."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from ..functions.placeholders import Placeholder, placeholders
from ..operators.attention_problem import AttentionProblem
from ..operators.fusions.problem import FusedProblem
from ..runtime.frameworks import common
from ..runtime.overlap import Argument
from .resizing import resized
from .workload import Workload


class NamedCall(Workload):
    problem: AttentionProblem | FusedProblem

    def __init__(self, arrays: Mapping[str, Placeholder], options: Any) -> None:
        """`arrays` has those that the caller gave, and so no result that the call makes."""
        self.arrays, self.options = arrays, options
        self._pose()

    @property
    def read(self) -> Sequence[Argument]:
        return self.problem.read

    @property
    def written(self) -> Sequence[Argument]:
        return self.problem.written

    def resized(self, m: int) -> Iterator[Self]:
        """New arrays, and the start of the example's."""
        size, axes = self._growing()

        def form(is_new: bool) -> Iterator[tuple[str, Placeholder]]:
            for name, x in self.arrays.items():
                for axis in (axis for axis in axes.get(name, ()) if -axis <= len(x.array.shape)):
                    if (extent := x.array.shape[axis]) > 1 or size == 1:  # or else it is broadcast
                        x = resized(x, axis % len(x.array.shape), extent + m - size, is_new)
                yield name, x

        forms = dict.fromkeys(tuple(form(is_new)) for is_new in (True, False)[: 1 + (m < size)])
        return (type(self)(dict(arrays), self.options) for arrays in forms)

    @abstractmethod
    def _pose(self) -> None:
        """Sets `problem`, `device` and `given`."""

    @abstractmethod
    def _growing(self) -> tuple[int, Mapping[str, tuple[int, ...]]]:
        """The size that `m` replaces, and the axes of each array that grow with it, as negative numbers."""


def with_placeholders(given: Mapping[str, Any]) -> dict[str, Any]:
    """In place of its arrays. A list is refused as the call would refuse it, as only a product takes one."""
    for name in (name for name, x in given.items() if type(x) is list):
        common({name: given[name]})
    return dict(zip(given, placeholders(list(given), list(given.values())), strict=True))
