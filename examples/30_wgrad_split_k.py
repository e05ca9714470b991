"""A filter's gradient is small and sums over every pixel, so that sum is split. `ws.conv_wgrad` does so by itself.

Here the way is chosen by name: each range of pixels gives f32 partial sums, which a second kernel adds up.
"""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((32, 56, 64, 64), (4, 12, 8, 16))
x, dy = channels_last(random(n, c, side, side)), channels_last(random(n, k, side, side))
dw = channels_last(random(k, c, 3, 3))

args = ws.ConvArguments(dy, x, dw, torch.float32, direction="wgrad", padding=1)
operator = next(each for each in ws.get_operators(args) if each.metadata.operator_name.endswith(".parallelsplitk"))
operator.run(args)

check(operator.metadata.operator_name, dw, torch.nn.grad.conv2d_weight(x.double(), dw.shape, dy.double(), padding=1))
