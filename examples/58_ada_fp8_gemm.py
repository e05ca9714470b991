"""fp8 by Ada's mma.sync, with two scaled fp8 results and the amax of each. Later cards run the same source."""

import torch
from _common import check, random, size

import warpsmith as ws

m, n, k = size((4096, 4096, 4096), (80, 48, 256))
a, w, c = ws.quantize(random(m, k), "fp8"), ws.quantize(random(n, k), "fp8"), random(m, n).to(torch.float8_e4m3fn)
d, aux, (d_amax, aux_amax), bias = torch.empty_like(c), torch.empty_like(c), torch.zeros(2, 1).to(c.device), random(n)

TAIL = """
def tail(accum, alpha, beta, C, bias, d_scale, aux_scale):
    z = alpha * accum + beta * C + bias
    D = d_scale * relu(z)
    aux = aux_scale * z
    d_amax = amax(relu(z))
    aux_amax = amax(z)
    return D, aux, d_amax, aux_amax
"""
scales = {"alpha": k**-0.5, "beta": 0.5, "d_scale": 32.0, "aux_scale": 16.0}
epilogue = ws.EpilogueArguments(TAIL, C=c, bias=bias, **scales, D=d, aux=aux, d_amax=d_amax, aux_amax=aux_amax)
args = ws.GemmArguments(a, w.T, d, torch.float32, epilogue)

operator = ws.get_operators(args, target_sm="89")[0]
operator.run(args)

assert "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3" in operator.compile(args, "89").programs[0].source
z = ws.dequantize(a).double() @ ws.dequantize(w).double().T * k**-0.5 + 0.5 * c.double() + bias
check("D", d, 32 * z.relu(), tolerance=0.04)
check("auxiliary output", aux, 16 * z, tolerance=0.04)
check("amax of D", d_amax, z.max())
check("amax of the auxiliary output", aux_amax, z.abs().max())
