"""Offsets and indices on the bench: random ones that make sense, and the groups that they cut a product into."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..operators.problem import GemmProblem
from ..runtime.overlap import Argument


class Group(NamedTuple):
    """What it spans along each axis."""

    m: slice = slice(None)
    n: slice = slice(None)
    k: slice = slice(None)


def draw(problem: GemmProblem) -> Iterator[tuple[Argument, NDArray[Any]]]:
    random, written = np.random.default_rng(0), {x.label for x in problem.outputs.values()}
    if (groups := problem.groups) and groups.offsets:
        yield groups.offsets, ends(random, problem.size["mnk".index(groups.along)], groups.count)
    for label, picks in problem.indices.items():
        yield picks.table, index(random, label, picks.extent, picks.length, label in written)


def ends(random: np.random.Generator, rows: int, count: int) -> NDArray[Any]:
    """Each row joins a group at random, as under a balanced router."""
    return np.cumsum(random.multinomial(rows, np.full(count, 1 / count)))


def index(random: np.random.Generator, label: str, extent: int, length: int, is_written: bool) -> NDArray[Any]:
    """It repeats nothing until it must."""
    if length > extent and (is_written or not extent):
        raise ValueError(
            f"`{label}` has {extent} places along its indexed axis, and its index has {length} entries, so no result "
            "can be checked; tune with a larger array"
        )
    return np.resize(random.permutation(extent), length)


def groups(along: str, ends: Sequence[int]) -> list[Group]:
    return [Group(**{along: slice(start, end)}) for start, end in zip([0, *ends], ends, strict=False)]
