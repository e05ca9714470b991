"""Grouped convolutions, f16 into f32. A wide group has tiles of its own, and narrow ones share a tile."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c = size((32, 28, 512), (1, 5, 128))
x = channels_last(random(n, c, side, side))

for groups in (2, 32):
    w = channels_last(random(c, c // groups, 3, 3))
    y = ws.conv2d(x, w, padding=1, groups=groups, out_dtype=torch.float32)
    check(f"{groups} groups", y, torch.conv2d(x.double(), w.double(), padding=1, groups=groups), tolerance=1e-5)
