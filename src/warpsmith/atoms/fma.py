"""The fused multiply-add. The compiler may or may not make one of `a * b + c`, and the simulator never does."""

from typing import Any

import numpy as np

from ..dtypes import f32
from .alu import elementwise


def _fused(a: Any, b: Any, c: Any) -> Any:
    """The product is exact in f64. The sum is rounded to odd there, so that rounding it again to f32 does no harm."""
    product, addend = np.multiply(a, b, dtype=np.float64), np.asarray(c, np.float64)
    total = product + addend
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    moves = (np.abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total)


fma = elementwise("fma", _fused, f32, "fmaf({0}, {1}, {2})")
