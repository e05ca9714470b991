"""Quantised operands on the bench: random ones that lose nothing by being widened, and what they stand for."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, e4m3
from ..formats import FP8, MINIFLOATS, Format
from ..lang import ceil_div
from ..operators.encodings import Encoding
from ..runtime.overlap import Argument

_SPREAD = 3
"""Scales are this many neighbouring powers of two."""


def draw(encoding: Encoding, argument: Argument, count: int, k: int, size: float, small: bool = False) -> NDArray[Any]:
    """`count` elements for the memory of an operand, or of a part of it. Its values come to about `size`.

    If they are to be `small`, its elements are whole numbers up to 2.
    """
    form, random, stored = encoding.format, np.random.default_rng(argument.slot), argument.array.dtype
    role = argument.label.rpartition(".")[2]
    levels = np.intersect1d(_levels(form), range(-2, 3)) if small else _levels(form)
    # A scale of e4m3, and an element times one of f16, must stay normal.
    least = 2.0 ** max(np.floor(np.log2(size / np.abs(levels).mean())) - 1, -6 if form.scale is e4m3 else -12)
    values: NDArray[Any]
    if role == "scale":
        values = least * 2.0 ** random.integers(0, _SPREAD, count)
    elif role == "zeros":
        values = random.choice(levels, count) * (-least if stored.is_float else 1)
        values = np.abs(values) if stored.kind == "unsigned" else values
    elif role == "group_index":
        values = random.integers(0, ceil_div(k, form.block[1] or k), count)
    elif role == "order":  # any k in a row of these are a permutation, wherever the array starts
        return np.repeat(random.permutation(k), max(abs(argument.array.strides[1]), 1)).astype(stored.numpy)
    else:
        codes = random.choice(levels, (count, form.per_byte)).astype(form.element.numpy).view(np.uint8)
        shifted = (codes & _mask(form.element)) << np.arange(0, 8, form.bits, dtype=np.uint8)
        packed: NDArray[Any] = shifted.sum(-1, np.uint8).view(stored.numpy)
        return packed
    return values.astype(stored.numpy)


def values(encoding: Encoding, operand: Argument, seen: Callable[[Argument], NDArray[Any]]) -> NDArray[Any]:
    """In float64, without what an epilogue applies. `seen` gives (batch, rows, columns)."""
    form, parts = encoding.format, {name: seen(x) for name, x in encoding.parts.items() if name != "global_scale"}
    stored = seen(operand).view(np.uint8)
    codes = np.stack([stored >> shift & _mask(form.element) for shift in range(0, 8, form.bits)], -1)
    result = codes.reshape(*stored.shape[:2], -1).view(form.element.numpy).astype(np.float64)
    rows, k = result.shape[1:]
    if "scale" in parts:
        r = np.arange(rows)[:, np.newaxis] // (form.block[0] or rows)
        c = parts["group_index"][0] if form.indexed else np.arange(k) // (form.block[1] or k)
        if form.swizzled:
            tile = r // 128 * ceil_div(ceil_div(k, form.block[1]), 4) + c // 4
            scale = parts["scale"].astype(np.float64)[:, 0, tile * 512 + r % 32 * 16 + r // 32 % 4 * 4 + c % 4]
        else:
            scale = parts["scale"].astype(np.float64)[:, r, c]
        zeros = parts["zeros"].astype(np.float64)[:, r, c] if form.zeros else 0.0
        result = result * scale + zeros if form.zeros and form.zeros.is_float else (result - zeros) * scale
    return result[..., np.argsort(parts["order"][0, 0])] if "order" in parts else result


def excused(form: Format, actual: NDArray[Any], exact: NDArray[Any], global_scale: Any) -> NDArray[Any]:
    """`actual`, with only the error that its format does not account for."""
    allowed = _rounding(form, exact, global_scale)
    return np.asarray(actual - np.clip(actual - exact, -allowed, allowed))


def _rounding(form: Format, exact: NDArray[Any], global_scale: Any) -> NDArray[Any]:
    """How far a result may move as it is quantised in blocks along its rows. An MX scale may clip by as much."""
    starts = np.arange(0, exact.shape[-1], form.block[1])
    amax = np.maximum.reduceat(np.abs(exact), starts, -1).repeat(form.block[1], -1)[..., : exact.shape[-1]]
    if form.element.is_integer:
        return np.asarray(amax / (2 ** (form.element.width - 1) - 1))
    fraction_bits, bias, largest = MINIFLOATS[form.element]
    subnormal = 2.0 ** (1 - bias - fraction_bits) * 2 * amax / largest
    step: NDArray[Any] = np.maximum(np.abs(exact) * 2.0**-fraction_bits, subnormal)
    if form.scale is e4m3:  # which is itself rounded, and bounded
        step += largest * 2.0**-9 * global_scale + amax / 16 + np.maximum(amax - 448 * largest * global_scale, 0)
    return step


@cache
def _levels(form: Format) -> NDArray[Any]:
    """The values that elements are drawn from. Beside zeros they keep to 5 bits, so that each sum fits a bf16."""
    codes = np.arange(1 << form.element.width, dtype=np.uint8)
    every = codes.view(form.element.numpy).astype(np.float64)
    limit = 4 if form.element in FP8 else 32 if form.zeros else np.inf
    kept: NDArray[Any] = every[np.abs(every) < limit]
    return kept


def _mask(element: DType) -> int:
    return (1 << element.width) - 1
