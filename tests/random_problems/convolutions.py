"""The convolutions' operations. A form has the filter and the geometry, and a problem the batch and the image."""

from functools import partial
from math import prod

import numpy as np

import warpsmith as ws
from tests.convolutions import Case
from tests.random_problems.frames import stored
from tests.random_problems.operands import Operands, gathered, with_strays
from tests.random_problems.results import ACTIVATIONS, FORMATS, Results
from tests.support import f32

_FAMILIES = [*["16 bits"] * 7, "f32", "f32", "f64", "integers", "integers"]
_CHANNELS = [1, 2, 3, 3, 4, 5, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 64, 64, 72, 128, 130, 256]


def forward(draw, frames):
    _convolve(draw, frames, "fprop", _dense(draw))


def data_gradient(draw, frames):
    _convolve(draw, frames, "dgrad", _dense(draw))


def filter_gradient(draw, frames):
    _convolve(draw, frames, "wgrad", _dense(draw))


def transposed(draw, frames):
    _convolve(draw, frames, "transposed", _dense(draw, may_be_same=False))


def depthwise(draw, frames):
    channels = draw.pick("channels", [3, 7, 8, 16, *[19, 32, 33, 64, 72, 96, 131, 144, 256] * draw.is_large])
    function = draw.pick("function", ["fprop", "fprop", "dgrad", "wgrad", "transposed"])
    case = _case(draw, channels, channels, channels, [3, 3, 3, 4, 5, 5, 7], may_be_same=function != "transposed")
    _convolve(draw, frames, function, case)


def shared_pixels(draw, frames):
    """By an operator whose taps share their pixels, where one can."""
    draw.trait, function = "halo", draw.pick("function", ["fprop", "fprop", "dgrad", "wgrad", "wgrad", "transposed"])
    groups, widths = draw.pick("groups", [1, 1, 1, 2]), [16, 24, 32, 33, *[64, 64, 72, 128, 200] * draw.is_large]
    channels = groups * draw.pick("channels", [64, 64, *[120, 128] * draw.is_large] if function == "wgrad" else widths)
    features = groups * draw.pick("features", widths)
    across = draw.pick("width", [3, 3, 5]), 1
    case = _case(draw, channels, features, groups, [1, 2, 3, 3, 3], function != "transposed", across)
    _convolve(draw, frames, function, case, [*["16 bits"] * 5, "f32", "integers"])


def _dense(draw, may_be_same=True):
    groups = draw.pick("groups", [*[1] * 8, 2, 3, 4, 8, 32])
    most = (512 if draw.is_large else 48) // groups
    options = [n for n in _CHANNELS if n <= most and (n % 16 == 0 or most < 16 or not draw.is_tidy)]
    channels, features = (groups * draw.pick(name, options) for name in ("channels", "features"))
    return _case(draw, channels, features, groups, [1, 1, 2, 3, 3, 3, 3, 4, 5, 7], may_be_same)


def _case(draw, channels, features, groups, taps, may_be_same, across=None):
    """`across` has the taps and the stride along the last axis, if those are not left to chance."""
    form = draw.of_form("geometry")
    rank, is_square, most_taps = form.choice([1, 2, 2, 2, 3]), form.random() < 0.6, 125 if draw.is_large else 27

    def each(options):
        return (form.choice(options),) * rank if is_square else tuple(form.choice(options) for _ in range(rank))

    while prod(sizes := each(taps)) > most_taps:
        pass
    stride, dilation = each([1, 1, 1, 1, 2, 2, 2, 3]), each([*[1] * 6, 2, 3])
    if form.random() < 0.05:  # more than TMA can step
        stride = (*stride[:-1], 9)
    if across:
        sizes, stride = ((*x[:-1], n) for x, n in zip((sizes, stride), across, strict=True))
    spans = [(n - 1) * step + 1 for n, step in zip(sizes, dilation, strict=True)]
    padding = form.choice([each([0]), each([0, 1, 2, 4]), *[tuple(n // 2 for n in spans)] * 2])
    least = [max(span - 2 * pad, 1) for span, pad in zip(spans, padding, strict=True)]
    if may_be_same and set(stride) == {1} and form.random() < 0.2:
        padding, least = "same", [1] * rank

    products = prod(sizes) * channels * features // groups
    pixels = min(20_000, 2e9 / products, 2e6 / max(channels, features)) if draw.is_large else min(150, 4e6 / products)
    batch = 0 if draw.random.random() < 0.015 else draw.between(1, 8 if draw.is_large else 2)
    side = int((pixels / max(batch, 1)) ** (1 / rank))
    image = tuple(n + draw.between(side // 3 * draw.vary([0, 1, 1, 1]), side) for n in least)
    draw.notes["case"] = case = Case(batch, channels, features, image, sizes, stride, padding, dilation, groups)
    return case


def _convolve(draw, frames, function, case, families=_FAMILIES):
    direction, operands = "dgrad" if function == "transposed" else function, Operands(draw, frames, families)
    results, shapes = _ImageResults(operands, direction, case), case.operand_shapes(direction)
    a, on_a, is_there = _image(draw, frames, "a", partial(operands.made, "a"), shapes[0], gathers=0.12)
    b, on_b, _ = _image(
        draw, frames, "b", partial(operands.made, "b"), shapes[1], gathers=0.12 * (direction == "wgrad")
    )
    keywords = operands.options()
    del keywords["batch_invariant"]
    if function != "dgrad" and operands.family != "integers" and draw.chance("prologue", 0.25):
        a = _after_prologue(draw, frames, a, keywords) * is_there
    product = operands.multiply(a.astype(float), b.astype(float), partial(case.expected, direction))
    keywords |= results.linear(product, takes_bias=function in ("fprop", "transposed"))
    case.run(function, on_a, on_b, **keywords)


def _image(draw, frames, name, make, shape, gathers):
    """Its values, the argument, and which pixels exist. `gathers` is the chance that it is picked from rows."""
    if not draw.chance(f"{name} is gathered", gathers):
        return (known := make(*shape)), frames.input(name, known), True
    rows = make(draw.between(1, 300), shape[1])
    marked, index = gathered(
        draw, frames, name, np.c_[rows.astype(float), np.ones(len(rows))], (shape[0], *shape[2:]), -2
    )
    known, is_there = np.split(np.moveaxis(marked, -1, 1), [-1], 1)
    return known.astype(rows.dtype), ws.Indexed(frames.input(name, rows), index, 0), is_there


def _after_prologue(draw, frames, image, keywords):
    """What the filter sees, once this has added to the `keywords`."""
    x = image.astype(float)
    for name, apply in (("input_scale", np.multiply), ("input_bias", np.add)):
        if draw.chance(name, 0.75):
            factor = draw.integers(x.shape[1], draw.of_form(name).choice([f32, image.dtype]))
            x = apply(x, factor.astype(float).reshape(-1, *[1] * (x.ndim - 2)))
            keywords[name] = frames.input(name, factor)
    keywords["input_activation"] = name = draw.pick("input_activation", ["relu", "relu", None])
    return stored(ACTIVATIONS[name or "identity"][0](x), image.dtype)


class _ImageResults(Results):
    def __init__(self, operands, direction, case):
        super().__init__(operands, scatters=0.12 * (direction != "wgrad"))
        self.reduces, channels = self.reduces and case.batch > 0, case.result_shape(direction)[1]
        if self.kind in FORMATS and channels == 1 < case.groups and direction == "wgrad":
            self.kind = "e4m3"
        elif self.kind in ("nvfp4", "mxfp4", "int4_g128") and channels % 2:
            self.kind = "mxfp8"

    def term(self, name, shape, may_wrap=True):
        if name != "c" or not self.is_scattered:
            return super().term(name, shape, may_wrap=False)
        element = self._element(name)
        known, given, _ = _image(self.draw, self.frames, name, lambda *x: self.draw.integers(x, element), shape, 0.5)
        return known.astype(float), given

    def bias(self, name, shape):
        known = self.draw.integers(shape[1], self._element(name))
        return known.astype(float).reshape(-1, *[1] * (len(shape) - 2)), self.frames.input(name, known)

    def _quantized(self, x):
        return super()._quantized(np.moveaxis(x, 1, -1))

    def _scattered(self, bounds, written):
        batch, channels, *spatial = written.shape
        extent = (pixels := batch * prod(spatial)) + self.draw.between(1, 20)
        index = self.draw.random.permutation(extent)[:pixels].reshape(batch, *spatial)
        index = with_strays(self.draw, "out.index", index, extent)
        is_inside = (index >= 0) & (index < extent)

        def spread(x):
            whole = np.zeros((extent, channels), x.dtype)
            whole[index[is_inside]] = np.moveaxis(x, 1, -1)[is_inside]
            return whole

        whole = self.frames.output("out", *map(spread, bounds), written=spread(written))
        return ws.Indexed(whole, self.frames.input("out.index", index), 0)


ROTA = [
    *(forward, data_gradient, filter_gradient, depthwise, transposed),
    *(forward, data_gradient, filter_gradient, depthwise, shared_pixels),
]
"""Forms take these in turn."""
