"""A preferred cluster shape and a fallback. Hopper cannot mix them in one grid, so one is chosen for each launch."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (136, 136, 64))
a, w, out = random(m, k), random(n, k), random(n, m, dtype=torch.float32).T
shapes = [(2, 2, 1), (2, 1, 1)]

for max_sms in (None, 2):  # two SMs have no room for the preferred shape
    args = ws.GemmArguments(a, w.T, out, torch.float32, performance=ws.GemmControls(max_sms=max_sms))
    operators = ws.get_operators(args, metadata_filter=lambda found: found.design.cluster_shape in shapes)
    operator = min(operators, key=lambda x: shapes.index(x.metadata.design.cluster_shape))
    out.zero_()
    operator.run(args)
    check(f"clusters of {operator.metadata.design.cluster_shape}", out, a.double() @ w.double().T, tolerance=1e-5)
