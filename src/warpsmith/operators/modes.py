"""One of a product's M, N and K, where it runs through several axes of some array: in what order to walk them.

Any order will do, so long as every array that has the mode keeps to the same.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from math import inf, prod
from operator import mul
from typing import NamedTuple

from ..lang import ceil_div
from ..lang.tma import ALIGNMENT
from ..layout import Layout
from .lowering import STRIPS
from .matrices import merged
from .plans import LINE

BLOCK = 64
"""The rows that most tiles have a multiple of."""
_SCATTERED = 4.0
"""Beside `STRIPS`: what a byte of the result costs if it is stored by the element."""


class Mode(NamedTuple):
    """As one array has it."""

    axes: Sequence[tuple[int, int]]
    """Extents and strides, fastest first."""
    block: tuple[int, ...] = ()
    """It walks a block of so many along the first axes before it moves on. Blocks may overhang those axes."""

    @property
    def extent(self) -> int:
        return prod(ceil_div(n, run) * run for (n, _), run in zip(self.axes, self.runs, strict=True))

    @property
    def runs(self) -> tuple[int, ...]:
        return self.block + (1,) * (len(self.axes) - len(self.block))

    @property
    def is_boxed(self) -> bool:
        """Whether TMA's boxes can walk it."""
        return bool(self.block) or len(self.axes) == 1


class Loop(NamedTuple):
    extent: int
    strides: Mapping[str, int]
    """In each array, by its label."""


def arranged(
    modes: Mapping[str, Mode], operands: Sequence[str], sizes: Mapping[str, int], by_tma: bool
) -> dict[str, Mode]:
    """For the arrays that share a mode, by label. If two cut it at places that do not divide each other, it stays.

    `sizes` has the bytes of an element: for the `operands`, larger first, and then for the result if it has the mode.
    """
    if not (loops := _shared_loops(modes)):
        return dict(modes)
    # Loops along which an array is contiguous lead, and the others lie as they do in an operand.
    leads = {x: loop for x in sizes for loop in loops if loop.strides[x] == 1}
    guide, firsts = next((x for x in operands if x in leads), operands[0]), [*leads.values()][: len(operands)]
    loops.sort(key=lambda x: ([x is not first for first in firsts], abs(x.strides[guide]) or inf))
    block: tuple[int, ...] = ()
    if by_tma and not all(_seen(loops, x).is_boxed for x in operands):
        contiguous = {x: sizes[x] for x, loop in leads.items() if loop is loops[0]}
        loops, block = _in_blocks(loops, max(BLOCK, LINE // sizes[guide]), contiguous, operands)
    elif firsts and firsts[0] is not firsts[-1]:
        # The operands are contiguous along different loops of K, so a step had better take a vector's length of each.
        square = (ALIGNMENT // sizes[guide],) * 2
        block = square if _seen(loops, guide, square).extent <= 1.5 * modes[guide].extent else ()
    return {label: _seen(loops, label, block) for label in modes}


def _shared_loops(modes: Mapping[str, Mode]) -> list[Loop]:
    """The fewest along each of which every array has one stride. There are none if no such cut exists."""
    ends = sorted({1} | {end for x in modes.values() for end in accumulate((n for n, _ in x.axes), mul)})
    if 0 in ends or any(end % start for start, end in pairwise(ends)):
        return []
    layouts = {label: Layout(*zip(*x.axes, strict=True)) for label, x in modes.items()}
    return [Loop(end // start, {label: x(start) for label, x in layouts.items()}) for start, end in pairwise(ends)]


def _seen(loops: Sequence[Loop], label: str, block: tuple[int, ...] = ()) -> Mode:
    """Outside the block, an array joins the loops that one stride can walk."""
    inner, outer = loops[: len(block)], loops[len(block) :][::-1]
    joined = merged([x.extent for x in outer], [x.strides[label] for x in outer]) if outer else []
    return Mode([(x.extent, x.strides[label]) for x in inner] + joined, block)


def _in_blocks(
    loops: list[Loop], whole: int, contiguous: Mapping[str, int], operands: Sequence[str]
) -> tuple[list[Loop], tuple[int, ...]]:
    """A block of `whole` is a run of the first loop, by a run of one other. It is the one that wastes least, in
    overhang and in narrow strips of the arrays that are `contiguous` there, which come with their elements' sizes."""
    first, *others = loops

    def cost(run: int, second: Loop) -> float:
        overhang = prod(ceil_div(x.extent, n) * n / x.extent for x, n in ((first, run), (second, whole // run)))
        strips = (
            STRIPS.get(min(run * size, LINE), inf if x in operands else _SCATTERED) for x, size in contiguous.items()
        )
        return overhang * max(strips, default=1.0)

    run, second = min(((whole >> i, x) for i in range(whole.bit_length()) for x in others), key=lambda x: cost(*x))
    order = [first, second, *(x for x in others if x is not second)]
    return order, (whole,) if run == whole else (run, whole // run)
