"""Quantised operands by NumPy and ml_dtypes alone: the reference for the kernels that make and read them."""

from dataclasses import replace
from math import prod

import ml_dtypes
import numpy as np

import warpsmith as ws

e4m3, e5m2, e8m0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
e3m2, e2m3, e2m1 = ml_dtypes.float6_e3m2fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn
LINEAR, SWIZZLED = ws.ScaleSwizzleMode.SwizzleNone, ws.ScaleSwizzleMode.Swizzle32x4x4
_LEAST = np.float32(2.0**-126)

RULES = {
    "fp8": (e4m3, "real", "tensor"),
    "fp8_row": (e4m3, "real", "row"),
    "fp8_1x128": (e4m3, "real", (1, 128)),
    "fp8_128x128": (e4m3, "real", (128, 128)),
    "fp8_e5m2": (e5m2, "real", "tensor"),
    "fp8_row_e5m2": (e5m2, "real", "row"),
    "fp8_1x128_e5m2": (e5m2, "real", (1, 128)),
    "fp8_128x128_e5m2": (e5m2, "real", (128, 128)),
    "int8_row": (np.int8, "real", "row"),
    "int4_g128": (ml_dtypes.int4, "own", (1, 128)),
    "mxfp8": (e4m3, "mx", (1, 32)),
    "mxfp8_e5m2": (e5m2, "mx", (1, 32)),
    "mxfp6": (e3m2, "mx", (1, 32)),
    "mxfp6_e2m3": (e2m3, "mx", (1, 32)),
    "mxfp4": (e2m1, "mx", (1, 32)),
    "nvfp4": (e2m1, "nv", (1, 16)),
}
"""Each format's element, its kind of scale and its block."""


@np.errstate(all="ignore")
def quantized(x, format, *, swizzle=False, global_scale=None):
    """What `ws.quantize` must give, bit for bit but for the payload of a NaN scale."""
    element, kind, block = RULES[format]
    limits = (ml_dtypes.iinfo if "int" in element.__name__ else ml_dtypes.finfo)(element)
    wide, largest = np.atleast_2d(x).astype(np.float32), np.float32(limits.max)
    *batch, rows, k = (max(extent, 1) for extent in wide.shape)
    mode = {"tensor": (prod(batch), rows, k), "row": (1, k)}.get(block, block)
    given = None if global_scale is None else np.array(global_scale, np.float32).reshape(())
    amax = np.abs(wide).max(initial=0) if block == "tensor" else _block_maxima(np.abs(wide), mode)
    finite, fields = np.isfinite(amax), {}

    if kind == "mx":
        exponent = np.floor(np.log2(amax.astype(np.float64))) - np.floor(np.log2(largest))
        scale = np.where(finite, np.clip(exponent, -127, 127) + 127, 255).astype(np.uint8).view(e8m0)
    elif kind == "nv":
        top = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        fresh = max(top / np.float32(6 * 448), 2.0**-117) if top else 1
        fields["global_scale"] = g = np.array(fresh, np.float32) if given is None else given
        scale = np.where(amax == 0, 1, np.clip(amax / (largest * g), 2.0**-9, 448))
        scale = np.where(finite, scale, np.nan).astype(e4m3)
    elif given is not None:
        scale, finite = given, np.True_
    else:
        stored = x.dtype if kind == "own" else np.float32
        scale = np.where(amax == 0, 1, np.maximum(amax / largest, 2.0**-24 if stored == np.float16 else _LEAST))
        scale = np.where(finite, scale, np.nan).astype(stored)

    def spread(blocks):
        return blocks if block == "tensor" else _spread(blocks, mode, wide.shape)

    ratio = wide / spread(scale.astype(np.float32) * fields.get("global_scale", np.float32(1)))
    ratio = np.clip(np.rint(ratio) if "int" in element.__name__ else ratio, float(limits.min), float(limits.max))
    data = np.where(spread(finite), np.where(np.isfinite(wide), ratio, np.nan), 0).astype(element).reshape(x.shape)
    if limits.bits < 8:
        fields["element"], data = element, data.view(np.uint8) & (1 << limits.bits) - 1
        data = packed(data, 4) if limits.bits == 4 else data
    elif data.dtype != np.int8:
        data.view(np.uint8)[np.isnan(data)] = 0x7F

    if swizzle:
        scale = swizzled(scale)
    elif block == "tensor":
        scale = scale if x.size else np.empty(0, np.float32)
    elif x.ndim == 1:
        scale = scale[0]
    data, scale = np.array(data, order="C"), np.array(scale, order="C")
    return ws.ScaledOperand(data, scale, mode, SWIZZLED if swizzle else LINEAR, k_axis=-1, **fields)


@np.errstate(all="ignore")
def values(q):
    """What any operand of NumPy arrays stands for, in float64."""
    arrays = q.arrays()
    data = arrays["quantized"]
    is_packed = q.element is not None and q.element.width <= 4 and data.dtype != q.element.numpy
    by_columns = is_packed and data.ndim > 1 and data.strides[-2] == 1 != data.strides[-1]
    is_turned = data.ndim > 1 and (q.k_axis == -2 or (q.k_axis is None and by_columns))
    data = data.swapaxes(-1, -2) if is_turned else data
    data = unpacked(data.view(np.uint8), q.element.width) if is_packed else data
    result = np.atleast_2d(data if q.element is None else data.view(q.element.numpy)).astype(np.float64)

    shared, *mode = (1, 1, *q.mode)[-3:]
    *batch, rows, k = result.shape
    blocks = (*([1] * len(batch) if shared > 1 else batch), -(-rows // mode[0]), -(-k // mode[1]))
    groups = arrays.get("group_index", np.arange(k) // mode[1])

    def spread(x):
        return x.astype(np.float64).reshape(blocks)[..., np.arange(rows) // mode[0], :][..., groups]

    scale = arrays["scale"] if q.scale_element is None else arrays["scale"].view(q.scale_element.numpy)
    scale = spread(unswizzled(scale, blocks) if q.swizzle is SWIZZLED else scale)
    zeros = arrays.get("zeros")
    if zeros is None:
        result = result * scale
    else:
        result = (result - spread(zeros)) * scale if zeros.dtype.kind in "iu" else result * scale + spread(zeros)
    if (g := arrays.get("global_scale")) is not None:
        result = result * (g.reshape(()) if g.size == 1 else g[..., None]).astype(np.float64)
    if "order" in arrays:
        result = result[..., np.argsort(arrays["order"])]
    result = result.reshape(data.shape)
    return result.swapaxes(-1, -2) if is_turned else result


def put(device, q):
    return replace(q, **{name: device.put(x) for name, x in q.arrays().items()})


def get(device, q):
    return replace(q, **{name: device.get(x) for name, x in q.arrays().items()})


def packed(codes, bits):
    """Bytes that each hold several codes of the last axis, the first lowest."""
    count = 8 // bits
    return sum((codes[..., i::count].astype(np.uint8) & (1 << bits) - 1) << i * bits for i in range(count))


def unpacked(stored, bits):
    codes = np.stack([stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return codes.reshape(*stored.shape[:-1], stored.shape[-1] * 8 // bits)


def swizzled(scale):
    """(..., rows, blocks) as (..., all of a batch's), in tiles of 128 x 4 that are padded with zero bytes."""
    *batch, rows, blocks = scale.shape
    tiles = np.zeros((*batch, -(-rows // 128) * -(-blocks // 4) * 512), scale.dtype)
    tiles.view(np.uint8)[...] = 0
    tiles[..., _offsets(rows, blocks)] = scale
    return tiles


def unswizzled(tiles, shape):
    *batch, rows, blocks = shape
    return tiles.reshape(*batch, -(-rows // 128) * -(-blocks // 4) * 512)[..., _offsets(rows, blocks)]


def _offsets(rows, blocks):
    r, c = np.ogrid[:rows, :blocks]
    return (r // 128 * -(-blocks // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4


def _block_maxima(magnitudes, mode):
    *batch, rows, k = magnitudes.shape
    padded = np.pad(magnitudes, [(0, 0)] * len(batch) + [(0, -rows % mode[0]), (0, -k % mode[1])])
    return padded.reshape(*batch, -(-rows // mode[0]), mode[0], -(-k // mode[1]), mode[1]).max((-3, -1))


def _spread(blocks, mode, shape):
    return blocks[..., np.arange(shape[-2]) // mode[0], :][..., np.arange(shape[-1]) // mode[1]]
