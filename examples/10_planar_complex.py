"""A batch of complex products in f16, with the real and imaginary planes apart and one operand conjugated."""

import torch
from _common import check, random, size

import warpsmith as ws

batch, m, n, k = size((8, 1024, 1024, 1024), (2, 24, 16, 32))
a, b, c = (tuple(random(2, batch, *shape)) for shape in ((m, k), (k, n), (m, n)))
alpha, beta = 0.5 + 1j, -2j

real, imag = ws.complex_matmul(a, b, conjugate_a=True, alpha=alpha, beta=beta, c=c)

x, y, z = (torch.complex(*(plane.double() for plane in pair)) for pair in (a, b, c))
expected = alpha * (x.conj() @ y) + beta * z
check("the real plane", real, expected.real)
check("the imaginary plane", imag, expected.imag)
