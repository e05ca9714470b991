"""A transposed convolution that doubles an image's size.

No zeros are put between the pixels. Outputs that lie alike between the strides run together, with only their own taps.
"""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((32, 28, 256, 128), (2, 4, 24, 16))
x, w, bias = channels_last(random(n, c, side, side)), channels_last(random(c, k, 3, 3)), random(k)
geometry = {"stride": 2, "padding": 1, "output_padding": 1}

y = ws.conv_transpose2d(x, w, bias, **geometry)

assert y.shape == (n, k, 2 * side, 2 * side)
check("transposed", y, torch.conv_transpose2d(x.double(), w.double(), bias.double(), **geometry))
