"""Describe a GEMM or a convolution, choose a kernel, read its CUDA C++, compile it and launch it: the operator API."""

import torch
from _common import check, random, size

import warpsmith as ops

m, n, k = size((4096, 4096, 4096), (136, 200, 72))
x, weight, y = random(m, k), random(n, k), random(m, n)
args = ops.GemmArguments(x, weight.T, y, accumulator_type=torch.float32)

operators = ops.get_operators(args, metadata_filter=lambda found: found.design.tile_shape[0] == 128, target_sm="90a")
best = operators[0]
artifact = best.compile(args)
best.run(args, artifact)

(program,) = artifact.programs
print(f"{best.metadata.operator_name}, best of {len(operators)}: {len(program.source.splitlines())} lines of CUDA C++")
check("GEMM", y, x.double() @ weight.double().T)

# Groups have arguments of their own. The first takes 50 rows, and the second the rest.
weights, offsets = random(2, n, k), torch.tensor([50, m], dtype=torch.int32, device=x.device)
grouped = ops.IndexPtrGroupedGemmArguments(x, weights.mT, y, torch.float32, offsets, offsets_along="m")
ops.get_operators(grouped)[0].run(grouped)
first, second = x.double() @ weights.double().mT
check("grouped GEMM", y, torch.cat([first[:50], second[50:]]))

# So have convolutions. This one adds a bias to each channel, and applies a ReLU.
batch, channels, features, side = size((32, 128, 256, 56), (2, 16, 24, 8))
image, filters, maps = (
    random(*shape).permute(0, 3, 1, 2)  # channels-last
    for shape in ((batch, side, side, channels), (features, 3, 3, channels), (batch, side // 2, side // 2, features))
)
bias = random(features, 1, 1)
epilogue = ops.EpilogueArguments("relu(accum + bias)", bias=bias, D=maps)
conv = ops.ConvArguments(image, filters, maps, torch.float32, epilogue, stride=2, padding=1)
best = ops.get_operators(conv, target_sm="90a")[0]
artifact = best.compile(conv)
best.run(conv, artifact)
print(f"{best.metadata.operator_name}: {len(artifact.programs[-1].source.splitlines())} lines of CUDA C++")
check("conv2d", maps, (torch.conv2d(image.double(), filters.double(), stride=2, padding=1) + bias).relu())

# When nothing matches, ask why.
doubles = ops.GemmArguments(x.double(), weight.T, y, torch.float32)
assert not ops.get_operators(doubles)
print(ops.explain(doubles)["WgmmaGemm"].error)
