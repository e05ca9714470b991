"""A problem in bands, which run one after another, so that a reduction's partial results take bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple

from ..lang import ceil_div
from ..runtime.lists import Addresses
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array
from .matrices import fewest_modes
from .plans import Launches, Plan
from .problem import GemmProblem
from .schedule import GemmLaunches

MAX_SCRATCH = 64 * 2**20
"""Bytes, besides repacked operands."""
_STEP = 256
"""Rows or columns. Bands that start at its multiples keep each array's alignment, and most tiles whole."""

Box = tuple[range, ...]
"""Part of a product: a range of M, one of N, and one of each batch axis."""


class Source(NamedTuple):
    """How a band's value comes from that in one of the whole problem's slots."""

    slot: int
    offset: int = 0
    """In bytes."""
    entries: slice | None = None
    """Of a list."""

    def value(self, values: Sequence[Any]) -> Any:
        whole = values[self.slot]
        if self.entries is None:
            return whole + self.offset if self.offset else whole
        return Addresses.of([address + self.offset for address in whole.entries[self.entries]])


class Band(NamedTuple):
    launches: Launches
    sources: list[Source]
    """One for each of its slots, unless it is the whole problem."""


def split(problem: GemmProblem, schedule: Callable[[GemmProblem], GemmLaunches]) -> list[Band]:
    """As a rule, one band. The cuts depend only on shapes and strides, so the bits are the same on every run."""

    def within(box: Box, launches: GemmLaunches, sources: list[Source]) -> Iterator[Band]:
        pieces = _pieces(launches)
        if pieces == 1 or not (boxes := _cut(problem, batch, box, pieces)):
            yield Band(launches, sources)
            return
        for smaller in boxes:
            part, own = _part(problem, batch, smaller)
            yield from within(smaller, schedule(part), own)

    if (
        problem.parts or problem.groups or problem.indices or problem.unfoldings
    ):  # none of these need end where a band does
        return [Band(schedule(problem), [])]
    batch = _batch_axes(problem)
    return list(within(tuple(map(range, (*problem.size[:2], *batch))), schedule(problem), []))


def in_turn(plans: list[tuple[Plan, list[Source]]], guard: Guard) -> Plan:
    """Each band gives its scratch memory back before the next takes any. `guard` is that of the whole problem."""

    def run(stream: int, values: list[Any], like: Any) -> None:
        guard.check(values)
        for plan, sources in plans:
            plan(stream, [source.value(values) for source in sources], like)

    return run


def _pieces(launches: GemmLaunches) -> int:
    """Each aims at half the room, so that rounding it up seldom calls for a second cut."""
    room = MAX_SCRATCH - (launches.scratch_offsets[-1] - launches.repacked_bytes - launches.partial_bytes)
    return 1 if launches.partial_bytes <= max(room, 0) else ceil_div(2 * launches.partial_bytes, max(room, 1))


def _cut(problem: GemmProblem, batch: tuple[int, ...], box: Box, pieces: int) -> list[Box]:
    """Along one axis, into about so many. There are none if the box is as small as they get."""
    is_invariant = problem.controls.batch_invariant
    steps = [1 if is_invariant and len(box[0]) <= _STEP else _STEP, _STEP, *[1] * len(batch)]
    reductions = [_strides(problem.outputs[name].array, batch) for name, _, how in problem.graph.outputs if how]

    def drawbacks(axis: int) -> tuple[int, ...]:
        """A cut of N would make a row's bits depend on M, a merge rounds, and a cut matrix reads an operand again."""
        return is_invariant and axis == 1, sum(not strides[axis] for strides in reductions), axis < 2, -len(box[axis])

    axis = min((axis for axis, step in enumerate(steps) if len(box[axis]) > step), key=drawbacks, default=None)
    if axis is None:
        return []
    span, size = box[axis], ceil_div(len(box[axis]), pieces * steps[axis]) * steps[axis]
    return [(*box[:axis], span[start : start + size], *box[axis + 1 :]) for start in range(0, len(span), size)]


def _part(problem: GemmProblem, batch: tuple[int, ...], box: Box) -> tuple[GemmProblem, list[Source]]:
    """Every argument gets a slot of its own, since two views of one array move by different offsets."""
    rows, columns, *batches = box
    sources = [Source(slot) for slot in problem.scalars.values()]

    def sliced(argument: Argument, *matrix: range) -> Argument:
        array, spans = argument.array, (*matrix, *batches)
        strides, entries = _strides(array, batch), slice(batches[0].start, batches[0].stop) if array.is_listed else None
        strided = zip(spans, strides[:2] if entries else strides, strict=False)
        offset = sum(span.start * stride for span, stride in strided) * array.dtype.itemsize
        part = Array(array.address + offset, array.dtype, tuple(map(len, spans)), strides)
        sources.append(Source(argument.slot, offset, entries))
        return Argument(argument.label, len(sources) - 1, part if entries else fewest_modes(part))

    def is_begun(output: Argument) -> bool:
        return any(span.start and not stride for span, stride in zip(box, _strides(output.array, batch), strict=True))

    part = replace(
        problem,
        a=sliced(problem.a, rows, range(problem.a.array.shape[1])),
        weights={name: sliced(x, columns, range(x.array.shape[1])) for name, x in problem.weights.items()},
        inputs={name: sliced(x, rows, columns) for name, x in problem.inputs.items()},
        scalars={name: slot for slot, name in enumerate(problem.scalars)},
        outputs={name: sliced(x, rows, columns) for name, x in problem.outputs.items()},
        begun=frozenset(name for name, x in problem.outputs.items() if is_begun(x)),
    )
    return part, sources


def _batch_axes(problem: GemmProblem) -> tuple[int, ...]:
    """The fewest extents, fastest first, along each of which every array has one stride."""
    arguments = problem.a, *problem.weights.values(), *problem.inputs.values(), *problem.outputs.values()
    ends = sorted({end for x in arguments for end in accumulate(x.array.shape[2:], mul)})
    return tuple(end // start for start, end in pairwise([1, *ends]))


def _strides(matrix: Array, batch: tuple[int, ...]) -> tuple[int, ...]:
    """Along its rows, its columns, and each of these batch axes."""
    strides, mode, walked = list(matrix.strides[:2]), 2, 1
    for extent in batch:
        strides.append(matrix.strides[mode] * walked)
        walked *= extent
        if walked == matrix.shape[mode]:
            mode, walked = mode + 1, 1
    return tuple(strides)
