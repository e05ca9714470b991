"""f16 into f32, and fp8 with scales, a bias, a relu and an amax.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (72, 48, 128))
a, w, c = random(m, k), random(n, k), random(n, m, dtype=torch.float32).T

with ws.simulator(cc=100):
    out = ws.matmul(a, w.T, alpha=0.5, beta=2, c=c, out=torch.empty_like(c))
    check("f16", out, 0.5 * a.double() @ w.double().T + 2 * c, tolerance=1e-5)

    a, w, bias = ws.quantize(a, "fp8"), ws.quantize(w, "fp8"), random(m, 1)
    linear = {"alpha": k**-0.5, "bias": bias, "activation": "relu"}
    out, amax = ws.matmul(a, w.T, **linear, out_dtype="e4m3", epilogue=lambda y: (32 * y, ws.epilogue.amax(y)))

    expected = (ws.dequantize(a).double() @ ws.dequantize(w).double().T * k**-0.5 + bias).relu()
    check("e4m3", out, 32 * expected, tolerance=0.04)
    check("amax", amax, expected.max())
