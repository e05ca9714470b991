"""A preferred cluster shape and a fallback. Blackwell mixes them in one grid, and Hopper takes one for each launch.

The simulator stands for an sm_100, whose kernels have not run on hardware. A card takes them once it is verified.
"""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (264, 520, 64))
a, w, out = random(m, k), random(n, k), random(n, m, dtype=torch.float32).T

with ws.simulator(cc=100):
    args = ws.GemmArguments(a, w.T, out, torch.float32)
    operator = ws.get_operators(args, metadata_filter=lambda found: found.design.cluster_shape == (2, 2, 1))[0]
    operator.run(args)
    fallback = getattr(operator.metadata.design, "fallback_cluster_shape", None)
    check(f"clusters of (2, 2, 1), falling back to {fallback}", out, a.double() @ w.double().T, tolerance=1e-5)
