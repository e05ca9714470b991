"""Float64 references for the convolutions, straight from their definition, and cases to try them on."""

from itertools import product
from typing import NamedTuple

import numpy as np

import warpsmith as ws
from tests.support import assert_exact, bf16, integers

DIRECTIONS = "fprop", "dgrad", "wgrad"


class Case(NamedTuple):
    batch: int
    channels: int
    features: int
    image: tuple
    taps: tuple
    stride: object = 1
    padding: object = 0
    dilation: object = 1
    groups: int = 1

    def __str__(self):
        return "-".join("x".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in self)

    def each(self, name):
        return np.broadcast_to(getattr(self, name), len(self.image)).tolist()

    @property
    def pads(self):
        if self.padding != "same":
            return [(n, n) for n in self.each("padding")]
        totals = [(n - 1) * step for n, step in zip(self.taps, self.each("dilation"), strict=True)]
        return [(total // 2, total - total // 2) for total in totals]

    @property
    def shapes(self):
        """Of the input, the filter and the output."""
        axes = zip(self.image, self.pads, self.taps, self.each("dilation"), self.each("stride"), strict=True)
        pixels = [(n + sum(pad) - (taps - 1) * step - 1) // stride + 1 for n, pad, taps, step, stride in axes]
        weight = self.features, self.channels // self.groups, *self.taps
        return (self.batch, self.channels, *self.image), weight, (self.batch, self.features, *pixels)

    def operand_shapes(self, direction):
        x, w, y = self.shapes
        return {"fprop": (x, w), "dgrad": (y, w), "wgrad": (x, y)}[direction]

    def result_shape(self, direction):
        return self.shapes[{"fprop": 2, "dgrad": 0, "wgrad": 1}[direction]]

    def operands(self, direction, dtype=bf16, layout="last"):
        """Small integers."""
        shapes = self.operand_shapes(direction)
        return [stored(integers(*shape, dtype=dtype, seed=i), layout) for i, shape in enumerate(shapes)]

    def run(self, direction, a, b, **options):
        """A data gradient is also a convolution that is "transposed"."""
        steps = self.stride, self.padding, self.dilation, self.groups
        if direction == "transposed":
            axes = zip(self.image, self.pads, self.taps, self.each("dilation"), self.each("stride"), strict=True)
            extra = [(n + sum(pad) - (taps - 1) * step - 1) % stride for n, pad, taps, step, stride in axes]
            function, bias = getattr(ws, f"conv_transpose{len(self.image)}d"), options.pop("bias", None)
            return function(a, b, bias, self.stride, self.padding, extra, self.groups, self.dilation, **options)
        if direction == "fprop":
            return getattr(ws, f"conv{len(self.image)}d")(a, b, options.pop("bias", None), *steps, **options)
        if direction == "dgrad":
            return ws.conv_dgrad(self.shapes[0], b, a, *steps, **options)
        return ws.conv_wgrad(a, self.shapes[1], b, *steps, **options)

    def check(self, device, direction, dtype=bf16, layout="last", **options):
        a, b = self.operands(direction, dtype, layout)
        result = self.run(direction, device.put(a), device.put(b), **options)
        assert_exact(device.get(result), self.expected(direction, a, b))
        return result

    def blanks(self, direction, dtype=bf16):
        """Operands for planning, whose memory is never touched."""
        return [np.moveaxis(np.empty((n, *rest, c), dtype), -1, 1) for n, c, *rest in self.operand_shapes(direction)]

    def expected(self, direction, a, b):
        x_shape, w_shape, y_shape = self.shapes
        a, b, result = a.astype(np.float64), b.astype(np.float64), np.zeros(self.result_shape(direction))
        x, w, y = {"fprop": (a, b, result), "dgrad": (result, b, a), "wgrad": (a, result, b)}[direction]
        x = np.pad(x, [(0, 0), (0, 0), *self.pads])
        patches = x.reshape(self.batch, self.groups, w_shape[1], *x.shape[2:])
        features = self.groups, self.features // self.groups
        y, w = y.reshape(self.batch, *features, *y_shape[2:]), w.reshape(*features, *w_shape[1:])
        p = "dhw"[: len(self.image)]
        for tap in product(*map(range, self.taps)):
            axes = zip(tap, self.each("dilation"), self.each("stride"), y_shape[2:], strict=True)
            seen = patches[
                (..., *(slice(t * step, t * step + (n - 1) * stride + 1, stride) for t, step, stride, n in axes))
            ]
            if direction == "fprop":
                y += np.einsum(f"ngc{p},gkc->ngk{p}", seen, w[(..., *tap)], optimize=True)
            elif direction == "dgrad":
                seen += np.einsum(f"ngk{p},gkc->ngc{p}", y, w[(..., *tap)], optimize=True)
            else:
                w[(..., *tap)] = np.einsum(f"ngc{p},ngk{p}->gkc", seen, y, optimize=True)
        inside = (slice(before, before + n) for (before, _), n in zip(self.pads, x_shape[2:], strict=True))
        return x[(..., *inside)] if direction == "dgrad" else result


def stored(array, layout="last"):
    """The same values with channels "last" or "first", or "apart": in a padded buffer, with no axis contiguous."""
    if layout == "first":
        return np.ascontiguousarray(array)
    if layout == "last":
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)
    buffer = np.full([2 * n + 1 for n in array.shape], 7, array.dtype)
    view = buffer[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view
