"""A 3-D convolution and both of its gradients, in f16, with padding, strides and dilation.

On Hopper they load by TMA in im2col mode, as on Blackwell, and multiply by wgmma.
"""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, c, k, image = size((4, 64, 128, (16, 32, 32)), (1, 16, 16, (3, 4, 5)))
x, w = channels_last(random(n, c, *image)), channels_last(random(k, c, 2, 3, 3))
geometry = {"stride": (1, 2, 1), "padding": (0, 1, 2), "dilation": (1, 1, 2)}

y = ws.conv3d(x, w, **geometry)
dy = channels_last(random(*y.shape))
dx = ws.conv_dgrad(x.shape, w, dy, **geometry)
dw = ws.conv_wgrad(x, w.shape, dy, **geometry)

x, w = x.double().requires_grad_(), w.double().requires_grad_()
expected = torch.conv3d(x, w, **geometry)
expected.backward(dy.double())
check("fprop", y, expected)
check("dgrad", dx, x.grad)
check("wgrad", dw, w.grad)
