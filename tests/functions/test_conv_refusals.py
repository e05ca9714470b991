"""What a convolution refuses, before it launches anything."""

import re
from dataclasses import replace

import numpy as np
import pytest

import warpsmith as ws
from tests.convolutions import stored
from tests.quantized import e4m3, e8m0, quantized
from tests.support import f16, f32, integers

X, W, Y = (stored(integers(*shape)) for shape in ((2, 8, 5, 6), (16, 8, 3, 3), (2, 16, 3, 4)))
ROWS, TABLE = integers(60, 8), np.arange(60).reshape(2, 5, 6)
SCALED = quantized(integers(16, 128, dtype=f32), "int4_g128")
BYTES = np.moveaxis(X, 1, -1).view(np.uint8)
SIZES = "`input` is (2, 8, 5, 6) and `weight` is (16, 8, 3, 3)"


def forward(input=X, weight=W, **options):
    return lambda: ws.conv2d(input, weight, **options)


def transposed(input=Y, **options):
    return lambda: ws.conv_transpose2d(input, W, **options)


def dgrad(size=X.shape, gradient=Y, **options):
    return lambda: ws.conv_dgrad(size, W, gradient, **options)


def wgrad(size=W.shape, input=X, **options):
    return lambda: ws.conv_wgrad(input, size, Y, **options)


def mxfp8(*shape):
    return quantized(np.zeros(shape, f32), "mxfp8")


def repeated(*shape):
    return np.broadcast_to(X[0, 0, 0, :1], shape)


VALUES = {
    "`stride` is 0, and must be 1 to 65536": forward(stride=0),
    "`dilation` is (1, 70000), and must be 1 to 65536": forward(dilation=(1, 70000)),
    "`padding` is -1, and must be 0 to": forward(padding=-1),
    "`groups` is 0, and must be 1 or more": forward(groups=0),
    f"{SIZES}, so `stride` must have one number or 2, and it is (1, 1, 1)": forward(stride=[1, 1, 1]),
    "`padding` must be 'same', 'valid', an int or one int for each axis, not 'full'": forward(padding="full"),
    "padding='same' needs a stride of 1, not (1, 2)": forward(padding="same", stride=(1, 2)),
    f"{SIZES}. The dilated filter spans (7, 7), which is more than the padded input's (5, 6)": forward(dilation=3),
    f"{SIZES}. With groups=2, `input` must have 16 channels, on its axis 1": forward(groups=2),
    "`input` must have 8 channels, on its axis 0": forward(X[0, :5]),
    f"{SIZES}. The filter's first axis must be a multiple of groups=3": forward(groups=3),
    f"{SIZES}. Images must be (N, C, W) or (C, W), and the filter (K, C / groups, W)": lambda: ws.conv1d(X, W),
    "`input` is (5, 6) and `weight` is (16, 8, 3, 3). Images must be (N, C, H, W)": forward(X[0, 0]),
    "(2, 8, 0, 6) and `weight` is (16, 8, 3, 3), and no spatial axis may be empty": forward(X[:, :, :0], padding=2),
    "(16, 8, 0, 3), and no spatial axis may be empty": forward(weight=W[:, :, :0]),
    "The padded input is (3, 1073741824), and each must be under 2^30": forward(repeated(1, 8, 3, 2**30)),
    "has an extent near 2^31; split it": forward(repeated(2**20, 8, 64, 64)),
    "is on the host, so it would run in the simulator": forward(repeated(64, 8, 512, 512)),
    "`padding` is 'same', and a transposed convolution needs numbers": transposed(padding="same"),
    "`output_padding` is (0, 2), and each must be less than its axis's `stride` or `dilation`, which are (2, 2) and "
    "(1, 1)": transposed(stride=2, output_padding=(0, 2)),
    "so with padding=(3, 3) the result's size would be (-1, 0); pad less": transposed(padding=3),
    "`input` must have 16 channels": transposed(X),
    "`bias` is (16,), and must be (8,): one for each channel of the result": transposed(bias=integers(16)),
    "That convolution gives (2, 16, 5, 5), which `grad_output` must be too": dgrad((2, 8, 7, 7)),
    "That convolution gives (3, 16, 3, 4)": dgrad((3, 8, 5, 6)),
    "`input_size` must have 8 channels": dgrad((2, 7, 5, 6)),
    "`input_size` is (2, 8, -5, 6), and must be 0 or more": dgrad((2, 8, -5, 6)),
    "`weight_size` is (16, 8, 2, 2). That convolution gives (2, 16, 4, 5)": wgrad((16, 8, 2, 2)),
    "with one to three spatial axes": wgrad((16, 8)),
    "`input` is (8, 5, 6) and `grad_output` is (2, 16, 3, 4)": wgrad(input=X[0]),
    "`bias` is (16, 1, 1), and must be (16,)": forward(bias=integers(16, 1, 1)),
    "`alpha` is (16,), and the product is (2, 16, 3, 4). A value for each channel is (16, 1, 1)": forward(
        alpha=integers(16)
    ),
    "`beta` scales `c`, and there is none": forward(beta=1),
    "`out` is (1, 16, 3, 4), and must be (2, 16, 3, 4)": forward(out=Y[:1]),
    "`out` is read-only": forward(out=repeated(*Y.shape)),
    "`out` overlaps `input`": forward(weight=W[:8], padding=1, out=X),
    "`out` overlaps `grad_output`": lambda: ws.conv_dgrad(
        (1, 16, 3, 4), repeated(16, 16, 1, 1), Y[:1], out=Y[:1, ::-1]
    ),
    "`out` overlaps `input_scale`": forward(input_scale=Y[0, :8, 0, 0], out=Y),
    "`out` overlaps `c`": forward(c=Y[::-1], out=Y),
    "`activation` must be one of": forward(activation="swish"),
    "`input_activation` must be one of": forward(input_activation=["relu"]),
    "`input_scale` is (8, 1, 1), and must be (8,): one for each channel": forward(input_scale=integers(8, 1, 1)),
    "`precision` is 'tf32', and for bf16 it must be left out": forward(precision="tf32"),
    "`max_sms` must be a positive int": forward(max_sms=0),
    "(0, 8, 5, 6) by (16, 8, 3, 3) is empty; there is nothing to reduce": forward(X[:0], epilogue=lambda y: y.sum()),
    "`out` is (2, 16, 3, 4), and must be (2, 3, 4, 16). A quantised result": forward(out=mxfp8(2, 16, 3, 4)),
    "`out` is quantised, so it must not be reduced": forward(out_dtype="mxfp8", epilogue=lambda y: y.sum(0)),
    "must not be reduced, permuted": forward(out_dtype="mxfp8", epilogue=lambda y: y.permute(0, 2, 3, 1)),
    "(2, 3, 4, 15), and `out_dtype` has two elements to a byte": forward(weight=W[:15], out_dtype="nvfp4"),
    "'fp8_row', whose scales need more than a tile": forward(out_dtype="fp8_row"),
    "each element would have a scale of its own": wgrad((16, 1, 3, 3), groups=8, out_dtype="mxfp8"),
    "`out.scale` overlaps `input`": forward(out=replace(mxfp8(2, 3, 4, 16), scale=BYTES[:, :3, :4, :1].view(e8m0))),
    "indexed by (2, 5, 6) along axis 1. In a convolution only an image": forward(ws.Indexed(ROWS, TABLE, 1)),
    "indexed by (5, 6) along axis 0": forward(ws.Indexed(ROWS, TABLE[0], 0)),
    "`input_bias` is (60, 8), indexed by": forward(input_bias=ws.Indexed(ROWS, TABLE, 0)),
    "`weight` has a filter's shape, and only images": forward(weight=ws.Indexed(ROWS, np.zeros((16, 3, 3), int), 0)),
    "`out` has a filter's shape": wgrad(out=ws.Indexed(ROWS, np.zeros((16, 3, 3), int), 0)),
    "`c` is indexed, and picks (1, 16, 3, 4)": forward(c=ws.Indexed(integers(60, 16), TABLE[:1, :3, :4], 0)),
}

TYPES = {
    "`stride` must be an int or a tuple of ints, not 1.0": forward(stride=1.0),
    "`padding` must be an int or a tuple of ints, not ([1, 0], [1, 0])": forward(padding=[[1, 0], [1, 0]]),
    "`groups` must be an int, not (1,)": forward(groups=(1,)),
    "`groups` must be an int, not None": forward(groups=None),
    "`input_size` must be an int or a tuple of ints, not an array of (2, 8, 5, 6)": dgrad(X),
    "`weight` must be a torch, CuPy, NumPy or other DLPack array": forward(weight=None),
    "`input_scale` must be a torch, CuPy, NumPy or other DLPack array": forward(input_scale=2.0),
    "`input` is bf16 and `weight` is f16, and they must be both": forward(weight=W.astype(f16)),
    "`input` is e4m3 and `weight` is e4m3": forward(X.astype(e4m3), W.astype(e4m3)),
    "`weight` is a ScaledOperand, and a convolution takes plain arrays; use `ws.dequantize`": forward(weight=SCALED),
    "`c` is a ScaledOperand, and a convolution takes plain arrays": forward(c=SCALED),
    "`input` is a list, and a convolution takes plain arrays; stack it": forward(list(X)),
    "`out` must be bf16 or f32": forward(out=Y.astype(f16)),
    "`input` is i8, and only floats take": forward(X.astype(np.int8), W.astype(np.int8), input_activation="relu"),
    "`input_bias` is i8, and must be bf16, f16, f32 or f64": forward(input_bias=integers(8, dtype=np.int8)),
    "`input.index` is f32, and must be int32 or int64": forward(ws.Indexed(ROWS, TABLE.astype(f32), 0)),
}


@pytest.mark.parametrize("message", VALUES | TYPES)
def test_it_is_refused_and_nothing_is_written(message):
    before = [x.copy() for x in (X, Y)]
    with pytest.raises(ValueError if message in VALUES else TypeError, match=re.escape(message)):
        (VALUES | TYPES)[message]()
    assert all(map(np.array_equal, before, (X, Y)))
