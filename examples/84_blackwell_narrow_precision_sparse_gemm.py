"""Sparse products of 4-bit and 8-bit floats, with a scale for every 32 columns of NVFP4 and every 64 of MX."""

from _common import check, random, size
from _sparse import product, pruned, quantized

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (16, 16, 128))

a, w = quantized(pruned(random(m, k), width=2), "nvfp4"), quantized(random(n, k), "nvfp4")
check("a: NVFP4 in pairs to bf16", ws.matmul(ws.sparse.compress(a, paired=True), w.T), product(a, w))

a, w = quantized(pruned(random(m, k)), "mxfp8"), quantized(random(n, k), "mxfp4")
check("b: MXFP8 x MXFP4 to bf16", ws.matmul(ws.sparse.compress(a), w.T), product(a, w))
