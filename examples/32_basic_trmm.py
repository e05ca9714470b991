"""A triangular matrix times a full one, in f64. Each tile's K stops at the diagonal."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n = size((1024, 512), (40, 16))
a, b = random(m, m, dtype=torch.float64), random(m, n, dtype=torch.float64)
check("lower", ws.trmm(a, b, alpha=2), 2 * a.tril() @ b, tolerance=1e-14)

# An LU factorisation keeps both factors in one matrix. L's diagonal is ones, and is not stored.
lower = a.tril(-1) + torch.eye(m, device=a.device)
both = ws.trmm(a, ws.trmm(a, b, lower=False), unit_diagonal=True)
check("L @ U @ b", both, lower @ a.triu() @ b, tolerance=1e-14)
