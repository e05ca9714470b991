"""fp8 with a scale for each tensor: two fp8 results, and the amax of each, from which the next step's scales come."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (80, 48, 256))
e4m3 = torch.float8_e4m3fn
a, w, c, bias = (
    ws.quantize(random(m, k), "fp8"),
    ws.quantize(random(n, k), "fp8"),
    random(n, m).to(e4m3).T,
    random(m, 1),
)
d, aux, (d_amax, aux_amax) = torch.empty_like(c), torch.empty_like(c), torch.zeros(2, 1, device=c.device)


def tail(accum, alpha, beta, c_scale, C, bias, d_scale, aux_scale):
    z = alpha * accum + beta * c_scale * C + bias
    y = ws.epilogue.relu(z)
    D = d_scale * y
    aux = aux_scale * z
    d_amax = ws.epilogue.amax(y)
    aux_amax = ws.epilogue.amax(z)
    return D, aux, d_amax, aux_amax


# A scale is a number, or a tensor on the device.
scales = {"alpha": k**-0.5, "beta": 0.5, "c_scale": 2.0, "d_scale": torch.tensor(32.0).to(c.device), "aux_scale": 16.0}
outputs = {"D": d, "aux": aux, "d_amax": d_amax, "aux_amax": aux_amax}
ws.matmul(a, w.T, epilogue=ws.EpilogueArguments(tail, C=c, bias=bias, **scales, **outputs))

z = ws.dequantize(a).double() @ ws.dequantize(w).double().T * k**-0.5 + c.double() + bias
check("D", d, 32 * z.relu(), tolerance=0.04)
check("auxiliary output", aux, 16 * z, tolerance=0.04)
check("amax of D", d_amax, z.max())
check("amax of the auxiliary output", aux_amax, z.abs().max())
