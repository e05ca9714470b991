"""Which configurations give attention's gradients."""

from typing import NamedTuple

from ..arch import SM90A, Arch
from ..kernels.attention_config import AttentionConfig, WgmmaBackwardConfig
from ..parts.attention import Copier, Tiling
from .attention_menu import Choice, head_sizes, is_triangular
from .attention_problem import AttentionProblem

HOPPER = (
    (Choice(128, 128, (64, 64)), Choice(128, 128, (64, 64))),
    (Choice(192, 64, (128, 128)), Choice(128, 64, (128, 128))),
    (Choice(128, 64, (192, 128)), Choice(128, 32, (192, 128))),
    (Choice(128, 32, (256, 256)), Choice(128, 32, (256, 256))),
)
"""By query, and by key. The first pair that has room runs."""
OTHERS = (128, 64), (128, 32), (128, 16), (64, 32), (64, 16)
"""A tile's rows and a step's. The first that has room runs, and the last takes the largest heads in 99 KB."""
OF_A_BIAS = (64, 64), (64, 32)

_MOST_SUMS_ON_HOPPER, _MOST_SUMS = 320, 256
"""Beyond so many elements of a key and a value, their gradients take a launch each."""
_REGISTERS = 184
"""Those of a thread that mma.sync's sums and a step's scores may take."""


class Configs(NamedTuple):
    by_query: AttentionConfig
    by_key: AttentionConfig
    sums_both: bool
    """Whether one launch gives the gradients of the keys and of the values."""
    of_bias: AttentionConfig


def configs(problem: AttentionProblem, card: Arch) -> Configs:
    sizes, in_pairs = head_sizes(problem), is_triangular(problem)
    room = min(card.shared_bytes, Arch(80).shared_bytes)  # mma.sync's kernels are traced for sm_80
    most_rows = room // sum(Copier.size_bytes(1, size) for size in sizes)
    of_bias = AttentionConfig(next(Tiling(*tile) for tile in OF_A_BIAS if sum(tile) <= most_rows), sizes)
    if card.cc == SM90A.cc:
        by_query, by_key = (
            WgmmaBackwardConfig(Tiling(x.rows, x.keys, is_triangular=in_pairs), sizes, by_key=bool(i))
            for i, x in enumerate(next(pair for pair in HOPPER if pair[0].holds(problem)))
        )
        return Configs(by_query, by_key, sum(sizes) <= _MOST_SUMS_ON_HOPPER, of_bias)

    def fitting(sums: int, per_key: float) -> AttentionConfig:
        """Each of a step's keys takes so many registers, and more for a bias or for dropout."""
        per_key += bool(problem.bias) + bool(problem.seed) / 2
        tiles = [(rows, keys) for rows, keys in OTHERS if rows + 2 * keys <= most_rows]
        tile = next((tile for tile in tiles if sums / 2 + tile[1] * per_key <= _REGISTERS), tiles[-1])
        return AttentionConfig(Tiling(*tile, is_triangular=in_pairs), sizes)

    sums_both = sum(sizes) <= _MOST_SUMS
    return Configs(fitting(sizes[0], 1), fitting(sum(sizes) if sums_both else max(sizes), 1.5), sums_both, of_bias)
