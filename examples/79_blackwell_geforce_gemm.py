"""Block-scaled products by a GeForce Blackwell's own mma.sync, which has not been run on hardware.

The simulator stands for that card. A real one takes these kernels once `warpsmith doctor --verify` has checked them.
Until then, and on any other GPU, the operands are widened to bf16.
"""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((2048, 2048, 2048), (48, 64, 128))
x, weight = random(m, k), random(n, k)


def run(args):
    with ws.simulator(cc=120):
        operator = ws.get_operators(args)[0]
        print(operator.metadata.operator_name)
        operator.run(args)


def multiply(name, formats, out, tolerance=4e-3):
    a, w = (ws.quantize(values, each, swizzle=True) for values, each in zip((x, weight), formats, strict=True))
    run(ws.GemmArguments(a, w.T, out, torch.float32))
    result = ws.dequantize(out) if isinstance(out, ws.ScaledOperand) else out
    check(name, result, ws.dequantize(a).double() @ ws.dequantize(w).double().T, tolerance)


d = random(m, n, dtype=torch.bfloat16)
multiply("a: NVFP4 to bf16", ("nvfp4", "nvfp4"), d)
# The result keeps this global scale, and gets new elements and block scales.
narrow = ws.quantize(d, "nvfp4", swizzle=True, global_scale=torch.full((1,), 0.25, device=d.device))
multiply("b: NVFP4 to NVFP4", ("nvfp4", "nvfp4"), narrow, tolerance=0.11)
multiply("c: MXFP8 x MXFP4 to bf16", ("mxfp8", "mxfp4"), d)
multiply("c: MXFP8 x MXFP6 to bf16", ("mxfp8", "mxfp6"), d)

split, weights = m // 3, ws.quantize(random(2, n, k), "nvfp4", swizzle=True)
a, offsets = ws.quantize(x, "nvfp4", swizzle=True), torch.tensor([split, m], dtype=torch.int32, device=x.device)
run(ws.IndexPtrGroupedGemmArguments(a, weights.mT, narrow, torch.float32, offsets, "m"))
first, second = ws.dequantize(a).double() @ ws.dequantize(weights).double().mT
check("d: groups of NVFP4 to NVFP4", ws.dequantize(narrow), torch.cat([first[:split], second[split:]]), tolerance=0.11)
