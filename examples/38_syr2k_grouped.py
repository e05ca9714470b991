"""Many rank-2K updates in one kernel, each with its own N and K. It visits only the tiles of their triangles."""

import torch
from _common import check, random, size

import warpsmith as ws

count, most = size((15, 1024), (2, 24))
sizes = (2 * torch.randint(1, most // 2, (count, 2))).tolist()
a, b = ([random(n, k, dtype=torch.float64) for n, k in sizes] for _ in range(2))
c = [random(n, n, dtype=torch.float64) for n, _ in sizes]
expected = [(x @ y.T + y @ x.T + old).tril() + old.triu(1) for x, y, old in zip(a, b, c, strict=True)]

ws.syr2k(a, b, c=c, out=c)

for (n, k), actual, wanted in zip(sizes, c, expected, strict=True):
    check(f"{n} x {k}", actual, wanted, tolerance=1e-14)
