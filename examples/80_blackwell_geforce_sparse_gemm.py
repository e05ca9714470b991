"""Block-scaled sparse products. Hopper widens the kept elements in its mainloop, and multiplies them by wgmma.sp."""

from _common import check, random, size
from _sparse import product, pruned, quantized

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (16, 16, 128))

a, w = quantized(pruned(random(m, k)), "mxfp8"), quantized(random(n, k), "mxfp8")
check("a: MXFP8 to bf16", ws.matmul(ws.sparse.compress(a), w.T), product(a, w))

a, w = quantized(pruned(random(m, k), width=2), "nvfp4"), quantized(random(n, k), "nvfp4")
out = ws.matmul(ws.sparse.compress(a, paired=True), w.T, out_dtype="nvfp4")
check("b: NVFP4 in pairs to NVFP4", ws.dequantize(out), product(a, w), tolerance=0.13)
