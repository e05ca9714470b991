"""A symmetric matrix that is stored as its lower triangle, times a full one, in 3xTF32."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n = size((4096, 4096), (40, 16))
a, b, c = (random(m, columns, dtype=torch.float32) for columns in (m, n, n))
expected = (a.tril() + a.tril(-1).T).double() @ b.double() + 0.5 * c
a.masked_fill_(torch.ones_like(a, dtype=torch.bool).triu(1), torch.nan)  # it is never read

check("symm", ws.symm(a, b, c=c, beta=0.5, precision="3xtf32"), expected, tolerance=1e-6)
