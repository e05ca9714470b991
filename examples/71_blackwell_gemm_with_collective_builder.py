"""A batch with an epilogue, on one SM and on a pair. Blackwell's pairs share each MMA, and Hopper's only their loads.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

from math import prod

import torch
from _common import check, random, size

import warpsmith as ws

count, m, n, k = size((4, 2048, 2048, 2048), (2, 136, 72, 64))
a, b, c, out = random(count, m, k), random(count, n, k).mT, random(count, n, m).mT, random(count, n, m).mT


def has_sms(design, count):
    return prod(design.cluster_shape) == count and getattr(design, "use_2cta_mma", count == 2) == (count == 2)


epilogue = ws.EpilogueArguments("def f(accum, C):\n    D = relu(2 * accum + C)\n    return D", C=c, D=out)
with ws.simulator(cc=100):
    args = ws.GemmArguments(a, b, out, torch.float32, epilogue=epilogue)

    for sms in (1, 2):
        operator = next(x for x in ws.get_operators(args) if has_sms(x.metadata.design, sms))
        out.zero_()
        operator.run(args)
        check(f"{sms} SM(s)", out, (2 * a.double() @ b.double() + c).relu())
