"""Quantised operands whose products sum exactly in f32, in any order and by any route."""

from dataclasses import replace

import numpy as np

import warpsmith as ws
from tests import quantized
from tests.support import assert_exact, integers, laid_out
from warpsmith import dtypes as t
from warpsmith.formats import FORMATS, Format

MORE_FORMATS = {
    "e5m2_row": replace(FORMATS["fp8_row"], element=t.e5m2),
    "nvfp4_swizzled": replace(FORMATS["nvfp4"], swizzled=True),
    "mxfp8_swizzled": replace(FORMATS["mxfp8"], swizzled=True, element=t.e5m2),
    "mxfp6_e2m3": replace(FORMATS["mxfp6"], element=t.e2m3),
    "fp4_1x16_e8m0": replace(FORMATS["mxfp4"], block=(1, 16)),
    "fp4_row": Format(t.e2m1, 4, t.f32, (1, 0)),
    "fp4_unpacked": Format(t.e2m1, 8, t.e8m0, (1, 32)),
    "u4_zeros": Format(t.u4, 4, t.f16, (1, 64), zeros=t.u8),
    "u4_row_zeros": Format(t.u4, 4, t.f16, (1, 0), zeros=t.u8),
    "i4_offsets": Format(t.i4, 4, t.bf16, (1, 32), zeros=t.bf16),
    "i4_row": Format(t.i4, 4, t.f32, (1, 0)),
    "i4_g48": Format(t.i4, 4, t.f32, (1, 48)),
    "i4_g6": Format(t.i4, 4, t.f32, (3, 6)),
    "i2": Format(t.i2, 2, t.f16, (1, 64)),
    "u2_zeros": Format(t.u2, 2, t.f16, (1, 16), zeros=t.i32),
    "i8_g128": Format(t.i8, 8, t.f16, (1, 128)),
    "u8_zeros": Format(t.u8, 8, t.f32, (1, 128), zeros=t.u8),
    "u4_indexed": Format(t.u4, 4, t.f16, (1, 32), zeros=t.u8, indexed=True),
}


def operand(kind, *shape, seed=0):
    """(..., rows, K): an array of a type, or a ScaledOperand of a format. Rows are padded to be aligned."""
    if not isinstance(form := (FORMATS | MORE_FORMATS).get(kind, kind), Format):
        return laid_out(integers(*shape, dtype=t.dtype(kind).numpy, seed=seed), fill=1)
    (*batch, rows, k), random, element = shape, np.random.default_rng([seed, *shape]), form.element
    if element in (t.e4m3, t.e5m2, t.e3m2):
        codes = (integers(*shape, dtype=np.float32, seed=seed) / 2).astype(element.numpy).view(np.uint8)
    else:
        codes = random.integers(0, 2**element.width, shape, np.uint8)
    fields = {"element": element} if element.width < 8 and (form.bits < 8 or element.width == 6) else {}
    data = quantized.packed(codes, form.bits) if fields else codes.view(element.numpy)
    mode = form.block[0] or max(rows, 1), form.block[1] or max(k, 1)
    blocks = (*batch, -(-rows // mode[0]), -(-k // mode[1]))
    scale = (2.0 ** random.integers(-1, 2, blocks)).astype(form.scale.numpy)
    if form.zeros:
        fields["zeros"] = random.integers(0, 2**element.width, blocks).astype(form.zeros.numpy)
    if form.global_scale:
        fields["global_scale"] = np.full(1, 0.25, np.float32)
    if form.indexed:
        fields["group_index"] = random.integers(0, blocks[-1], k, np.int32)
    layout = (quantized.swizzled(scale), mode, quantized.SWIZZLED) if form.swizzled else (scale, mode, quantized.LINEAR)
    return ws.ScaledOperand(laid_out(data, fill=1), *layout, k_axis=-1, **fields)


def values(x):
    return quantized.values(x) if isinstance(x, ws.ScaledOperand) else x.astype(np.float64)


def put(device, x):
    return quantized.put(device, x) if isinstance(x, ws.ScaledOperand) else device.put(x)


def check_product(device, a, w, **options):
    """Of `a` and the transpose of `w`."""
    result = ws.matmul(put(device, a), put(device, w).mT, out_dtype="f32", **options)
    assert_exact(device.get(result), values(a) @ values(w).mT)
