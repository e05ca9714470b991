"""Attention with a bias, dropout, a causal mask from either corner, its log-sum-exp and its gradients.

Queries and keys differ in length, and keys and values in size. No score reaches global memory, in either pass.
"""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

batch, heads, queries, keys = size((4, 8, 100, 128), (1, 1, 10, 16))
shapes = (queries, 64), (keys, 64), (keys, keys)
q, k, v = (random(batch, heads, *shape).requires_grad_() for shape in shapes)
bias, dy = random(heads, queries, keys), random(batch, heads, queries, keys)
dropout = {"dropout": 0.25, "seed": torch.tensor([7], device=DEVICE)}  # with no seed, torch's generator draws one

for causal, diagonal in (("top_left", 0), (True, keys - queries)):
    y, lse = ws.attention(q, k, v, bias=bias, causal=causal, return_lse=True, **dropout)
    gradients = torch.autograd.grad(y, (q, k, v), dy)

    # Equal scores on an identity matrix show which weights this seed keeps.
    identity = torch.eye(keys, dtype=v.dtype, device=DEVICE).repeat(batch, heads, 1, 1)
    kept = ws.attention(torch.zeros_like(q), k.detach(), identity, bias=torch.zeros_like(bias), **dropout) != 0

    exact = [x.detach().double().requires_grad_() for x in (q, k, v)]
    is_seen = torch.ones_like(bias, dtype=torch.bool).tril(diagonal)
    scores = (exact[0] @ exact[1].mT / 8 + bias).where(is_seen, -torch.inf)
    expected = (scores.softmax(-1) * kept / 0.75) @ exact[2]
    check(f"causal={causal!r}", y, expected)
    check("  log-sum-exp", lse, scores.logsumexp(-1))
    for name, *pair in zip("qkv", gradients, torch.autograd.grad(expected, exact, dy.double()), strict=True):
        check(f"  d{name}", *pair)
