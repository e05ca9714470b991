"""A convolution of f16 into f32, as an implicit GEMM: the matrix of patches exists only as addresses."""

import torch
from _common import channels_last, check, random, size

import warpsmith as ws

n, side, c, k = size((32, 56, 128, 128), (2, 6, 16, 24))
x, w = channels_last(random(n, c, side, side)), channels_last(random(k, c, 3, 3))
expected = torch.conv2d(x.double(), w.double(), padding=1)

y = ws.conv2d(x, w, padding=1, out_dtype=torch.float32)
check("this card's kernel", y, expected, tolerance=1e-5)

# The same with Ampere's instructions: cp.async and mma.sync.
args = ws.ConvArguments(x, w, y.zero_(), torch.float32, padding=1)
operator = ws.get_operators(args, target_sm="80")[0]
operator.run(args)
check(operator.metadata.operator_name, y, expected, tolerance=1e-5)
