"""A Blocked-ELL matrix by a dense one. Each tile's K loop visits only the blocks that its rows have."""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

m, n, k, side = size((4096, 4096, 4096, 128), (96, 40, 256, 32))
rows, entries = m // side, k // side // 4
columns = torch.rand(rows, k // side, device=DEVICE).argsort()[:, :entries]  # each row keeps a quarter of its blocks
blocks, b = random(rows, entries, side, side), random(n, k).T

a = ws.sparse.blocked_ell(blocks.transpose(1, 2).reshape(m, entries * side), columns, k)

dense = blocks.new_zeros(rows, k // side, side, side)
dense[torch.arange(rows, device=DEVICE)[:, None], columns] = blocks
check("Blocked-ELL", ws.matmul(a, b), dense.transpose(1, 2).reshape(m, k).double() @ b.double())
