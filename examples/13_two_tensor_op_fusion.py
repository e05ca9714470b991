"""relu(relu(A @ B0) @ B1 + C), with scales, in one kernel: in f16, groups and int8, and as convolutions."""

import torch
from _common import DEVICE, channels_last, check, random, random_bytes, size
from torch.nn.functional import conv2d

import warpsmith as ws

m, k, n, p = size((81920, 576, 64, 256), (40, 64, 32, 48))
relus = {"activation0": "relu", "activation1": "relu"}

a, b0, b1, c = random(m, k), random(n, k).T, random(p, n).T, random(m, p)
hidden = (k**-0.5 * a.double() @ b0.double()).relu()
result = ws.chained_matmul(a, b0, b1, alpha0=k**-0.5, alpha1=0.25, c=c, beta=2.0, **relus)
check("f16", result, (0.25 * hidden @ b1.double() + 2 * c).relu())

ends, b0, b1 = [m // 5, m // 5, m], random(3, n, k).mT, random(3, p, n).mT
result = ws.chained_matmul(a, b0, b1, alpha0=k**-0.5, offsets=torch.tensor(ends, device=DEVICE), **relus)
groups = zip(a.double().tensor_split(ends[:-1]), b0.double(), b1.double(), strict=True)
check("groups", result, torch.cat([((k**-0.5 * rows @ w0).relu() @ w1).relu() for rows, w0, w1 in groups]))

a, b0, b1 = random_bytes(m, k), random_bytes(n, k).T, random_bytes(p, n).T
hidden = (a.double() @ b0.double() / 2**11).round().clamp(0, 127)
result = ws.chained_matmul(a, b0, b1, alpha0=2**-11, alpha1=2**-9, out_dtype=torch.int8, **relus)
check("int8", result, (hidden @ b1.double() / 2**9).round().clamp(0, 127), 0)

batch, side = size((32, 56), (1, 6))
x, w0, w1 = (channels_last(random(*shape)) for shape in ((batch, n, side, side), (n, n, 3, 3), (p, n, 1, 1)))
hidden = conv2d(x.double(), w0.double() / 16, padding=1).relu()
result = ws.chained_conv2d(x, w0, w1, padding=1, alpha0=1 / 16, **relus)
check("convolutions", result, conv2d(hidden, w1.double()).relu())
