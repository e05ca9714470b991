"""Conversions between element types. Floats round to nearest even; to an integer they truncate and saturate."""

from functools import cache
from typing import Any

import numpy as np

from ..dtypes import DType, bf16, boolean, e4m3, e5m2, e8m0, f16, f32, f64, i8, i16, i32, i64, tf32, u8, u16, u32, u64
from ..ir import Atom, Elementwise, Registers
from .alu import elementwise, ptx_function, represent
from .machine import Array, Warp, atom

NATIVE = {
    boolean: "bool", i8: "i8", i16: "i16", i32: "int", i64: "i64",
    u8: "u8", u16: "u16", u32: "u32", u64: "u64", f32: "float", f64: "double",
}  # fmt: skip
"""The types that C++ converts by itself."""

RAW = {f16: "u16", bf16: "u16", tf32: "u32"}
"""The types that live in registers as raw bits, and convert only to and from f32."""

BYTE_FLOATS = dict.fromkeys((e4m3, e5m2, e8m0), "u8")
"""Raw bits too, which no one operation converts on every card."""
RAW |= BYTE_FLOATS

CUDA_TYPES = NATIVE | RAW

_TO_BF16 = """\
DEVICE u16 to_bf16(float x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}"""


@cache
def convert(source: DType, target: DType) -> Elementwise:
    if source is tf32:
        return elementwise("convert", as_tf32, f32, "__uint_as_float({0} & 0xffffe000)")
    if target is tf32:
        definition = ptx_function("to_tf32", "cvt.rna.tf32.f32 %0, %1;", "u32", "float x")
        return elementwise("convert", to_tf32, tf32, "to_tf32({0})", definition=definition)
    if source in RAW:
        return _widen(source)
    if target in RAW:
        return _narrow(target)
    if (source, target) == (i32, f64):
        # The compiler would move a cast up to the end of a mainloop, and spill by widening every sum at once.
        definition = ptx_function("i32_to_f64", "cvt.rn.f64.s32 %0, %1;", "double", "int x")
        return elementwise("convert", lambda x: x, f64, "i32_to_f64({0})", definition=definition)
    if not (source.is_float and target.is_integer):
        return elementwise("convert", lambda x: x, target, f"{NATIVE[target]}({{0}})")
    limits = np.iinfo(target.numpy)

    def saturated(x: Any) -> Any:
        return np.clip(np.nan_to_num(np.trunc(x).astype(np.longdouble)), limits.min, limits.max)

    # C++ would wrap the narrow ones, by way of an int.
    inner = f"min(max(int({{0}}), {limits.min}), {limits.max})" if target.width < 32 else "{0}"
    return elementwise("convert", saturated, target, f"{NATIVE[target]}({inner})")


def as_tf32(x: Any) -> Any:
    """What tensor cores make of these bits: they ignore the low 13."""
    return (np.asarray(x, np.float32).view(np.uint32) & np.uint32(0xFFFF_E000)).view(np.float32)


def to_tf32(x: Any) -> Any:
    """The nearest, with ties away from zero."""
    x = np.asarray(x, np.float32)
    return np.where(np.isfinite(x), as_tf32((x.view(np.uint32) + np.uint32(0x1000)).view(np.float32)), x)


@cache
def reinterpret(source: Registers, target: DType) -> Atom:
    """No instruction: the same bits, as elements of another type."""
    size = source.length * source.dtype.itemsize

    @atom(cuda=f"memcpy({{0}}, {{1}}, {size})", result=Registers(target, size // target.itemsize), values=source)
    def reinterpret(warp: Warp, values: Array) -> Array:
        return np.ascontiguousarray(values.T).view(target.numpy).T

    return reinterpret


def _widen(source: DType) -> Elementwise:
    name = f"{source.name}_to_f32"
    if source is bf16:
        definition = f"DEVICE float {name}(u16 x) {{ return __uint_as_float(u32(x) << 16); }}"
    else:
        definition = ptx_function(name, "cvt.f32.f16 %0, %1;", "float", "u16 x")
    return elementwise("convert", lambda x: x, f32, f"{name}({{0}})", definition=definition)


def _narrow(target: DType) -> Elementwise:
    def both(low: Any, high: Any) -> Any:
        bits = [np.asarray(represent(x, target)).view(np.uint16).astype(np.uint32) for x in (low, high)]
        return bits[0] | bits[1] << 16

    one, two = f"to_{target.name}", f"to_{target.name}x2"
    single = ptx_function(one, f"cvt.rn.{target.name}.f32 %0, %1;", "u16", "float x")
    double = ptx_function(two, f"cvt.rn.{target.name}x2.f32 %0, %2, %1;", "u32", "float low", "float high")
    old = _TO_BF16 if target is bf16 else single
    old_pair = (
        f"{old.replace(one, f'{one}_half')}\n"
        f"DEVICE u32 {two}(float low, float high) {{ return {one}_half(low) | u32({one}_half(high)) << 16; }}"
    )
    paired = elementwise("convert", both, u32, f"{two}({{0}}, {{1}})", definition=double, before_sm80=old_pair)
    cuda = f"{one}({{0}})"
    return elementwise("convert", lambda x: x, target, cuda, definition=single, before_sm80=old, paired=paired)
