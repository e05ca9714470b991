"""Which configuration runs an attention, and among how many blocks each query's keys are split."""

from math import gcd, prod
from typing import NamedTuple

from ..kernels.attention_config import AttentionConfig, BackwardConfig, WgmmaAttentionConfig
from ..kernels.merge_splits import MAX_SPLITS
from ..lang import ceil_div
from ..parts.attention import Tiling
from .attention_problem import LATENT_SIZES, MAX_HEAD_SIZE, AttentionProblem
from .bands import MAX_SCRATCH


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
        return all(max(size, least) <= most for size, most in zip(_sizes(problem), self.largest, strict=True))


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

BACKWARD = (
    (Choice(128, 128, (64, 64)), Choice(128, 128, (64, 64))),
    (Choice(192, 64, (128, 128)), Choice(128, 64, (128, 128))),
    (Choice(128, 64, (192, 128)), Choice(128, 32, (192, 128))),
    (Choice(128, 32, (256, 256)), Choice(128, 32, (256, 256))),
)
"""By query, and by key. The first pair that has room runs."""
MOST_SUMS = 320
"""Beyond so many elements of a key and a value, their gradients take a launch each."""

_START, _MERGE = 192, 512
"""What a tile costs besides its steps, and what a second kernel does, in keys."""


def configs(problem: AttentionProblem, cc: int, sms: int) -> list[AttentionConfig]:
    """Best first."""
    (key, value), itemsizes = _sizes(problem), (problem.q.array.dtype.itemsize, problem.k.array.dtype.itemsize)
    times: dict[AttentionConfig, float] = {}
    for choice in (x for x in (OTHERS if cc != 90 else WIDENING if 1 in itemsizes else HOPPER) if x.holds(problem)):
        tiling, sizes = _tiling(problem, choice), (key, min(value, choice.slice))
        config = WgmmaAttentionConfig(tiling, sizes, itemsizes) if cc == 90 else AttentionConfig(tiling, sizes)
        if not isinstance(config, WgmmaAttentionConfig) or config.stages[1] >= 2:
            times.setdefault(
                config, _time(problem, tiling, sms, splits(problem, tiling, sms)) * choice.rows / choice.rate
            )
    return sorted(times, key=times.__getitem__)


def backward_configs(problem: AttentionProblem) -> tuple[BackwardConfig, BackwardConfig]:
    """By query, and by key."""
    sizes, is_triangular = _sizes(problem), _is_triangular(problem)
    by_query, by_key = (
        BackwardConfig(Tiling(x.rows, x.keys, is_triangular=is_triangular), sizes, by_key=bool(i))
        for i, x in enumerate(next(pair for pair in BACKWARD if pair[0].holds(problem)))
    )
    return by_query, by_key


def splits(problem: AttentionProblem, tiling: Tiling, sms: int) -> int:
    """As many as finish soonest, where the tiles alone would leave SMs idle."""
    length, size, *others = problem.out.array.shape
    most = min(MAX_SPLITS, MAX_SCRATCH // (4 * length * (size + 4) * prod(others)))
    options = range(1, max(most, 1) + 1) if prod(_tiles(problem, tiling)) < 2 * sms else [1]
    return min(options, key=lambda n: _time(problem, tiling, sms, n))


def _tiling(problem: AttentionProblem, choice: Choice) -> Tiling:
    queries, group = _next_power_of_two(problem.usual_lengths[0]), _next_power_of_two(_group(problem))
    heads = max(min(group, choice.rows // queries), 1) if choice.rows.bit_count() == 1 else 1
    run = gcd(problem.k.array.shape[0], choice.keys) if "page_table" in problem.tables else 1
    is_triangular, slices = (
        _is_triangular(problem) and queries > choice.rows,
        ceil_div(_sizes(problem)[1], choice.slice),
    )
    return Tiling(choice.rows, choice.keys, heads, run, is_triangular, slices)


def _time(problem: AttentionProblem, tiling: Tiling, sms: int, splits: int) -> float:
    """In keys, for the busiest SM."""
    (queries, keys), span, (down, across) = problem.usual_lengths, problem.span, _tiles(problem, tiling)
    seen = min(keys, span.before + span.after + tiling.positions)
    together = 2 if tiling.is_triangular and down * across * splits > sms else 1
    seen -= (min(queries, seen) - tiling.positions) // 2 * (together - 1)
    steps = ceil_div(max(seen, 1), tiling.keys * splits)
    waves = ceil_div(ceil_div(down, together) * across * splits, sms)
    return float(waves * together * (steps * tiling.keys + _START) + _MERGE * (splits > 1))


def _tiles(problem: AttentionProblem, tiling: Tiling) -> tuple[int, int]:
    """Along a sequence, and across all heads and sequences."""
    heads = problem.k.array.shape[2] * ceil_div(_group(problem), tiling.heads)
    return ceil_div(problem.usual_lengths[0], tiling.positions), heads * problem.sequences * tiling.slices


def _is_triangular(problem: AttentionProblem) -> bool:
    return problem.span.after < problem.capacity <= 2 * problem.span.before and "q_offsets" not in problem.tables


def _sizes(problem: AttentionProblem) -> tuple[int, int]:
    return ceil_div(problem.k.array.shape[1], 32) * 32, ceil_div(problem.v.array.shape[1], 32) * 32


def _group(problem: AttentionProblem) -> int:
    return problem.q.array.shape[2] // problem.k.array.shape[2]


def _next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()
