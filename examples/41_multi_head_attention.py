"""Attention over sequences of different lengths, in f16, with and without a causal mask.

They are packed end to end, and one kernel finds its tiles from their offsets, on the device.
"""

from itertools import accumulate, pairwise

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

heads, lengths = size((12, [1024, 77, 640, 1, 333]), (1, [20, 1, 9]))
ends = [0, *accumulate(lengths)]
offsets = torch.tensor(ends, dtype=torch.int32, device=DEVICE)
q, k, v = random(sum(lengths), 3, heads, 64).unbind(1)  # views of one projection, which are read where they are

for causal in (False, True):
    y = ws.attention(q, k, v, q_offsets=offsets, kv_offsets=offsets, causal=causal)

    each = ([x[start:end].transpose(0, 1).double() for x in (q, k, v)] for start, end in pairwise(ends))
    expected = [torch.nn.functional.scaled_dot_product_attention(*one, is_causal=causal) for one in each]
    check("causal" if causal else "unmasked", y, torch.cat(expected, 1).transpose(0, 1))
