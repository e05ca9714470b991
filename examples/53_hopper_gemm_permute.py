"""D = A @ B + C, where each of the four is stored as a permuted array, and none is copied."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((2048, 2048, 1024), (32, 64, 64))
a, b, c = random(m, k), random(k, n), random(m, n)


def permuted(matrix, rows, columns):
    """Its rows are cut into runs of `rows` and its columns into `columns` runs, and the two middle axes swap."""
    array = matrix.view(-1, rows, columns, matrix.shape[1] // columns).permute(0, 2, 1, 3).contiguous()
    return ws.Permuted(array, rows=(0, 2), columns=(1, 3))


d = permuted(torch.empty_like(c), 8, 2)
ws.matmul(permuted(a, 8, 4), permuted(b, 16, 2), c=permuted(c, 4, 4), out=d)

check("all four permuted", d.array, permuted(a.double() @ b.double() + c, 8, 2).array)
