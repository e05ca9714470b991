"""The filter's gradient for the convolution of example 25. It recomputes the activation, which was never stored."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((32, 28, 128, 256), (2, 5, 16, 24))
x, dy = channels_last(random(n, c, side, side)), channels_last(random(n, k, side, side))
scale, bias = random(c), random(c)

prologue = {"input_scale": scale, "input_bias": bias, "input_activation": "relu"}
dw = ws.conv_wgrad(x, (k, c, 3, 3), dy, padding=1, **prologue, out_dtype=torch.float32)

seen = (x.double() * scale[:, None, None] + bias[:, None, None]).relu()
check("wgrad", dw, torch.nn.grad.conv2d_weight(seen, dw.shape, dy.double(), padding=1), tolerance=5e-4)
