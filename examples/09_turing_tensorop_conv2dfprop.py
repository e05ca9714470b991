"""int4 into int4: a convolution of two channels to a byte, scaled in f32, rounded and clamped to -8..7."""

import torch
from _common import channels_last, check, random_bytes, size
from torch.nn.functional import conv2d

import warpsmith as ws

n, side, c, k = size((32, 56, 256, 256), (1, 5, 32, 32))
x, w = channels_last(random_bytes(n, c // 2, side, side)), channels_last(random_bytes(k, c // 2, 3, 3))
alpha = size(2.0**-9, 2.0**-6)


def unpacked(pairs):
    """The even channel is in a byte's low half."""
    return torch.stack([pairs << 4 >> 4, pairs >> 4], 2).flatten(1, 2).double()


expected = (alpha * conv2d(unpacked(x), unpacked(w), padding=1).round()).round().clamp(-8, 7)

# With Turing's instructions, into a byte for each value.
y = channels_last(x.new_empty(n, k, side, side))
clamp = ws.EpilogueArguments("clip(alpha * accum, -8, 7)", alpha=alpha, D=y)
args = ws.ConvArguments(x, w, y, torch.int32, clamp, padding=1, performance=ws.GemmControls(precision="int4"))
operator = ws.get_operators(args, target_sm="75")[0]
operator.run(args)
check(operator.metadata.operator_name, y, expected, tolerance=0)

# Packed for the next layer. The odd filters give each byte's high half, and the even ones' epilogue adds the low.
options = {"padding": 1, "precision": "int4", "alpha": alpha}
pairs = ws.conv2d(x, w[1::2], **options, epilogue=lambda high: high.clip(-8, 7), out_dtype=torch.int8)


def joined(low):
    low = low.clip(-8, 7)
    return ws.epilogue.multiply_add(pairs, 16, ws.epilogue.where(low < -0.5, (low + 16).clip(8, 15), low))


ws.conv2d(x, w[::2], **options, epilogue=joined, out=pairs)
check("two to a byte", unpacked(pairs), expected, tolerance=0)
