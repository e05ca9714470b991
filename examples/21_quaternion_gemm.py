"""A product of matrices of quaternions. Each is four f32, and they do not commute."""

import torch
from _common import check, random, size

import warpsmith as ws


def hamilton(x, y, multiply):
    (a, b), (c, d) = (q.double().contiguous().view(torch.complex128).unbind(-1) for q in (x, y))
    pair = multiply(a, c) - multiply(b, d.conj()), multiply(a, d) + multiply(b, c.conj())
    return torch.stack(pair, -1).view(torch.float64)


m, n, k = size((1024, 1024, 1024), (20, 12, 16))
a, w, c, alpha, beta = (random(*shape, 4, dtype=torch.float32) for shape in ((m, k), (n, k), (m, n), (), ()))
b = w.transpose(0, 1)

actual = ws.quaternion_matmul(a, b, alpha=alpha, beta=beta, c=c)

expected = hamilton(alpha, hamilton(a, b, torch.mm), torch.mul) + hamilton(beta, c, torch.mul)
check("quaternion_matmul", actual, expected, 2e-6)
