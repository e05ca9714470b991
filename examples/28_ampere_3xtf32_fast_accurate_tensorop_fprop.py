"""A convolution in 3xTF32, which runs on tensor cores and is about as accurate as f32, beside tf32 and exact f32."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((16, 56, 128, 128), (1, 5, 8, 16))
x, w = (channels_last(random(*shape, dtype=torch.float32)) for shape in ((n, c, side, side), (k, c, 3, 3)))
expected = torch.conv2d(x.double(), w.double(), padding=1)

for precision, tolerance in (("tf32", 4e-4), ("3xtf32", 1e-6), ("f32", 2e-6)):
    check(precision, ws.conv2d(x, w, padding=1, precision=precision), expected, tolerance)
