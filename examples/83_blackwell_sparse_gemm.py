"""2:4 in f16, with a compressor that runs on the device and checks the pattern."""

import torch
from _common import check, random, size
from _sparse import pruned

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (32, 16, 128))
dense, b, c = random(m, k), random(n, k).T, random(n, m, dtype=torch.float32).T

try:
    ws.sparse.compress(dense)
except ValueError as error:
    print(error)

a = ws.sparse.compress(pruned(dense))
print(f"{a.values.nbytes + a.metadata.nbytes:,} bytes in place of {dense.nbytes:,}")
expected = 2 * ws.sparse.decompress(a).double() @ b.double() + c
check("f16 to f32, column-major", ws.matmul(a, b, c=c, alpha=2, out=c), expected, tolerance=1e-5)
