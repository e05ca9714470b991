"""The suites. Unless a label says otherwise: bf16, M x N x K, with B stored as an [N, K] weight."""

from dataclasses import replace

import torch
from torch.nn.functional import silu

import warpsmith as ws

from . import (
    attention,
    attention_gradients,
    blocked_ell,
    chained,
    contractions,
    conv,
    conv_quantized,
    export,
    fusions,
    grouped,
    hypercomplex,
    llama,
    precisions,
    quantize,
    quantized,
    training,
    triangular,
    tutorial,
    two_four,
)
from .case import Case, normal
from .shapes import random_shapes
from .trials import fastest


def gemm(m, n, k, batch=(), dtype=torch.bfloat16, a="row", b="column", note=""):
    def inputs():
        left, right = normal(*batch, m, k, dtype=dtype, major=a), normal(*batch, k, n, dtype=dtype, major=b)
        return left, right, normal(*batch, m, n, dtype=dtype)

    return Case(
        " x ".join(map(str, (*batch, m, n, k))) + note,
        2 * m * n * k * (batch[0] if batch else 1),
        inputs,
        ours=lambda a, b, out: ws.matmul(a, b, out=out),
        peer=lambda a, b, out: torch.matmul(a, b, out=out),
    )


def gemms(*shapes):
    return [gemm(*shape) if isinstance(shape, tuple) else gemm(shape, shape, shape) for shape in shapes]


def bias_gelu(m, n, k):
    """The peer's fused GELU is the tanh form."""
    return Case(
        f"{m} x {n} x {k}",
        2 * m * n * k,
        lambda: (normal(m, k), normal(k, n, major="column"), normal(n)),
        ours=lambda a, b, bias: ws.matmul(a, b, bias=bias, activation="gelu_tanh"),
        peer=lambda a, b, bias: torch._addmm_activation(bias, a, b, use_gelu=True),
    )


def residual(m, n, k):
    return Case(
        f"{m} x {n} x {k}",
        2 * m * n * k,
        lambda: (normal(m, k), normal(k, n, major="column"), normal(m, n)),
        ours=lambda a, b, c: ws.matmul(a, b, c=c, beta=0.5),
        peer=lambda a, b, c: torch.addmm(c, a, b, beta=0.5),
    )


def swiglu(m, n, k):
    """N is that of each half. The peer is one `mm` on the joined weights, then `silu` and a multiply."""

    def eager(a, weights):
        gate, up = torch.mm(a, weights).chunk(2, dim=-1)
        return silu(gate) * up

    return Case(
        f"{m} x {n} x {k}",
        4 * m * n * k,
        lambda: (normal(m, k), normal(k, 2 * n, major="column")),
        ours=ws.gated_matmul,
        peer=eager,
    )


CUBE = 4096, 4096, 4096
MAJORS = "row", "column"
WEIGHTS = (4096, 4096), (28672, 4096), (4096, 14336)

SUITES = {
    "large": gemms(4096, 8192, (4096, 14336, 4096), (4096, 4096, 14336), (8192, 6144, 4096), (16384, 7168, 2048)),
    "layouts": [gemm(*CUBE, a=a, b=b, note=f", A {a}-major, B {b}-major") for a in MAJORS for b in MAJORS],
    "f16-and-batches": [
        gemm(*CUBE, dtype=torch.float16, note=", f16"),
        gemm(512, 512, 512, batch=(64,)),
        gemm(128, 128, 128, batch=(256,)),
    ],
    "bias-gelu": [bias_gelu(*CUBE)],
    "residual": [residual(*CUBE)],
    "swiglu": [swiglu(4096, 14336, 4096), swiglu(2048, 2048, 1024)],
    "short-k": gemms((8192, 8192, 512), (16384, 4096, 256), (32768, 1024, 128)),
    "waves": gemms(1536, (2304, 2304, 4096), 3072, (768, 5120, 5120), (256, 256, 65536)),
    "small": gemms(256, 512, 1024, 2048),
    "random": [replace(case, tuned=fastest) for case in gemms(*random_shapes(40))],
    "unaligned": gemms((4095, 4099, 4097), (4096, 50257, 768), 1023),
    "precisions": precisions.CASES,
    "export": export.CASES,
    "tutorial": tutorial.CASES,
    "decode": gemms(*((m, n, k) for n, k in WEIGHTS for m in (1, 16, 64, 128))),
    **quantized.SUITES,
    **grouped.SUITES,
    **conv.SUITES,
    **attention.SUITES,
    **attention_gradients.SUITES,
    **conv_quantized.SUITES,
    **fusions.SUITES,
    **chained.SUITES,
    **two_four.SUITES,
    **blocked_ell.SUITES,
    **triangular.SUITES,
    **contractions.SUITES,
    **hypercomplex.SUITES,
    "quantize": quantize.CASES,
    "llama": llama.CASES,
    "training": training.CASES,
}
