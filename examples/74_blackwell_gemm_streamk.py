"""Data-parallel, split-K and stream-K, and the model's own choice. All add in a fixed order, and none by atomics.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((768, 1280, 16384), (64, 64, 512))
a, w, out = random(m, k), random(n, k), random(n, m, dtype=torch.float32).T
with ws.simulator(cc=100):
    args = ws.GemmArguments(a, w.T, out, torch.float32)
    operators = ws.get_operators(args)

    for schedule in (None, "persistent", "splitk", "streamk"):
        operator = next(x for x in operators if schedule in (None, x.metadata.design.scheduler.NAME))
        out.zero_()
        operator.run(args)
        check(schedule or "the model's choice", out, a.double() @ w.double().T, tolerance=1e-4)
