"""2:4 matrices by NumPy alone, and ways to run each of their operators."""

from dataclasses import replace

import numpy as np

import warpsmith as ws
from tests import quantized
from tests.forcing import forced
from tests.support import bf16, f16, integers
from warpsmith.functions import posing
from warpsmith.functions.matmul import request
from warpsmith.operators.sparse.two_four_operators import form_of, on_any_card, on_hopper

FORMATS = {
    "mxfp8": (quantized.e4m3, 64),
    "mxfp6": (quantized.e3m2, 32),
    "mxfp4": (quantized.e2m1, 32),
    "nvfp4": (quantized.e2m1, 16),
    "nvfp4_32": (quantized.e2m1, 32),
    "int4": (ws.dtypes.i4.numpy, 128),
    "fp8_256": (quantized.e4m3, 256),
}
"""Each one's element, and the columns that share a scale."""

KINDS = {
    "bf16": (bf16, bf16, False, None),
    "f16": (f16, f16, False, None),
    "int8": (np.int8, np.uint8, False, None),
    "fp8": (quantized.e4m3, quantized.e5m2, False, None),
    "fp8_fast": (quantized.e4m3, quantized.e4m3, False, "fp8_fast"),
    "fp8_blocks": ("fp8_256", "fp8_256", False, None),
    "int8_f16": (np.int8, f16, False, None),
    "int4_bf16": ("int4", bf16, False, None),
    "nvfp4_bf16": ("nvfp4", bf16, False, None),
    "bf16_mxfp6": (bf16, "mxfp6", False, None),
    "mxfp8_mxfp4": ("mxfp8", "mxfp4", False, None),
    "nvfp4_paired": ("nvfp4_32", "nvfp4_32", True, None),
    "nvfp4_paired_f16": ("nvfp4_32", f16, True, None),
}
"""A's type or format, B's, whether A is paired, and the precision."""


def pruned(*shape, dtype=bf16, paired=False):
    """Small whole numbers, with every pattern. Some of those that are kept are zeros too."""
    width = 2 if paired else 1
    ranks = np.random.default_rng(shape).random((*shape[:-1], shape[-1] // width // 4, 4)).argsort(-1)
    mask = (ranks < 2).reshape(*shape[:-1], shape[-1] // width).repeat(width, -1)
    numbers = integers(*shape, dtype=np.float32) * mask
    return (abs(numbers) if np.dtype(dtype).kind == "u" else numbers).astype(dtype)


def scaled(numbers, name, swizzle=False):
    """A ScaledOperand with those elements, and scales of 1/2, 1 or 2."""
    (element, block), fields = FORMATS[name], {}
    data, bits = numbers.astype(np.float32).astype(element), ws.dtypes.dtype(element).width
    if bits < 8:
        data, fields["element"] = data.view(np.uint8) & (1 << bits) - 1, element
    shape = *numbers.shape[:-1], -(-numbers.shape[-1] // block)
    scale = 2.0 ** np.random.default_rng(shape).integers(-1, 2, shape)
    scale = scale.astype({"mx": quantized.e8m0, "nv": quantized.e4m3, "in": bf16, "fp": np.float32}[name[:2]])
    if name.startswith("nv"):
        fields["global_scale"] = np.array(0.5, np.float32)
    data, scale = quantized.packed(data, 4) if bits == 4 else data, quantized.swizzled(scale) if swizzle else scale
    return ws.ScaledOperand(data, scale, (1, block), quantized.SWIZZLED if swizzle else quantized.LINEAR, **fields)


def operands(kind, m, n, k):
    """A, and an (N, K) weight. As on Blackwell, the scales of a paired product are swizzled."""
    *kinds, paired, _ = KINDS[kind]
    return [
        scaled(x, one, paired) if isinstance(one, str) else (abs(x) if one is np.uint8 else x).astype(one)
        for x, one in zip(
            (pruned(m, k, dtype=np.float32, paired=paired), integers(n, k, dtype=np.float32)), kinds, strict=True
        )
    ]


def values(x):
    return quantized.values(x) if isinstance(x, ws.ScaledOperand) else x.astype(np.float64)


def put(device, x):
    if isinstance(x, ws.ScaledOperand):
        return replace(x, **{name: device.put(array) for name, array in x.arrays().items()})
    return device.put(x)


def operators(problem, cc):
    """Those written for that card. An H100 and the simulator run their very source."""
    offer = on_hopper(form_of(problem, cc)) if cc == 90 else on_any_card(form_of(problem, cc), cc)
    return [x for x in offer if not x.objection(problem)]


def on_card(cc):
    return forced(lambda problem, device: min(operators(problem, cc), key=lambda x: x.seconds(problem, device)))


def posed(a, b, out_dtype=None, precision=None):
    return posing.pose(*request(a, b), (out_dtype, precision))
