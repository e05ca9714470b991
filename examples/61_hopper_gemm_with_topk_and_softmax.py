"""A router: each token's best experts, and a softmax over their scores."""

import torch
from _common import check, random, size

import warpsmith as ws

tokens, experts, width, k = size((8192, 128, 2048, 4), (50, 24, 128, 4))
# Eighths sum exactly and often tie, which shows that the leftmost wins.
x, router = random(tokens, width).round(), random(experts, width).T.round() / 8
best, chosen = (each[:, :k] for each in (x.double() @ router.double()).sort(descending=True, stable=True))

weights, indices = ws.matmul_topk_softmax(x, router, k)
check("weights", weights, best.softmax(-1))
check("indices", indices, chosen.double(), 0)

# `ws.moe` takes both as they are. CUTLASS's example has the weights in place among zeros:
dense = weights.new_zeros(tokens, experts).scatter_(1, indices.long(), weights)
check("dense weights", dense, torch.zeros_like(dense, dtype=torch.float64).scatter_(1, chosen, best.softmax(-1)))
