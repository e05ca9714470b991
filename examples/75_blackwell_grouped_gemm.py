"""Groups in fp8 and in NVFP4, and an fp4 result with fresh scales.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

sizes, n, k = size(([700, 0, 3, 2000], 2048, 1024), ([21, 0, 3], 32, 128))
x, weights, offsets = random(sum(sizes), k), random(len(sizes), n, k), torch.tensor(sizes, device=DEVICE).cumsum(0)


def multiply(name, out_dtype):
    a, w = ws.quantize(x, name), ws.quantize(weights, name)
    groups = zip(ws.dequantize(a).double().split(sizes), ws.dequantize(w).double(), strict=True)
    return ws.grouped_matmul(a, w.mT, offsets, out_dtype=out_dtype), torch.cat([rows @ own.T for rows, own in groups])


with ws.simulator(cc=100):
    check("e4m3 to f16", *multiply("fp8", torch.float16))
    check("NVFP4 to f16", *multiply("nvfp4", torch.float16))
    narrow, expected = multiply("nvfp4", "nvfp4")
    check("NVFP4 to NVFP4", ws.dequantize(narrow), expected, tolerance=0.11)
