"""The two sides of a product: every pair of types that the documents allow, with values whose sums are exact."""

from dataclasses import replace

import numpy as np

import warpsmith as ws
from tests.exact_operands import MORE_FORMATS, operand, values
from warpsmith.dtypes import dtype
from warpsmith.formats import FORMATS

KINDS = {name: form for name, form in (FORMATS | MORE_FORMATS).items() if name != "fp4_unpacked"}
"""torch has no type for that one."""
HALVES = ["bf16", "f16"]
_FAST_FP8 = ["e4m3", "e5m2", "fp8", "fp8_row", "e5m2_row"]
_FP8 = [*_FAST_FP8, "fp8_1x128", "fp8_1x128_e5m2", "fp8_128x128", "fp8_128x128"]
_QUANTIZED = [*KINDS, "e4m3", "e5m2", "i8", "u8", *["nvfp4", "mxfp4", "int4_g128"] * 3]
_FAMILIES = [*["16 bits"] * 4, "f32", "f32", "f32", "f64", "integers", "integers", *["one quantised"] * 4]
_FAMILIES += ["fp8", "fp8", "fp8_fast", "scaled integers", "both quantised", "both quantised"]


class Operands:
    """`wide` is the side, if any, whose values use many bits of their type."""

    def __init__(self, draw, frames, families=_FAMILIES):
        self.draw, self.frames, self.precision, self.wide = draw, frames, None, draw.of_form("wide").choice("ab")
        self.family = draw.pick("types", families)
        a, b, self.results = self._kinds()
        self.kinds = {"a": a, "b": b}
        self.unit = max(KINDS[kind].per_byte if kind in KINDS else 1 for kind in (a, b))
        draw.notes["types"] = f"{a} by {b}, in precision {self.precision}"

    def _kinds(self):
        choose, floats = self.draw.of_form("kinds").choice, [*HALVES, "f32"]
        match self.family:
            case "16 bits":
                return (half := choose(HALVES)), half, [half, "f32"]
            case "f32":
                self.precision = choose(["f32", "tf32", "3xtf32", "bf16x9"])
                return "f32", "f32", ["f32"]
            case "f64":
                return "f64", "f64", ["f64"]
            case "integers":
                self.precision = choose(["int8", "int8", "int4"])
                return choose(["i8", "u8"]), choose(["i8", "u8"]), ["i32", "i32", "i8", "u8", *floats]
            case "one quantised":
                pair = (half := choose(HALVES)), choose(_QUANTIZED)
                return *pair[:: choose([1, 1, -1])], [half, "f32"]
            case "quantised experts":
                return "bf16", choose(_QUANTIZED), ["bf16", "f32"]
            case "fp8":
                return choose(_FP8), choose(_FP8), floats
            case "fp8_fast":
                self.precision = "fp8_fast"
                return choose(_FAST_FP8), choose(_FAST_FP8), floats
            case "scaled integers":
                return choose(["int8_row", "u8"]), "int8_row", floats
        self.wide, without_zeros = None, [name for name, form in KINDS.items() if not form.zeros]
        return *(choose(without_zeros), choose(_QUANTIZED))[:: choose([1, -1])], floats

    def made(self, side, *shape):
        """(..., rows, K), on the host."""
        kind, random = self.kinds[side], self.draw.random
        if kind in KINDS:
            return quantized_operand(self.draw, kind, shape, side == self.wide)
        element = dtype(kind).numpy
        if self.precision == "int4" or (side == self.wide and element.kind in "iu"):
            return random.integers(0, 256, shape, np.uint8).view(element)
        if side == self.wide and element.itemsize >= 4 and self.precision != "tf32":
            return random.integers(-4095, 4096, shape).astype(element)
        return random.integers(0, 4, shape, np.uint8) if kind == "u8" else self.draw.integers(shape, element)

    def placed(self, side, *shape, name=None, gathers=0.0, may_permute=False):
        """Its values and the argument, which for B are (..., K, rows). `gathers` is the chance that it is gathered."""
        name, shape, axis = name or side, list(shape), None
        if self.draw.chance(f"{side} is gathered", gathers):
            axis = self.draw.pick(f"{side} is gathered along", [-2, -2, -1])
            length, shape[axis] = shape[axis], shape[axis] + 16 * self.draw.between(not shape[axis], 4)
        x = self.made(side, *shape)
        if may_permute and self.kinds["a"] in HALVES and self.kinds[side] in KINDS and self.draw.chance("order", 0.3):
            x = replace(x, order=self.draw.random.permutation(shape[-1]).astype(np.int32))
        known, given = values(x), self.frames.input(name, x)
        if axis:
            known, index = gathered(self.draw, self.frames, name, known, length, axis)
        if side == "b":
            known, given, axis = known.mT, given.mT, axis and -3 - axis
        return known, ws.Indexed(given, index, axis) if axis else given

    def multiply(self, a, b, times=np.matmul):
        if self.precision != "int4":
            return times(a, b)
        pairs = zip(_nibbles(a, self.kinds["a"]), _nibbles(b, self.kinds["b"]), strict=True)
        return sum(times(x, y) for x, y in pairs)

    def options(self):
        """The keywords that every product takes."""
        max_sms = self.draw.between(4, 9) if self.draw.chance("max_sms", 0.15) else None
        self.draw.notes["max_sms"] = max_sms
        invariant = self.draw.chance("batch_invariant", 0.05)
        return {"precision": self.precision, "max_sms": max_sms, "batch_invariant": invariant}


def quantized_operand(draw, kind, shape, is_wide):
    q = operand(kind, *shape, seed=draw.between(0, 2**31))
    if is_wide or not (KINDS[kind].element.is_integer and KINDS[kind].element.width == 8):
        return q
    return replace(q, **{name: x >> 5 for name, x in q.arrays().items() if name in ("quantized", "zeros")})


def gathered(draw, frames, name, known, length, axis):
    """`length` random entries of `known` along `axis`, of which a few do not exist, and their index."""
    extent = known.shape[axis]
    index = draw.random.integers(0, extent, length)
    index = with_strays(draw, f"{name}.index", index, extent)
    is_inside = ((index >= 0) & (index < extent)).reshape(*index.shape, *[1] * (-1 - axis))
    return known.take(index, axis, mode="clip") * is_inside, frames.input(f"{name}.index", index)


def with_strays(draw, name, index, extent):
    """In int32 or int64, with one entry in sixteen outside 0 to `extent`."""
    element = draw.of_form(name).choice([np.int32, np.int64])
    strays = draw.random.choice([-1, -2, extent, 2**32 if element is np.int64 else 2**31 - 1], index.shape)
    return np.where(draw.random.random(index.shape) < 1 / 16, strays, index).astype(element)


def _nibbles(x, kind):
    high, low = np.divmod(x, 16)
    return (low + 8) % 16 - 8 if kind == "i8" else low, high
