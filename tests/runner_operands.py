"""What a GemmRunner takes, in Python or in C++, with products that are exact in f32."""

import numpy as np

from tests import quantized
from tests.support import f32, integers


def runner_operands(name, m, n, k):
    """Its four inputs by name, with the operands as bare bytes; and their product in float64."""
    random, arrays, values = np.random.default_rng([m, n, k]), {}, {}
    for side, rows in (("a", m), ("b", n)):
        if name == "e2m1":
            codes = random.integers(0, 16, (rows, k), np.uint8)
            scale = 2.0 ** random.integers(-1, 2, (rows, -(-k // 16)))
            values[side] = codes.view(quantized.e2m1).astype(np.float64) * scale.repeat(16, 1)[:, :k]
            arrays[side] = quantized.packed(codes, 4).astype(np.uint8)
            arrays[f"{side}_scale"] = quantized.swizzled(scale.astype(quantized.e4m3)).view(np.uint8)
            continue
        values[side] = integers(rows, k, dtype=np.float64, seed=side == "b")
        arrays[side], arrays[f"{side}_scale"] = values[side].astype(quantized.e4m3).view(np.uint8), None
        if name == "e4m3_blocks":
            down = 1 if side == "a" else 128
            scale = 2.0 ** random.integers(-1, 2, (-(-rows // down), -(-k // 128)))
            values[side] = values[side] * scale.repeat(down, 0).repeat(128, 1)[:rows, :k]
            arrays[f"{side}_scale"] = np.ascontiguousarray(scale.T if side == "a" else scale, f32)
    return arrays, values["a"] @ values["b"].T
