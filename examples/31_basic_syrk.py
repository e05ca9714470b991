"""A rank-K update of one triangle, in f64. The tiles beyond the diagonal are never computed."""

import torch
from _common import check, random, size

import warpsmith as ws

n, k = size((1024, 512), (40, 16))
a, c = random(n, k, dtype=torch.float64), random(n, n, dtype=torch.float64)
expected = (0.5 * a @ a.T + c).tril() + c.triu(1)

ws.syrk(a, alpha=0.5, c=c, out=c)

check("the lower triangle updated, and the upper one as it was", c, expected, tolerance=1e-14)
