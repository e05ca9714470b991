"""Several problems, each with its own sizes and arrays, as one."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from math import gcd
from operator import or_

from ..lang import ceil_div
from ..runtime.program import UNEVEN, Array
from .matrices import tma_modes
from .offers import in_mainloop
from .problem import GemmProblem
from .tables import LISTS, Groups


def in_classes(problems: Sequence[GemmProblem]) -> list[list[int]]:
    """The positions of those that one launch can take, launch by launch. An empty problem needs none."""
    classes: dict[Hashable, list[int]] = defaultdict(list)
    for i, problem in enumerate(problems):
        if not problem.is_empty:
            classes[i if _goes_alone(problem) else _kind(problem)].append(i)
    return list(classes.values())


def merged(members: Sequence[GemmProblem]) -> GemmProblem:
    """Of one class. Each array is a list, whose layout stands for all its entries'."""
    by_slot = [member.arrays for member in members]
    arrays = {slot: _standing_for([each[slot] for each in by_slot]) for slot in by_slot[0]}
    return replace(members[0].with_arrays(arrays), groups=Groups(LISTS), members=tuple(members))


def _goes_alone(problem: GemmProblem) -> bool:
    """Whether it needs other launches besides the product's, or sees one array in two ways."""
    reduces = problem.graph.reduces
    has_twins = len({x.slot for x in problem.inputs.values()}) < len(problem.inputs)
    return reduces or has_twins or problem.is_permuted or bool(problem.indices) or problem.size[2] == 0


def _kind(problem: GemmProblem) -> Hashable:
    """With the operands' layouts, so that one unaligned problem does not slow the others."""
    layouts = (tuple(tma_modes(x.array)[:1]) for x in (problem.a, problem.b))
    types = tuple((slot, array.dtype) for slot, array in problem.arrays.items())
    return problem.graph, problem.out_format, types, *map(in_mainloop, problem.kinds.values()), *layouts


def _standing_for(entries: list[Array]) -> Array:
    """Its numbers are no smaller than any entry's, and are aligned as well as they all are."""

    def like(numbers: list[int]) -> int:
        magnitude: int = ceil_div(max(map(abs, numbers)), 16) * 16 + gcd(16, *numbers)
        return -magnitude if min(numbers) < 0 else magnitude

    def stride(mode: int) -> int:
        steps = {x.strides[mode] for x in entries if x.shape[mode] > 1}
        return max(steps, default=0) if steps <= {0} or steps == {1} else like(list(steps))

    shape = (like([x.shape[mode] for x in entries]) for mode in (0, 1))
    low_bits = reduce(or_, (x.address for x in entries)) & 15
    return Array(low_bits, entries[0].dtype, (*shape, len(entries)), (stride(0), stride(1), UNEVEN))
