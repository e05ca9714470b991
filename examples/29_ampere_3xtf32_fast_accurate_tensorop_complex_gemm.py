"""complex64 on tensor cores. Each of the four real products is 3xTF32, which is about as accurate as f32."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((3456, 4096, 4096), (40, 24, 32))
a, b = (torch.view_as_complex(random(k, rows, 2, dtype=torch.float32)) for rows in (m, n))
expected = torch.view_as_real(a.mH.cdouble() @ b.cdouble())

for precision, tolerance in (("tf32", 4e-4), ("3xtf32", 1e-6), ("f32", 3e-6)):
    check(precision, torch.view_as_real(ws.matmul(a.mH, b, precision=precision)), expected, tolerance)
