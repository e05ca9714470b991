"""Elements of 8 bits or fewer, to and from f32. A code is such an element in the low bits of a u32."""

from ..atoms import packed
from ..dtypes import DType, e4m3, e5m2, e8m0, f16, f32, i32, u8, u16, u32
from ..formats import FP8, MINIFLOATS
from ..layout import Layout
from . import math
from .tracer import current
from .values import Value, compute, join, maximum, minimum, where

__all__ = ["decode", "encode", "fp8_pairs", "pack", "unpack"]

_NAN = float("nan")


def decode(codes: Value, element: DType) -> Value:
    """As f32, exactly. Bits above the element's are ignored."""
    unused = 32 - element.width
    if element.is_integer:
        return ((codes << unused).to(i32 if element.kind == "signed" else u32) >> unused).to(f32)
    if element is e8m0:
        exponent = codes & 0xFF
        return where(exponent == 0xFF, _NAN, maximum(exponent << 23, 1 << 22).reinterpret(f32))
    if element is e5m2:
        return (codes << 8).to(u16).reinterpret(f16).to(f32)
    fraction_bits, bias, _ = MINIFLOATS[element]
    magnitude = codes & (1 << element.width - 1) - 1
    # With its fields in an f32's places, only the bias is wrong: for subnormals too.
    value = (magnitude << 23 - fraction_bits | codes << unused & 1 << 31).reinterpret(f32) * 2.0 ** (127 - bias)
    return where(magnitude == 0x7F, _NAN, value) if element is e4m3 else value


def encode(values: Value, element: DType) -> Value:
    """The codes nearest to these f32, with ties to even. They saturate, and a NaN is 0 in a type that has none."""
    if element is e8m0:  # it has no sign and no fraction, so a tie goes up
        return where(values == values, minimum(abs(values).reinterpret(u32) + (1 << 22) >> 23, 254), 255)
    if element not in FP8:
        values = where(values == values, values, 0.0)
    if element.is_integer:
        lowest = -(1 << element.width - 1) * (element.kind == "signed")
        nearest = math.rint(minimum(maximum(values, lowest), lowest + (1 << element.width) - 1))
        return nearest.to(i32).to(u32) & (1 << element.width) - 1
    fraction_bits, bias, largest = MINIFLOATS[element]
    magnitude, least = minimum(abs(values), largest), 128 - bias << 23
    exponent = maximum(magnitude.reinterpret(u32) & 0xFF << 23, least)
    # Adding a power of two whose last place is the element's has the adder round, and leaves the steps in the low bits.
    power = exponent + (23 - fraction_bits << 23)
    steps = (magnitude + power.reinterpret(f32)).reinterpret(u32) - power
    codes = (exponent - least >> 23 - fraction_bits) + steps | values.reinterpret(u32) >> 31 << element.width - 1
    return where(values == values, codes, 0x7F) if element in FP8 else codes


def pack(codes: Value, bits: int) -> Value:
    """As u8, with `bits` to each and the first lowest."""
    count = 8 // bits
    places = [codes.view(Layout(len(codes) // count, count), i) << i * bits for i in range(count)]
    return sum(places[1:], places[0]).to(u8)


def unpack(stored: Value, bits: int) -> Value:
    """The codes in an array of bytes."""
    count, wide = 8 // bits, stored.reinterpret(u8).to(u32)
    return join(wide >> i * bits for i in range(count)).view(Layout((count, len(wide)), (len(wide), 1)))


def fp8_pairs(words: Value, element: DType) -> Value:
    """The two low bytes of each word, as two f16. It needs sm_89."""
    return compute(packed.from_fp8(element), words.read())


def _by_hardware(values: Value, element: DType) -> bool:
    return element in FP8 and values.is_array and len(values) % 2 == 0 and current().kernel.arch.cc >= 89


def widened(values: Value) -> Value:
    """What `.to(f32)` does with an 8-bit float."""
    if _by_hardware(values, values.dtype):
        return fp8_pairs(values.reinterpret(u16).to(u32), values.dtype).reinterpret(f16).to(f32)
    return decode(values.reinterpret(u8).to(u32), values.dtype)


def narrowed(values: Value, element: DType) -> Value:
    """What `.to` an 8-bit float does with f32."""
    if _by_hardware(values, element):
        even, odd = (values[first::2].read() for first in (0, 1))
        pairs = compute(packed.to_fp8(element), even, odd)
        # Unless it is handed whole words, the compiler takes the pairs apart and joins them byte by byte.
        return (pairs.to(u16) if len(pairs) % 2 else pairs[0::2] | pairs[1::2] << 16).reinterpret(element)
    return encode(values, element).to(u8).reinterpret(element)
