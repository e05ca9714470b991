"""A contraction in which M, N, K and the batch each run through two axes. TMA reads both operands where they lie."""

import torch
from _common import check, random, size

import warpsmith as ws

extents = dict(zip("mMnNkKlL", size((96, 10, 128, 6, 64, 12, 2, 3), (8, 3, 16, 2, 16, 2, 2, 2)), strict=True))
spec = "lMKLmk,NLKlnk->LMlNmn"
a, b, c = (random(*map(extents.get, term)) for term in spec.replace("->", ",").split(","))

d = ws.einsum(spec, a, b, alpha=0.5, beta=2, c=c, out_dtype=torch.float32)

check(spec, d, 0.5 * torch.einsum(spec, a.double(), b.double()) + 2 * c, tolerance=1e-5)
