"""The second half of a reduction: partial results into their destination, in a fixed order."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod

from ..lang import (
    Tensor,
    Value,
    block_index,
    ceil_div,
    constant,
    join,
    launch,
    loop,
    shared,
    sync_block,
    thread_index,
    variable,
    wait_for_previous_kernel,
    when,
    where,
)
from ..parts import Unfolded
from ..parts.epilogue.functions import REDUCTIONS, Reduction
from ..parts.epilogue.part import ready_for

THINNED = 64
Matrix = Tensor | Unfolded


def block_shape(results: int, terms: int) -> tuple[int, int]:
    """The results that a block takes, and the threads that share the terms of each."""
    return (256, 1) if terms <= 16 else (32, 16) if results >= 32 else (1, 1024)


def needs_thinning(results: int, terms: int) -> bool:
    """Whether `fold` alone would give a few blocks a long sum each, as for a channel's over a batch of images."""
    across, down = block_shape(results, terms)
    return terms >= 64 * down and results < THINNED * across


def clear(reduction: str, partials: Tensor) -> None:
    """Fills a vector with the reduction's identity, where groups may leave partial results unwritten."""
    launch(blocks=ceil_div(partials.shape[0], 256), threads=256)
    wait_for_previous_kernel()
    index = block_index() * 256 + thread_index()
    partials.store(index, constant(REDUCTIONS[reduction].identity, partials.dtype), where=index < partials.shape[0])


def fold(reduction: str, block: tuple[int, int], merges: bool, partials: Matrix, result: Matrix) -> None:
    """result[i] = the reduction of partials[i, :], and with `merges`, of what result[i] held too."""
    how = REDUCTIONS[reduction]
    launch(blocks=ceil_div(partials.shape[0], block[0]), threads=prod(block))
    with _reduced(how, block, partials, 0, 1) as (index, total):
        merged = how.combine(total, result[index].to(total.dtype)) if merges else total
        result[index] = ready_for(result.dtype, merged).to(result.dtype)


def thin(reduction: str, block: tuple[int, int], partials: Matrix, fewer: Tensor) -> None:
    """Folds each result's terms into `THINNED` of them."""
    launch(blocks=(ceil_div(partials.shape[0], block[0]), THINNED), threads=prod(block))
    with _reduced(REDUCTIONS[reduction], block, partials, block_index(1), THINNED) as (index, total):
        fewer[index, block_index(1)] = total


def _reduced(
    how: Reduction, block: tuple[int, int], partials: Matrix, turn: Value | int, turns: int
) -> AbstractContextManager[tuple[Value, Value]]:
    identity = constant(how.identity, partials.dtype)
    return folded(block, partials.shape[:2], identity, how.combine, lambda *at: partials[at], turn, turns)


@contextmanager
def folded(
    block: tuple[int, int],
    shape: tuple[Value, ...],
    identity: Value,
    combine: Callable[[Value, Value], Value],
    load: Callable[[Value, Value], Value],
    turn: Value | int = 0,
    turns: int = 1,
) -> Iterator[tuple[Value, Value]]:
    """A block for the one thread that has each result's index and total, which may be an array.

    `shape` counts the results and the terms of each, and `load(index, term)` gives one. The threads that share a result
    each fold some of its terms, and then combine theirs in a tree.
    """
    (count, terms), (across, down) = shape, block
    wait_for_previous_kernel()
    column, share = thread_index() % across, thread_index() // across
    index = block_index() * across + column

    total = variable(identity)
    for term in loop(turn * down + share, where(index < count, terms, 0), turns * down):
        total.set(combine(total, load(index, term)))
    fields = range(len(total) if total.is_array else 1)
    totals = shared(total.dtype, (across, down, len(fields)))
    for half in (down >> level for level in range(1, down.bit_length())):
        with when((share >= half) & (share < 2 * half)):
            for i in fields:
                totals[column, share, i] = total[i] if total.is_array else total
        sync_block()
        with when(share < half):
            theirs = [totals[column, share + half, i] for i in fields]
            total.set(combine(total, join(theirs) if total.is_array else theirs[0]))
    with when((share == 0) & (index < count)):
        yield index, total
