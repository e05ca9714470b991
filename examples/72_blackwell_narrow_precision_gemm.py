"""Block-scaled products with swizzled scales. tcgen05 applies those itself, and Hopper widens the operands.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (48, 64, 128))
x, weight, c = random(m, k), random(n, k), random(m, n, dtype=torch.bfloat16)


def operands(*formats):
    a, w = (ws.quantize(values, name, swizzle=True) for values, name in zip((x, weight), formats, strict=True))
    return a, w.T, ws.dequantize(a).double() @ ws.dequantize(w).double().T


with ws.simulator(cc=100):
    a, b, product = operands("nvfp4", "nvfp4")
    check("a: NVFP4 to bf16", ws.matmul(a, b, c=c, alpha=0.5, beta=2), 0.5 * product + 2 * c)

    mode, swizzle = ws.ScaleMode.Blockwise1x16, ws.ScaleSwizzleMode.Swizzle32x4x4
    pairs = torch.empty(m, n // 2, dtype=torch.float4_e2m1fn_x2, device=x.device)
    scales = torch.empty(
        ws.ScaledOperand.numel_scale((m, n), mode, swizzle), dtype=torch.float8_e8m0fnu, device=x.device
    )
    out = ws.matmul(a, b, out=ws.ScaledOperand(pairs, scales, mode, swizzle))
    check("b: NVFP4 to e2m1, with a new e8m0 scale for every 16", ws.dequantize(out), product, tolerance=0.13)

    a, b, product = operands("mxfp8", "mxfp4")
    check("c: MXFP8 x MXFP4 to bf16", ws.matmul(a, b), product)
