"""relu(alpha * convolution + bias), with a bias for each channel, in one kernel: f16 in and f32 out."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((32, 56, 128, 128), (2, 6, 16, 24))
x, w, bias = channels_last(random(n, c, side, side)), channels_last(random(k, c, 3, 3)), random(k, dtype=torch.float32)

y = ws.conv2d(x, w, bias, padding=1, alpha=0.5, activation="relu", out_dtype=torch.float32)

check("bias + relu", y, torch.conv2d(x.double(), 0.5 * w.double(), bias.double(), padding=1).relu(), tolerance=1e-5)
