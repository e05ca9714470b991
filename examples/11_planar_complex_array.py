"""Many planar complex products in one kernel, each with its own M, N, K and planes."""

import torch
from _common import check, random, size

import warpsmith as ws

count, most = size((12, 128), (3, 6))
sizes = (8 * torch.randint(1, most, (count, 3))).tolist()
a = [(random(m, k), random(m, k)) for m, _, k in sizes]
b = [(random(k, n), random(k, n)) for _, n, k in sizes]

results = ws.complex_matmul(a, b, alpha=1 - 1j)

for shape, result, *operands in zip(sizes, results, a, b, strict=True):
    x, y = (torch.complex(real.double(), imag.double()) for real, imag in operands)
    check(" x ".join(map(str, shape)), torch.stack(result, -1), torch.view_as_real((1 - 1j) * (x @ y)))
