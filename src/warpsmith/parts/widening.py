"""From stored elements to pairs of 16-bit floats, in as few instructions as each type allows.

An MMA's fragment gives lane q of every four the `q`th pair of each eight elements. So every lane reads whole words as
they are stored, and picks its own bytes with `prmt`. That costs one instruction a pair, and no weight needs repacking.
"""

from typing import NamedTuple

from ..dtypes import DType, bf16, e2m1, e4m3, f16, f32, u32
from ..formats import FP8, MINIFLOATS, Format
from ..lang import Value, join, narrow, packed
from ..layout import Layout
from .region import Index

OCTET = 8


class Octets(NamedTuple):
    """Runs of eight elements. Each has a scale and a zero: an f32, or a word with a 16-bit float twice."""

    words: Value
    scale: Value | None = None
    zeros: Value | None = None


class Widening:
    """Subnormals do much of the work. Their bits count linearly, so a small field becomes a float by masking alone, and
    is then too small by a known power of two, its `unit`. That is made good in the scale where there is room."""

    def __init__(self, form: Format, dtype: DType, one: Value) -> None:
        """`one` is a 1 that the compiler cannot see."""
        self.format, self.element, self.dtype, self.one = form, form.element, dtype, one
        self.fraction_bits, bias = (7, 127) if dtype is bf16 else (10, 15)
        self.scale_type = f32 if self.element in FP8 else dtype
        self.gain = 1.0
        """What the sum over K must be multiplied by."""
        self.restores = False
        if self.element.is_integer:
            self.unit = 2.0**-6 if dtype is bf16 else 1.0
            self.gain = 1.0 if form.scale else 1 / self.unit
        elif self.element in FP8:
            self.unit = 1.0
        else:
            self.unit = 2.0 ** (MINIFLOATS[self.element].bias - bias)
            if (self.element, form.scale) == (e2m1, e4m3):  # the scale is bounded, and the product exact
                self.gain = 256.0 if dtype is bf16 else 128.0
            else:
                self.restores = True

    def prepared(self, scale: Value) -> Value:
        """What `pairs` multiplies by, for these f32 scales."""
        factor = 1.0 if self.restores else 1 / self.unit / self.gain
        return (scale if factor == 1 else scale * factor).to(self.scale_type)

    def pairs(self, octets: Octets, q: Index) -> Value:
        """A word for each octet, with its elements 2q and 2q + 1."""
        if self.element in FP8:
            return self._fp8(octets, q)
        is_offset = self.format.zeros is not None and self.format.zeros.is_float
        if self.element.is_integer:
            result = self._integers(self._picked(octets.words, q), None if is_offset else octets.zeros)
        else:
            result = self._minifloats(octets.words, q)
        if self.restores:
            result = packed.multiply(self.dtype, result, self._twice(1 / self.unit))
        if octets.scale is None:
            return result
        if is_offset and octets.zeros is not None:
            return packed.fma(self.dtype, result, octets.scale, octets.zeros)
        return packed.multiply(self.dtype, result, octets.scale)

    def _picked(self, words: Value, q: Index) -> Value:
        """The first element at bit 0, and the second at bit 16, or above it by its place in their byte."""
        if self.format.bits == 8:
            return packed.prmt(words[0::2], words[1::2], q * 0x0202 + 0x0100)
        if self.format.bits == 4:
            return packed.prmt(words, 0, q * 0x0101)
        halves = join(words >> 4 * q + shift for shift in (0, 16))
        return packed.prmt(halves.view(Layout((2, len(words)), (len(words), 1))), 0, 0)

    def _integers(self, picked: Value, zeros: Value | None) -> Value:
        """(element - zero) * unit, exactly. An f16 is made as 1024 + element, and a bf16 as a subnormal."""
        mask, up = (1 << self.element.width) - 1, self.format.bits % 8
        lowest = -(mask + 1) // 2 * (self.element.kind == "signed")
        magic, base, step = (0, 0.0, 2.0**127) if self.dtype is bf16 else (0x6400_6400, 1024.0, 1.0)
        biased = packed.and_xor(picked, mask | mask << 16 + up, magic | -lowest | -lowest << 16 + up)
        addend: Index = packed.pair(lowest * self.unit - base, lowest * self.unit - base / 2**up, self.dtype)
        if zeros is not None:
            addend = packed.fma(self.dtype, zeros, self._twice(-self.unit), addend)
        else:  # an instruction holds one constant, and ptxas would load a second anew for each use
            addend = self.one.to(u32) * addend
        return packed.fma(self.dtype, biased, packed.pair(step, step / 2**up, self.dtype), addend)

    def _minifloats(self, words: Value, q: Index) -> Value:
        """The element's fields in the wider type's places, which is its value times `unit`."""
        width = self.element.width
        if self.format.bits == 8:
            picked = self._picked(words, q)
        elif self.dtype is bf16:
            # Each half gets its sign in place, and its magnitude lower down. As an f16 that is a subnormal, so
            # multiplying shifts it, and by another amount in each half, which no integer instruction can.
            apart = packed.prmt(words, words * 16, q * 0x1111 + 0x0040) & 0x8070_8007
            return packed.multiply(f16, apart, packed.pair(64, 4, f16))
        else:
            picked = packed.prmt(words, 0, q + 0x4440) * 0x1001
        shift = self.fraction_bits - MINIFLOATS[self.element].fraction_bits
        signs = picked << 16 - width & 0x8000_8000
        return packed.and_xor(picked << shift, ((1 << width - 1) - 1) * 0x10001 << shift, signs)

    def _fp8(self, octets: Octets, q: Index) -> Value:
        result = narrow.fp8_pairs(packed.prmt(octets.words[0::2], octets.words[1::2], q * 0x22 + 0x10), self.element)
        if octets.scale is None and self.dtype is f16:
            return result
        wide = result.reinterpret(f16).to(f32)
        if octets.scale is not None:
            wide = wide * octets.scale.view(Layout((2, len(result)), (0, 1)))
        return wide.to(self.dtype).reinterpret(u32)

    def _twice(self, number: float) -> int:
        return packed.pair(number, number, self.dtype)
