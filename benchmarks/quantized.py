"""Quantised products. Operands are what `ws.quantize` makes of normal values; the peer has them in its own layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import warpsmith as ws

from .case import normal
from .race import race


def stored(x, format):
    return x if format == "bf16" else ws.quantize(x, format)


def values(x):
    return (x if torch.is_tensor(x) else ws.dequantize(x)).double()


def nbytes(x):
    return x.nbytes if torch.is_tensor(x) else sum(part.nbytes for part in x.arrays().values())


def on_bf16(x, w, *_, out):
    return partial(torch.mm, x, w.T, out=out)


def scaled_mm(x, w, a, b, *, out, fast=False):
    """It wants block scales with A's rows contiguous."""
    (a, a_scale), (b, b_scale) = (operand.arrays().values() for operand in (a, b))
    a_scale = a_scale.T.contiguous().T if a_scale.shape[1] > 1 else a_scale
    return partial(torch._scaled_mm, a, b.T, a_scale, b_scale.T, out_dtype=out.dtype, use_fast_accum=fast, out=out)


@dataclass(frozen=True)
class QuantizedCase:
    shape: tuple[int, int, int]
    a: str
    b: str
    peer: Callable = on_bf16
    precision: str | None = None
    quantizes: bool = False
    """The time counts quantising the activations."""

    def operands(self):
        """Enough sets that ours, which are the smaller, overflow L2 three times."""
        (m, n, k), l2, sets = self.shape, torch.cuda.get_device_properties(0).L2_cache_size, []
        while len(sets) < 2 or len(sets) * sum(map(nbytes, sets[0][2:])) <= 3 * l2:
            x, w = normal(m, k), normal(n, k)
            sets.append((x, w, stored(x, self.a), stored(w, self.b), normal(m, n)))
        return sets

    def ours(self, x, a, b, out):
        return ws.matmul(ws.quantize(x, self.a) if self.quantizes else a, b, out=out, precision=self.precision)

    def measure(self):
        (m, n, k), sets = self.shape, self.operands()
        notes = [self.precision] * bool(self.precision) + ["quantising A"] * self.quantizes
        label = ", ".join([f"{m} x {n} x {k}", f"{self.a} by {self.b}", *notes])
        x, _, a, b, out = sets[0]
        expected = values(a) @ values(b).T
        error = ((self.ours(x, a, b.T, out) - expected).norm() / expected.norm()).item()
        if not error <= (2e-2 if self.precision else 4e-3):
            raise AssertionError(f"{label} is wrong, with a relative error of {error}")
        ours = [partial(self.ours, x, a, b.T, out) for x, _, a, b, out in sets]
        times = race({"ours_us": ours, "peer_us": [self.peer(*operands, out=out) for *operands, out in sets]})
        return {"case": label, "flops": 2 * m * n * k, **times, "error": f"{error:.1e}"}


CUBE = 4096, 4096, 4096
FP8_SHAPES = CUBE, (4096, 7168, 16384), (64, 7168, 16384)
FOUR_BITS = "int4_g128", "nvfp4"
DECODE = (1, 8192, 8192), (16, 8192, 8192), (16, 28672, 4096)

SUITES = {
    "fp8-rows": [QuantizedCase(shape, "fp8_row", "fp8_row", scaled_mm) for shape in FP8_SHAPES],
    "fp8-blocks": [QuantizedCase(shape, "fp8_1x128", "fp8_128x128", scaled_mm) for shape in FP8_SHAPES],
    "4-bit-decode": [QuantizedCase(shape, "bf16", b) for b in FOUR_BITS for shape in DECODE],
    "4-bit-weights": [QuantizedCase((m, 8192, 8192), "bf16", b) for b in FOUR_BITS for m in (32, 64, 128, 256, 4096)],
    "other-formats": [
        QuantizedCase(CUBE, "nvfp4", "nvfp4"),
        QuantizedCase((4096, 14336, 4096), "fp8_row", "fp8_row", quantizes=True),
        QuantizedCase((4096, 14336, 4096), "fp8_1x128", "fp8_128x128", quantizes=True),
        *(QuantizedCase(CUBE, both, both) for both in ("mxfp4", "mxfp6", "mxfp8", "int8_row")),
        *(QuantizedCase((16, 8192, 8192), "bf16", b) for b in ("mxfp4", "mxfp8", "int8_row", "fp8_128x128")),
        *(QuantizedCase((m, 8192, 8192), "fp8_row", "int4_g128") for m in (16, 4096)),
    ],
    "fp8-fast": [
        QuantizedCase(shape, "fp8_row", "fp8_row", partial(scaled_mm, fast=True), "fp8_fast") for shape in FP8_SHAPES
    ],
}
