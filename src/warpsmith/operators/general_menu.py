"""The general GEMM's configurations for each precision and card, what they should take, and what they can read."""

from dataclasses import replace
from functools import cache, partial

from ..arch import PORTABLE_SHARED_BYTES
from ..dtypes import DType, f64
from ..kernels.general_config import GeneralConfig
from ..lang import TensorType, ceil_div
from ..parts import MmaMainloop, SimtMainloop
from ..parts.parallel_split_k import ParallelSplitKScheduler
from ..parts.precision import (
    BF16X9,
    F32,
    F64,
    FP8,
    FP8_FAST,
    HALF,
    INT4,
    INT8,
    TF32,
    TF32X3,
    TO_BF16,
    TO_F16,
    Precision,
)
from ..runtime.program import Array
from .cost import RATES, most_planes
from .matrices import alignment, matrix_type
from .symbols import maximum, minimum, where

Rates = tuple[float, float]
"""One SM's multiply-adds, and its loads of stored elements, to the nanosecond."""

_VECTOR_BYTES = 16


@cache
def configs(precision: Precision, a: DType, b: DType, cc: int) -> tuple[GeneralConfig, ...]:
    """For operands that are stored as `a` and `b`, largest tile first. Each takes one product or two.

    Where the card has no tensor instruction for a precision, these multiply exactly, and their own precision says so.
    """
    if a.itemsize != b.itemsize:
        raise ValueError(f"the operands must be of one width, and {a.name} and {b.name} are not")
    if MmaMainloop.forms(precision, a, b, cc):
        return _on_tensor_cores(precision, a.itemsize, cc)
    if not (a.is_float and b.is_float):
        raise ValueError(f"sm_{cc} cannot multiply {a.name} by {b.name} as {precision}")
    return _without_tensor_cores(a, cc)


def _without_tensor_cores(stored: DType, cc: int) -> tuple[GeneralConfig, ...]:
    config = partial(GeneralConfig, F64 if stored is f64 else F32, SimtMainloop)
    deep, shallow = (4, 3) if cc >= 80 else (2, 2)
    if stored is f64:
        return config((64, 128, 8), (2, 2), shallow), config((32, 64, 8), (2, 1), deep, 4)
    return (
        config((128, 128, 32 // stored.itemsize), (2, 2), deep, 2),
        config((64, 128, 16), (2, 2), shallow, 3 if cc >= 80 else 2),
        config((32, 64, 16), (2, 1), deep, 4),
    )


def _on_tensor_cores(precision: Precision, size: int, cc: int) -> tuple[GeneralConfig, ...]:
    config, line = partial(GeneralConfig, precision, MmaMainloop), 128 // size
    stages = 3 if cc >= 80 else 2
    small = config((64, 64, line), (2, 2), stages, 2), config((32, 64, line), (2, 2), 2 * stages - 2, 2)
    if precision is F64:  # after Hopper, the larger tile spills with the larger instruction
        return config((128, 128 if cc <= 90 else 64, line), (2, 4) if cc <= 90 else (4, 2), stages), *small
    # Terms, and copies that wait in registers, take the room that a larger tile's sums would need.
    if precision.widens:
        return (
            config((128, 128, line // 2), (2, 4), 3),
            config((64, 64, line), (2, 2), stages),
            config((32, 64, line), (2, 2), stages, 2),
        )
    if precision.terms > 2:
        return config((128, 64, line), (4, 2), 4), *small
    if precision.terms > 1 or precision.promotes or cc < 80:
        return config((128, 128, line // 2), (2, 4), 2 * stages - 2), *small
    return config((128, 256, line // 2), (2, 4), 4), config((128, 128, line // 2), (2, 2), 3, 2), *small


def for_blocks(usual: tuple[GeneralConfig, ...], block: int, size: int) -> tuple[GeneralConfig, ...]:
    """For a quantised result, and operands of `size` bytes. A warp must hold whole blocks of one product, or of two.

    So where the usual warps are too narrow, they go one below another, and each takes the tile's whole width.
    """
    configs = [x for x in usual if x.warp_columns(1) >= block]
    for products in (1, 2):
        if not any(x.warp_columns(products) >= block for x in configs):
            tile = 128, max(block, 64) * products, usual[0].tile[2]
            stages = min(usual[0].stages, 3, PORTABLE_SHARED_BYTES // ((tile[0] + tile[1]) * tile[2] * size))
            configs.append(replace(usual[0], tile=tile, warps=(8, 1), stages=stages, blocks_per_sm=1))
    return tuple(replace(x, out_block=block) for x in configs)


_RATES: dict[Precision, Rates] = {
    HALF: (2850.0, 62.0),
    INT8: (5100.0, 125.0),
    INT4: (2200.0, 125.0),
    TF32: (1180.0, 31.0),
    TF32X3: (300.0, 31.0),
    BF16X9: (195.0, 31.0),
    F32: (257.0, 15.0),
    F64: (265.0, 37.0),
} | dict.fromkeys((FP8, FP8_FAST, TO_BF16, TO_F16), (2850.0, 31.0))
"""The dense types' are fitted."""
_LATENCY_NS = 700.0
_TILE_NS = 2000.0
_LAUNCH_NS = 1000.0


def planes(config: GeneralConfig, m: int, n: int, k: int, batches: int, sms: int, products: int) -> int:
    """The ranges of K in a parallel split: as many as fill the card."""
    tiles = maximum(ceil_div(m, config.tile[0]) * ceil_div(n, config.columns(products)) * batches, 1)
    steps = k // config.tile[2]
    return maximum(minimum(sms * config.blocks_per_sm // tiles, steps // config.stages, most_planes(steps)), 1)


def seconds(
    config: GeneralConfig, m: int, n: int, k: int, batches: int, sms: int, products: int = 1, rates: Rates | None = None
) -> float:
    """Roughly, on an H100. Other cards differ more in scale than in which configuration is best.

    The busiest SM does its tiles' arithmetic and loads, unless too few steps are in flight to cover a load's latency.
    """
    (tile_m, tile_n, tile_k), (macs, loads) = config.tile, rates or _RATES[config.precision]
    is_split = config.scheduler is ParallelSplitKScheduler
    splits = planes(config, m, n, k, batches, sms, products) if is_split else 1
    tiles = ceil_div(ceil_div(m, tile_m) * ceil_div(n, config.columns(products)) * batches * splits, sms)
    rounds, steps = ceil_div(tiles, config.blocks_per_sm), ceil_div(k, tile_k * splits)
    adding = RATES.second_kernel + m * n * products * batches * splits * 4 / RATES.planes_of_all if is_split else 0
    # An SM's blocks tend to end together, so a thin last round may crowd onto a few SMs.
    tiles = where(rounds > 1, (tiles + rounds * config.blocks_per_sm) / 2, tiles)
    step = tile_k * (tile_m * tile_n / macs + (tile_m + tile_n) / loads)
    busy = steps * maximum(tiles * step, rounds * _LATENCY_NS / (config.stages - 1))
    nanoseconds: float = _LAUNCH_NS + rounds * _TILE_NS + busy + adding
    return nanoseconds / 1e9


def operand_type(matrix: Array, modes: str, ragged: str = "") -> TensorType | None:
    """What to trace a (rows, K, batch) operand with, whose `modes` are "mkl" or "nkl". None if it needs repacking.

    Along a `ragged` mode, tiles start anywhere.
    """
    rows, (down, along), size = matrix.shape[0], matrix.strides[:2], matrix.dtype.itemsize
    if ragged != modes[1] and alignment(matrix, 1) == _VECTOR_BYTES:
        return matrix_type(matrix, modes, modes[1], alignment=_VECTOR_BYTES)
    # The mainloop reads whole vectors of rows, which stay inside the array only as long as another k follows.
    if ragged != modes[0] and alignment(matrix, 0) == _VECTOR_BYTES and (along or rows * size % _VECTOR_BYTES == 0):
        return matrix_type(matrix, modes, modes[0], alignment=_VECTOR_BYTES)
    if size < 4:
        return None
    return matrix_type(matrix, modes, modes[1] if along == 1 else modes[0] if down == 1 else "")
