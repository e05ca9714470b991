"""Which configuration runs an attention, and among how many blocks each query's keys are split."""

from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import NamedTuple

from ..arch import SM90A
from ..kernels.attention_config import AttentionConfig, WgmmaAttentionConfig
from ..kernels.merge_splits import MAX_SPLITS
from ..lang import ceil_div
from ..parts.attention import Tiling
from . import cost
from .attention_problem import LATENT_SIZES, MAX_HEAD_SIZE, AttentionProblem
from .bands import MAX_SCRATCH
from .symbols import maximum, minimum, typical, where


class Choice(NamedTuple):
    rows: int
    keys: int
    largest: tuple[int, int]
    """The sizes of a key and of a value that it has room for."""
    rate: float = 1.0
    """Its scores in a given time, beside the others' that take the same sizes."""
    slice: int = MAX_HEAD_SIZE
    """The most elements of a value that one block sums."""

    def holds(self, problem: AttentionProblem) -> bool:
        """A bias takes as many registers as large heads do, and dropout half as many."""
        least = MAX_HEAD_SIZE if problem.bias else MAX_HEAD_SIZE // 2 if problem.seed else 0
        return all(max(size, least) <= most for size, most in zip(head_sizes(problem), self.largest, strict=True))


HOPPER = (
    Choice(256, 64, (64, 64), 1.25),
    Choice(192, 80, (128, 128), 1.09),
    Choice(128, 128, (192, 128)),
    Choice(128, 64, (256, 256), 0.9),
    Choice(64, 64, (256, 256), 0.6),
    Choice(64, 32, LATENT_SIZES, 0.3),
)
WIDENING = Choice(128, 128, (128, 128)), Choice(128, 64, (192, 128), 0.9), *HOPPER[-2:]
"""For fp8, whose converter takes a warpgroup's place."""
OTHERS = (
    Choice(128, 64, (128, 128)),
    Choice(64, 64, (128, 128), 0.8),
    Choice(64, 32, (256, 256), 0.7),
    Choice(64, 32, LATENT_SIZES, 0.3, slice=128),
)
"""Each fits 99 KB of shared memory."""

_START, _MERGE = 192, 512
"""What a tile costs besides its steps, and what a second kernel does, in keys."""
_MACS, _SOFTMAX = 5400.0, 256
"""One SM's multiply-adds to the nanosecond at a rate of 1, and those that a score's softmax is worth."""
_WITHOUT_WGMMA = 2
"""How much longer mma.sync is taken to need."""


def choices(cc: int, is_fp8: bool) -> Sequence[Choice]:
    return OTHERS if cc != SM90A.cc else WIDENING if is_fp8 else HOPPER


def configs(problem: AttentionProblem, cc: int, sms: int) -> dict[AttentionConfig, Choice]:
    """Best first."""
    found: dict[AttentionConfig, Choice] = {}
    for choice in choices(cc, problem.k.array.dtype.width == 8):
        if fitted := config(problem, choice, cc):
            found.setdefault(fitted, choice)

    def time(each: AttentionConfig) -> float:
        count = splits(problem, each.tiling, sms)
        return _scores(problem, found[each], each.tiling, sms, count if count > 1 else None)

    return {each: found[each] for each in sorted(found, key=time)}


def config(problem: AttentionProblem, choice: Choice, cc: int) -> AttentionConfig | None:
    """None if it has no room."""
    if not choice.holds(problem):
        return None
    (key, value), itemsizes = head_sizes(problem), (problem.q.array.dtype.itemsize, problem.k.array.dtype.itemsize)
    shapes = problem.remembered(choice, lambda: _tiling(problem, choice)), (key, min(value, choice.slice))
    if cc != SM90A.cc:
        return AttentionConfig(*shapes)
    return found if (found := WgmmaAttentionConfig(*shapes, itemsizes)).stages[1] >= 2 else None


def splits(problem: AttentionProblem, tiling: Tiling, sms: int) -> int:
    """As many as finish soonest, where the tiles alone would leave SMs idle."""

    def soonest() -> int:
        most, time = where(leaves_sms_idle(problem, tiling, sms), most_splits(problem), 1), _timer(problem, tiling, sms)
        counts = range(2, most + 1) if isinstance(most, int) else (minimum(n + 1, most) for n in range(1, MAX_SPLITS))
        # A time carries its count in its last digit, as symbols can be compared only by taking their minimum.
        radix = MAX_SPLITS + 1
        times = [time(None) * radix + 1, *(time(n) * radix + n for n in counts)]
        return (minimum(*times) if times[1:] else times[0]) % radix

    return problem.remembered((tiling, sms), soonest)


def leaves_sms_idle(problem: AttentionProblem, tiling: Tiling, sms: int) -> bool:
    return prod(_tiles(problem, tiling)) < 2 * sms


def most_splits(problem: AttentionProblem) -> int:
    """That there is scratch memory for."""
    length, size, *others = problem.out.array.shape
    return maximum(minimum(MAX_SCRATCH // maximum(4 * length * (size + 4) * prod(others), 1), MAX_SPLITS), 1)


def seconds(problem: AttentionProblem, choice: Choice, cc: int, card: cost.Card, splits: int | None) -> float:
    """With None for `splits`, nothing is merged. Only the first of the two limits differs between choices."""
    (queries, keys), (key, value), fitted = problem.usual_lengths, head_sizes(problem), config(problem, choice, cc)
    assert fitted
    each = (key + value + _SOFTMAX) / _MACS * (1 if cc == SM90A.cc else _WITHOUT_WGMMA)
    busy = _scores(problem, choice, fitted.tiling, card.sms, splits) * each
    seen = minimum(keys, problem.span.before + problem.span.after + queries)
    q, k = problem.q.array, problem.k.array
    rows = queries * (q.shape[2] * q.dtype.itemsize) + seen * (k.shape[2] * k.dtype.itemsize)
    reading = rows * (problem.sequences * (key + value) / 0.95) / card.bandwidth
    return (cost.RATES.launch + maximum(busy, reading) + minimum(busy, reading) / 20) / 1e9


def _tiling(problem: AttentionProblem, choice: Choice) -> Tiling:
    queries, group = _next_power_of_two(typical(problem.usual_lengths[0])), _next_power_of_two(_group(problem))
    heads = max(min(group, choice.rows // queries), 1) if choice.rows.bit_count() == 1 else 1
    run = gcd(problem.k.array.shape[0], choice.keys) if "page_table" in problem.tables else 1
    in_pairs, slices = (
        is_triangular(problem) and queries > choice.rows,
        ceil_div(head_sizes(problem)[1], choice.slice),
    )
    return Tiling(choice.rows, choice.keys, heads, run, in_pairs, slices)


def _scores(problem: AttentionProblem, choice: Choice, tiling: Tiling, sms: int, splits: int | None) -> float:
    """That the busiest SM has time for, at a rate of 1."""
    return _timer(problem, tiling, sms)(splits) * choice.rows / choice.rate


def _timer(problem: AttentionProblem, tiling: Tiling, sms: int) -> Callable[[int | None], int]:
    """From a number of splits to the time of the busiest SM, in keys."""
    (queries, keys), span, (down, across) = problem.usual_lengths, problem.span, _tiles(problem, tiling)
    seen = maximum(minimum(keys, span.before + span.after + tiling.positions), 1)
    paired = seen + tiling.positions // 2 - minimum(queries, seen) // 2

    def time(splits: int | None) -> int:
        count: int = 1 if splits is None else splits
        in_pairs = tiling.is_triangular and down * across * count > sms
        together, steps = where(in_pairs, 2, 1), ceil_div(where(in_pairs, paired, seen), tiling.keys * count)
        waves = ceil_div(ceil_div(down, together) * across * count, sms)
        return waves * together * (steps * tiling.keys + _START) + _MERGE * (splits is not None)  # type: ignore[no-any-return]

    return time


def _tiles(problem: AttentionProblem, tiling: Tiling) -> tuple[int, int]:
    """Along a sequence, and across all heads and sequences."""
    heads = problem.k.array.shape[2] * ceil_div(_group(problem), tiling.heads)
    return ceil_div(problem.usual_lengths[0], tiling.positions), heads * problem.sequences * tiling.slices


def is_triangular(problem: AttentionProblem) -> bool:
    before, after, _ = problem.span
    return after < typical(problem.capacity) <= 2 * before and "q_offsets" not in problem.tables


def head_sizes(problem: AttentionProblem) -> tuple[int, int]:
    return ceil_div(problem.k.array.shape[1], 32) * 32, ceil_div(problem.v.array.shape[1], 32) * 32


def _group(problem: AttentionProblem) -> int:
    return problem.q.array.shape[2] // problem.k.array.shape[2]


def _next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
