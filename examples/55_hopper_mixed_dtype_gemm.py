"""A @ (q * scale + zero): narrow weights are widened in registers, as they are stored, with no reordering."""

import torch
from _common import check, random, random_bytes, size

import warpsmith as ws

m, n, k = size((16, 8192, 8192), (16, 64, 256))
x, weight = random(m, k), random(n, k)

# Two signed int4 to a byte, with a scale and a zero for each 128 of them.
scale, zeros = random(n, k // 128), random(n, k // 128)
pairs, plain = random_bytes(n, k // 2), ws.ScaleSwizzleMode.SwizzleNone
w = ws.ScaledOperand(pairs, scale, (1, 128), plain, zeros=zeros, element="int4")
q = torch.stack([pairs << 4 >> 4, pairs >> 4], -1).double().view(n, -1, 128)
check("f16 x int4 with zeros", ws.matmul(x, w.T), x.double() @ (q * scale[..., None] + zeros[..., None]).view(n, k).T)

for name in ("int8_row", "fp8_row", "mxfp4"):
    w = ws.quantize(weight, name)
    check(f"f16 x {name}", ws.matmul(x, w.T), x.double() @ ws.dequantize(w).double().T)

a, w = ws.quantize(x, "fp8_row"), ws.quantize(weight, "int4_g128")
check("fp8 x int4", ws.matmul(a, w.T), ws.dequantize(a).double() @ ws.dequantize(w).double().T, tolerance=6e-3)
