"""NVFP4 by NVFP4 from bare bytes, as TensorRT-LLM's TrtllmGenGemmRunner takes them."""

import torch
from _common import DEVICE, check, random, size

import warpsmith as ws

m, n, k = size((1024, 1024, 1024), (8, 32, 64))
a, b = (ws.quantize(random(rows, k), "nvfp4", swizzle=True) for rows in (m, n))
(a_bytes, a_scale, a_global), (b_bytes, b_scale, b_global) = a.arrays().values(), b.arrays().values()
c = torch.empty(m, n, dtype=torch.float16, device=DEVICE)

runner = ws.GemmRunner("e2m1", "f16")
workspace = torch.empty(runner.workspace_size(m, n, k), dtype=torch.uint8, device=DEVICE)
runner.run(m, n, k, a_bytes, a_scale, b_bytes, b_scale, c, a_global * b_global, workspace)

check("NVFP4", c, ws.dequantize(a).double() @ ws.dequantize(b).double().T)
