"""Convolutions that quantise their results, against our own convolution followed by `ws.quantize`."""

from dataclasses import dataclass
from functools import partial

import warpsmith as ws

from .conv import DENSE, DEPTHWISE, Layer
from .grouped import require_close
from .race import race


@dataclass(frozen=True)
class Quantizing:
    layer: Layer
    format: str

    def measure(self):
        layer, label = self.layer, f"{self.layer}, {self.format}"

        def convolve(x, weight, **options):
            return ws.conv2d(x, weight, None, *layer.steps, activation="relu", **options)

        def in_two_calls(x, weight, **options):
            return ws.quantize(convolve(x, weight, **options).movedim(1, -1), self.format)

        sides = {"ours_us": partial(convolve, out_dtype=self.format), "peer_us": in_two_calls}
        sets = [layer.arrays()[:2] for _ in range(4)]
        results = sides["ours_us"](*sets[0]), in_two_calls(*sets[0], out_dtype="f32")
        require_close(label, *map(ws.dequantize, results), 1e-2)
        times = race({side: [partial(call, *inputs) for inputs in sets] for side, call in sides.items()})
        return {"case": label, "flops": layer.flops, **times}


SUITES = {"conv-quantized": [Quantizing(x, format) for x in (*DENSE, *DEPTHWISE[1:4]) for format in ("mxfp8", "mxfp4")]}
