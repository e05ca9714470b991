"""A product that is stored reshaped and permuted, in one kernel: the permutation is folded into the addresses."""

import torch
from _common import check, random, size

import warpsmith as ws

(batch, length, heads, width), k = size(((4, 1000, 12, 64), 512), ((2, 12, 2, 16), 32))
x, weight = random(batch * length, k), random(k, 3 * heads * width)
product = x.double() @ weight.double()

out = x.new_empty(batch, 3 * heads, length, width)
ws.matmul(x, weight, out=ws.Permuted(out, rows=(0, 2), columns=(1, 3)))
check("4-D (0, 2, 1, 3)", out, product.view(batch, length, -1, width).permute(0, 2, 1, 3))

out = x.new_empty(heads, batch, 3, length, width)
ws.matmul(x, weight, out=ws.Permuted(out, rows=(1, 3), columns=(0, 2, 4)))
check("5-D (2, 0, 3, 1, 4)", out, product.view(batch, length, heads, 3, width).permute(2, 0, 3, 1, 4))

# The axes that are neither rows nor columns are the batch's.
p, v = random(batch, heads, length, k), random(batch, heads, k, width)
out = x.new_empty(batch, length, heads, width)
ws.matmul(p, v, out=ws.Permuted(out, rows=1, columns=3))
check("batched (0, 2, 1, 3)", out, torch.matmul(p.double(), v.double()).permute(0, 2, 1, 3))
