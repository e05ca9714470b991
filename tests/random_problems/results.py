"""What follows a product: random epilogues and the outputs that they fill."""

import math
from dataclasses import replace

import numpy as np

import warpsmith as ws
from tests import quantized
from tests.random_problems.frames import stored
from tests.random_problems.operands import gathered, with_strays
from tests.support import f32
from warpsmith.dtypes import dtype

FORMATS = ["nvfp4", "mxfp4", "mxfp6", "mxfp6_e2m3", "mxfp8", "mxfp8_e5m2", "fp8_1x128", "int4_g128"]


def _sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def _erf(x):
    """Of values that are multiples of a small power of two, so few differ where it is not flat."""
    distinct, places = np.unique(np.clip(x, -5, 5), return_inverse=True)
    return np.array([math.erf(one) for one in distinct])[places].reshape(np.shape(x))


ACTIVATIONS = {
    "identity": (lambda x: x, 0),
    "relu": (lambda x: np.maximum(x, 0), 0),
    "silu": (lambda x: x * _sigmoid(x), 1e-5),
    "sigmoid": (_sigmoid, 1e-5),
    "tanh": (np.tanh, 1e-5),
    "hardswish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, 1e-5),
    "gelu": (lambda x: x * (1 + _erf(x / 2**0.5)) / 2, 1e-5),
    "gelu_tanh": (lambda x: x * _sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)), 1e-3),
}
"""Each with the error that it may have, as a share of its argument."""

_REDUCTIONS = {
    "sum": np.sum,
    "max": lambda x, **over: np.max(x, initial=-np.inf, **over),
    "min": lambda x, **over: np.min(x, initial=np.inf, **over),
    "amax": lambda x, **over: np.max(abs(x), initial=0, **over),
}


class Results:
    """The arguments of one product beside its operands."""

    def __init__(self, operands, may_quantize=True, scatters=0.0, lists=0.0):
        """`scatters` is the chance that the result is scattered, and `lists` that an array of its shape is a list."""
        self.draw, self.frames, self.operands, self.lists = operands.draw, operands.frames, operands, lists
        self.is_scattered = self.draw.chance("scattered", scatters)
        kinds = operands.results
        if operands.family != "f64" and self.draw.chance("narrow", 0.25):
            kinds = ["e4m3", "e5m2", *FORMATS * (may_quantize and not self.is_scattered)]
        self.kind = self.draw.pick("result", kinds)
        self.reduces = self.draw.chance("reduces", 0.25)
        self.groups, self.owners, self.written = 0, None, np.True_

    def sizes(self, batches=1):
        """M, N and K, for which the documents allow such a result."""
        is_packed = self.kind in ("nvfp4", "mxfp4", "int4_g128")
        units = {"m": 1, "n": 1 + is_packed, "k": self.operands.unit}
        most = {"m": 150, "n": 150, "k": 256}
        return [self.draw.size(x, most[x], units[x], x == "k" or not self.reduces, batches) for x in "mnk"]

    def in_groups(self, count, owners):
        """`owners` broadcasts to a result of two axes, and has `count` for what lies in no group."""
        self.groups, self.owners, self.written = count, owners, np.True_ if owners is None else owners < count

    def linear(self, x, closes_over_arrays=True, takes_bias=True):
        """The keywords of `matmul` whose bare product is `x`."""
        draw, keywords, initial = self.draw, {}, None
        if draw.chance("alpha", 0.3):
            alpha, keywords["alpha"] = self._factor("alpha", x.shape, [-1.0, 0.5, 2.0])
            x = alpha * x
        if draw.chance("c", 0.35):
            beta = 1
            if draw.chance("beta", 0.5):
                beta, keywords["beta"] = self._factor("beta", x.shape, [-1.0, 0.0, 0.5, 2.0])
            if self.kind not in FORMATS and not self.is_scattered and draw.chance("in place", 0.4):
                c = (initial := draw.integers(x.shape, dtype(self.kind).numpy)).astype(float)
            else:
                c, keywords["c"] = self.term("c", x.shape)
            x = x + beta * c
        if draw.chance("bias", 0.35 * takes_bias):
            bias, keywords["bias"] = self.bias("bias", x.shape)
            x = x + bias
        slack = None
        if draw.chance("activation", 0.3):
            keywords["activation"], x, slack = self.activated(x)

        floor = None
        if slack is None and closes_over_arrays and draw.chance("floor", 0.15):
            known, floor = self.term("floor", x.shape, may_wrap=False)
            x = np.where(x > known, x, 2 * known)
        outs = [self.first(x, slack, initial)]
        if initial is not None:
            keywords["c"] = outs[0]
        if is_doubled := slack is None and draw.chance("further output", 0.15):
            outs.append(self.further("further output", 2 * x))
        reductions = [
            self._reduction(f"reduction {i}", x) for i in range(self.reduces * draw.of_form("folds").choice([1, 1, 2]))
        ]
        outs += [out for _, out in reductions]

        def epilogue(y):
            y = y if floor is None else ws.epilogue.where(y > floor, y, ws.epilogue.maximum(y, floor) * 2)
            return y, *[2 * y] * is_doubled, *(reduce(y) for reduce, _ in reductions)

        if floor is None and len(outs) == 1:
            return keywords | {"out": outs[0]}
        return keywords | {"out": tuple(outs), "epilogue": epilogue}

    def activated(self, x):
        """An activation's name, its values, and the error that they may have, which is None if they are exact."""
        must_be_exact = self.reduces or self.kind in FORMATS
        name = self.draw.pick("activation", ["relu"] if must_be_exact else [*ACTIVATIONS, "relu"])
        function, error = ACTIVATIONS[name]
        return name, function(x), error * np.maximum(abs(x), 1) if error else None

    def term(self, name, shape, may_wrap=True):
        """The values and the argument of an array that broadcasts to `shape`."""
        form = self.draw.of_form(f"{name} shape")
        if name != "c" or form.random() < 0.2:
            shape = tuple(form.choice([1, extent]) for extent in shape)[form.randint(0, len(shape)) // 2 :]
        known = self.draw.integers(shape, self._element(name))
        if (
            may_wrap
            and self.is_scattered
            and len(shape) == 2
            and all(shape)
            and self.draw.chance(f"{name} picked", 0.5)
        ):
            picked, index = gathered(self.draw, self.frames, name, known.astype(float), shape[0], -2)
            return picked, ws.Indexed(self.frames.input(name, known), index, -2)
        if may_wrap and len(shape) == 3 and name == "c" and self.draw.chance(f"{name} is a list", self.lists):
            return known[::-1].astype(float), list(self.frames.input(name, known))[::-1]
        return known.astype(float), self.frames.input(name, known)

    def bias(self, name, shape):
        if not self.groups:
            return self.term(name, shape)
        known = self.draw.integers((self.groups, shape[-1]), self._element(name))
        if self.draw.chance(f"{name} is shared", 0.3):
            return known[0].astype(float), self.frames.input(name, known[0])
        return self._of_owners(known[:, None].astype(float)), self.frames.input(name, known)

    def first(self, x, slack=None, initial=None):
        """The `out` that must come to hold `x`."""
        if self.kind in FORMATS:
            return self._quantized(x)
        element, written = dtype(self.kind).numpy, np.broadcast_to(self.written, x.shape)
        bounds = [stored(x, element)] if slack is None else [stored(x + sign * slack, element) for sign in (-1, 1)]
        if self.is_scattered:
            return self._scattered(bounds, written)
        if self.draw.chance("out is a list", self.lists):
            backwards = (y if y is None else y[::-1] for y in (*bounds, None)[:2])
            return list(self.frames.output("out", *backwards, initial=None if initial is None else initial[::-1]))[::-1]
        return self.frames.output("out", *bounds, written=written, initial=initial)

    def further(self, name, x):
        kinds = self.operands.results[:1] if self.operands.family == "f64" else ["f32", "f32", "bf16", "f16", "e5m2"]
        kind = self.draw.of_form(name).choice(["f32", "i32"] if self.kind == "i32" else kinds)
        return self.frames.output(name, stored(x, dtype(kind).numpy), written=self.written)

    def _element(self, name):
        return dtype(self.draw.of_form(f"{name} type").choice(["f32", "f32", "bf16", "f16", "e4m3", "i8", "f64"])).numpy

    def _factor(self, name, shape, choices):
        """A number, or an array on the device: of one element, or with one for each group."""
        if not self.draw.chance(f"{name} is an array", 0.5 if self.groups else 0.25):
            self.draw.notes[name] = number = self.draw.vary(choices)
            return number, number
        known = np.asarray(self.draw.random.choice(choices, self.groups or None), f32)
        return self._of_owners(known[:, None, None]) if self.groups else known, self.frames.input(name, known)

    def _of_owners(self, x):
        """From (G, ., .), each element's own."""
        if self.owners is None:
            return x
        shape = np.broadcast_shapes(x.shape[1:], self.owners.shape)
        owners = np.broadcast_to(np.minimum(self.owners, self.groups - 1), (1, *shape))
        return np.take_along_axis(np.broadcast_to(x, (self.groups, *shape)), owners, 0)[0]

    def _scattered(self, bounds, written):
        axis = self.draw.pick("scattered along", [-2, -2, -1])
        length = written.shape[axis]
        extent = length + 16 * self.draw.between(0, 2)
        index = with_strays(self.draw, "out.index", self.draw.random.permutation(extent)[:length], extent)
        is_inside = (index >= 0) & (index < extent)

        def spread(x):
            whole = np.zeros((extent, *np.moveaxis(x, axis, 0).shape[1:]), x.dtype)
            whole[index[is_inside]] = np.moveaxis(x, axis, 0)[is_inside]
            return np.moveaxis(whole, 0, axis)

        whole = self.frames.output("out", *map(spread, bounds), written=spread(written))
        return ws.Indexed(whole, self.frames.input("out.index", index), axis)

    def _quantized(self, x):
        options = {"global_scale": self.draw.vary([0.375, 1, 24])} if self.kind == "nvfp4" else {}
        q = quantized.quantized(x.astype(f32), self.kind, **options)
        scale = q.arrays()["scale"]
        written = {"quantized": self.written, "scale": np.broadcast_to(self.written, scale.shape)}
        if scale.itemsize == 1 and self.draw.chance("swizzled", 0.4):
            q = replace(q, scale=quantized.swizzled(scale), swizzle=quantized.SWIZZLED)
            written["scale"] = quantized.swizzled(written["scale"])
        return self.frames.quantized_output("out", q, written)

    def _reduction(self, name, x):
        """What an epilogue calls, and its output. A sum may round as it goes."""
        form = self.draw.of_form(name)
        function, keepdims = form.choice(list(_REDUCTIONS)), form.random() < 0.3
        axis = tuple(i for i in range(x.ndim) if form.random() < 0.5) or None
        self.draw.notes[f"{name} is"] = f"{function} over {axis}"
        over = {"axis": axis, "keepdims": keepdims, "where": self.written}
        known = _REDUCTIONS[function](x, **over)
        slack = np.sum(abs(x), **over) * 2.0**-19 if function == "sum" else 0
        element = float if self.operands.family == "f64" else f32
        out = self.frames.output(name, stored(known - slack, element), stored(known + slack, element))
        return lambda y: getattr(ws.epilogue, function)(y, axis=axis, keepdims=keepdims), out
