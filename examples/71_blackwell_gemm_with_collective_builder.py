"""A batch with an epilogue, on one SM to a tile and on pairs. Hopper's pairs share their loads by multicast."""

import torch
from _common import check, random, size

import warpsmith as ws

count, m, n, k = size((4, 2048, 2048, 2048), (2, 136, 72, 64))
a, b, c, out = random(count, m, k), random(count, n, k).mT, random(count, n, m).mT, random(count, n, m).mT
epilogue = ws.EpilogueArguments("def f(accum, C):\n    D = relu(2 * accum + C)\n    return D", C=c, D=out)
args = ws.GemmArguments(a, b, out, torch.float32, epilogue=epilogue)

for cluster in ((1, 1, 1), (2, 1, 1)):
    operator = next(x for x in ws.get_operators(args) if x.metadata.design.cluster_shape == cluster)
    out.zero_()
    operator.run(args)
    check(f"{cluster[0]} SM(s)", out, (2 * a.double() @ b.double() + c).relu())
