"""A depthwise convolution in f16: each channel has a 3 x 3 filter of its own, so there is no sum over channels."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c = size((32, 112, 96), (2, 7, 16))
x, w = channels_last(random(n, c, side, side)), random(c, 1, 3, 3)

y = ws.conv2d(x, w, padding=1, groups=c)

check("depthwise", y, torch.conv2d(x.double(), w.double(), padding=1, groups=c))
