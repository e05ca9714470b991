"""A convolution of quaternions, as an implicit GEMM. A real one would need a filter four times as large."""

import torch
from _common import check, random, size

import warpsmith as ws

n, side, c, k = size((8, 32, 32, 64), (1, 5, 3, 4))
image = random(n, side, side, c, 4, dtype=torch.float32).movedim(3, 1)
weight = random(k, 3, 3, c, 4, dtype=torch.float32).movedim(3, 1)

actual = ws.quaternion_conv2d(image, weight, padding=1)

w, x, y, z = weight.double().unbind(-1)
rows = (w, -x, -y, -z), (x, w, z, -y), (y, -z, w, x), (z, y, -x, w)
channels = torch.cat(image.double().unbind(-1), 1)
parts = [torch.nn.functional.conv2d(channels, torch.cat(row, 1), padding=1) for row in rows]
check("quaternion_conv2d", actual, torch.stack(parts, -1), 2e-6)
