"""A 3-D convolution in tf32 on voxels that lie anywhere: tables say which row holds each input and each output."""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

n, c, k = size((4096, 64, 128), (2, 8, 16))
voxels, results = random(n * 100, c, dtype=torch.float32), torch.zeros(n * 20, k, device=DEVICE)
w = random(k, 3, 3, 3, c, dtype=torch.float32).movedim(-1, 1)
sources = torch.randint(-1, len(voxels), (n, 6, 4, 4), device=DEVICE)  # -1 is an empty voxel
targets = torch.randperm(len(results), device=DEVICE)[: n * 16].view(n, 4, 2, 2)

ws.conv3d(ws.Indexed(voxels, sources, 0), w, out=ws.Indexed(results, targets, 0), precision="tf32")

blocks = (voxels[sources].double() * (sources >= 0)[..., None]).movedim(-1, 1)
expected = torch.zeros_like(results, dtype=torch.float64)
expected[targets] = torch.conv3d(blocks, w.double()).movedim(1, -1)
check("gather and scatter", results, expected, tolerance=1e-3)
