"""Joining the summaries of a row's pieces, and what comes of them. Rows are counted through all the batches."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import reduce
from math import prod
from operator import add

from ..dtypes import f32
from ..lang import Divisor, Tensor, Value, ceil_div, join, launch, math, where
from ..parts.epilogue.summaries import Exponentials, Moments, Summary, exp
from ..parts.epilogue.top import Top, values_and_columns
from ..parts.rows import finite
from .fold import folded
from .sweep import BUSY_THREADS, Run

Block = tuple[int, int]
"""The rows that it takes, and the threads that share each."""
SCORES = 16
"""The least that a thread sorts at once."""
_BLOCKS = {(128, 1): 2, (32, 4): 16, (8, 32): 256}
"""With the most terms that each is quickest for."""


def block_for(rows: int, terms: int) -> Block:
    """A thread waits for each term in turn, so a row is shared until the card is full or each has only a few."""
    fewest = (block for block, most in _BLOCKS.items() if terms <= most or rows * block[1] >= BUSY_THREADS)
    return next(fewest, (1, 256))


def finish_softmax(block: Block, pieces: Tensor, pivots: Tensor, gains: Tensor, lse: Tensor | None) -> None:
    """A row's softmax is exp(x - pivot) * gain."""
    with _joined(Exponentials(), block, pieces) as (row, total):
        pivots[row], gains[row] = finite(total[0]), _inverse(total[1])
        if lse:
            lse[row] = finite(total[0]) + math.log(total[1])


def finish_norm(block: Block, centres: bool, pieces: Tensor, eps: Value, means: Tensor, gains: Tensor) -> None:
    """A row's norm is (x - mean) * gain. Unless it `centres` them, its means are 0."""
    with _joined(Moments(f32), block, pieces) as (row, total):
        count, mean, squares = total
        variance = math.divide(squares, count) + (0.0 if centres else mean * mean)
        means[row] = mean if centres else 0.0
        # A row with no spread must come to zeros, where 1 / sqrt(eps) would magnify a later product's rounding.
        gains[row] = where(variance == 0.0, 0.0, math.rsqrt(variance + eps))


def finish_top(block: Block, top: Top, k: int, pieces: Tensor, weights: Tensor, indices: Tensor) -> None:
    """`weights` and `indices` are (M, k, batch)."""
    with _joined(top, block, pieces) as (row, keys):
        _store_top(row, keys[:k], weights, indices)


def select_top(block: Block, top: Top, k: int, scores: Tensor, weights: Tensor, indices: Tensor) -> None:
    """The same from the (row, N, 1) scores themselves."""
    (rows, n, _), length = scores.shape, max(top.count, SCORES)

    def best_of_run(row: Value, run: Value) -> Value:
        columns = join(run * length + i for i in range(length))
        return top.among(Run(row, run * length, 0).load(scores, length), columns, n)

    with _of_each_row(top, block, rows, ceil_div(n, length), best_of_run) as (row, keys):
        _store_top(row, keys[:k], weights, indices)


def _joined(summary: Summary, block: Block, pieces: Tensor) -> AbstractContextManager[tuple[Value, Value]]:
    def load(row: Value, piece: Value) -> Value:
        return join(pieces[row, field, piece] for field in range(summary.fields))

    return _of_each_row(summary, block, pieces.shape[0], pieces.shape[2], load)


def _of_each_row(
    summary: Summary, block: Block, rows: Value, terms: Value, load: Callable[[Value, Value], Value]
) -> AbstractContextManager[tuple[Value, Value]]:
    launch(blocks=ceil_div(rows, block[0]), threads=prod(block))
    return folded(block, (rows, terms), summary.nothing(), summary.joined, load)


def _store_top(index: Value, keys: Value, weights: Tensor, indices: Tensor) -> None:
    (values, columns), (batch, row) = values_and_columns(keys), divmod(index, Divisor(weights.shape[0]))
    terms = exp(values - finite(values[0]))
    shares = (terms * _inverse(reduce(add, terms))).to(weights.dtype)
    for i in range(len(keys)):
        weights[row, i, batch], indices[row, i, batch] = shares[i], columns[i]


def _inverse(total: Value) -> Value:
    """A row of nothing but -inf gives zeros."""
    return where(total == 0.0, 0.0, math.divide(1.0, total))
