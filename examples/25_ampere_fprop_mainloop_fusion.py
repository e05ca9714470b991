"""A convolution of relu(x * scale + bias), as after a batch norm, in 2-D and 3-D. The padding stays zero.

The input is transformed between its load and the MMA, so the activation never reaches global memory.
"""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, c, k = size((16, 128, 128), (1, 16, 16))
scale, bias = random(c), random(c)

for conv, reference, image in (
    (ws.conv2d, torch.conv2d, size((56, 56), (5, 6))),
    (ws.conv3d, torch.conv3d, size((8, 14, 14), (2, 3, 4))),
):
    x, w = channels_last(random(n, c, *image)), channels_last(random(k, c, *[3] * len(image)))

    y = conv(x, w, padding=1, input_scale=scale, input_bias=bias, input_activation="relu", out_dtype=torch.float32)

    seen = (x.double().movedim(1, -1) * scale + bias).relu().movedim(-1, 1)
    check(conv.__name__, y, reference(seen, w.double(), padding=1), tolerance=5e-4)
