"""A that keeps two of every four elements, on the sparse tensor cores: wgmma.sp on Hopper, and mma.sp elsewhere."""

import torch
from _common import check, random, random_bytes, size
from _sparse import product, pruned

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (32, 16, 128))
a, b = pruned(random_bytes(m, k)), random_bytes(n, k).T
sparse, exact = ws.sparse.compress(a), a.double() @ b.double()
check("int8 to int32", ws.matmul(sparse, b), exact, tolerance=0)

bias = 1000 * random(n, dtype=torch.float32)
check("int8 with an epilogue", ws.matmul(sparse, b, bias=bias, out_dtype="f32"), exact + bias)

a, w = ws.quantize(pruned(random(m, k), width=2), "int4_g128"), ws.quantize(random(n, k), "int4_g128")
result = ws.matmul(ws.sparse.compress(a, paired=True), w.T, out_dtype="f32")
check("int4 in pairs, widened", result, product(a, w), tolerance=8e-3)
