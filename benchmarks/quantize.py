"""`quantize` and `dequantize` against a device copy. The ratio of the times is the share of copy bandwidth."""

from dataclasses import dataclass
from functools import partial

import torch

import warpsmith as ws
from warpsmith.formats import FORMATS

from .case import normal
from .race import race

_SETS = 3
"""Each is larger than L2, so that no call finds its values there."""
_TOLERANCES = {"e4m3": 0.04, "e5m2": 0.07, "e3m2": 0.07, "e2m3": 0.04, "e2m1": 0.13, "i8": 0.02, "i4": 0.13}
"""A little above the relative error of normal values in each element type."""


@dataclass(frozen=True)
class Conversion:
    format: str
    given_scale: bool = False
    swizzle: bool = False
    backwards: bool = False
    shape: tuple[int, int] = (8192, 8192)

    @property
    def label(self):
        notes = ", given scale" * self.given_scale + ", swizzled" * self.swizzle
        return f"{'de' * self.backwards}quantize {self.shape[0]} x {self.shape[1]}, {self.format}{notes}"

    def call(self, x):
        """What is timed, and the bytes that it must move: x and the operand, once each."""
        q = ws.quantize(x, self.format, swizzle=self.swizzle)
        arrays = q.arrays()
        given = arrays.get("global_scale", arrays["scale"]).clone() if self.given_scale else None
        arrays["quantized"].view(torch.uint8).zero_()
        forwards = partial(ws.quantize, x, self.format, swizzle=self.swizzle, global_scale=given, out=q)
        backwards = partial(ws.dequantize, q, out=torch.empty_like(x))
        forwards()
        error = ((backwards().float() - x.float()).norm() / x.float().norm()).item()
        if not error <= _TOLERANCES[FORMATS[self.format].element.name]:
            raise AssertionError(f"{self.label} is wrong, with a relative error of {error}")
        return backwards if self.backwards else forwards, x.nbytes + sum(one.nbytes for one in arrays.values())

    def measure(self):
        inputs = [normal(*self.shape) for _ in range(_SETS)]
        calls, sizes = zip(*map(self.call, inputs), strict=True)
        copies = [partial(torch.empty_like(x).copy_, x) for x in inputs]
        times = race({"ours_us": list(calls), "peer_us": copies})
        peer = times["peer_us"] * sizes[0] / (2 * inputs[0].nbytes)
        return {"case": self.label, "ours_us": times["ours_us"], "peer_us": peer}


CASES = [
    *(Conversion(name) for name in FORMATS if not name.endswith(("e5m2", "e2m3"))),
    Conversion("fp8", given_scale=True),
    Conversion("nvfp4", given_scale=True),
    Conversion("nvfp4", given_scale=True, swizzle=True),
    Conversion("fp8_1x128", backwards=True),
    Conversion("nvfp4", backwards=True),
]
