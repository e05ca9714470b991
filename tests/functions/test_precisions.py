"""Every type that `matmul` takes, on whichever kernel serves it."""

import itertools

import numpy as np
import pytest

import warpsmith as ws
from tests.support import assert_exact, bf16, f32, integers, laid_out, product

f64, i8, u8, i32 = map(np.dtype, (np.float64, np.int8, np.uint8, np.int32))
MAJORS = list(itertools.product(("row", "column"), repeat=2))
ERRORS = {"f32": 1e-6, "tf32": 3.3e-4, "3xtf32": 6e-7, "bf16x9": 4e-7, "f64": 2e-15}
"""Relative, in the 2-norm, for K up to a few hundred. Truncating to tf32 instead of rounding would give 7e-4."""


def normal(*shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def any_bytes(*shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape).astype(dtype)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("majors", MAJORS, ids="-".join)
@pytest.mark.parametrize("precision", ERRORS)
def test_floats_keep_their_precision(device, precision, majors):
    dtype = f64 if precision == "f64" else f32
    a, b = laid_out(normal(70, 100, dtype=dtype), majors[0]), laid_out(normal(100, 44, dtype=dtype, seed=1), majors[1])
    result = device.get(ws.matmul(device.put(a), device.put(b), precision=precision))
    assert result.dtype == dtype
    assert error(result, product(a, b)) < ERRORS[precision]


def test_f32_is_exact_by_default(device):
    a, b = np.full((8, 8), 1 + 2**-23, f32), np.eye(8, dtype=f32)
    assert_exact(device.get(ws.matmul(device.put(a), device.put(b))), product(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["3xtf32", "bf16x9"])
def test_an_emulated_sum_of_positive_terms_does_not_drift(precision):
    import torch

    a, b = (torch.rand(256, 16384, device="cuda") for _ in range(2))
    exact = a.double() @ b.double().T
    assert ((ws.matmul(a, b.T, precision=precision) - exact) / exact).mean().abs() < 1e-6


@pytest.mark.parametrize("majors", MAJORS, ids="-".join)
@pytest.mark.parametrize("types", [(i8, i8), (u8, i8), (i8, u8), (u8, u8)], ids=lambda x: f"{x[0]}-{x[1]}")
def test_bytes_give_exact_int32(device, types, majors):
    a = laid_out(any_bytes(70, 300, dtype=types[0]), majors[0], fill=77)
    b = laid_out(any_bytes(300, 44, dtype=types[1], seed=1), majors[1], fill=77)
    result = device.get(ws.matmul(device.put(a), device.put(b)))
    assert result.dtype == i32
    assert_exact(result, product(a, b))


@pytest.mark.parametrize("majors", MAJORS[1:3], ids="-".join)
@pytest.mark.parametrize("types", [(i8, i8), (u8, i8)], ids=lambda x: f"{x[0]}-{x[1]}")
def test_int4_is_two_to_a_byte_along_k(device, types, majors):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 16, (rows, 300)) - 8 * (dtype == i8) for rows, dtype in zip((70, 44), types, strict=True))
    a_bytes, b_bytes = ((x[:, ::2] & 15 | x[:, 1::2] << 4).astype(t) for x, t in zip((a, b), types, strict=True))
    operands = laid_out(a_bytes, majors[0], fill=77), laid_out(b_bytes.T, majors[1], fill=77)
    assert_exact(device.get(ws.matmul(*map(device.put, operands), precision="int4")), product(a, b.T))


def test_an_int32_result_keeps_every_bit_through_an_epilogue(device):
    a, b, bias = np.full((8, 2048), 127, i8), np.full((2048, 16), 127, i8), np.arange(16, dtype=i32)
    result = ws.matmul(device.put(a), device.put(b), bias=device.put(bias), activation="relu")
    assert_exact(device.get(result), product(a, b) + bias)


@pytest.mark.parametrize("out_dtype", [i8, u8, bf16, f32], ids=str)
def test_bytes_are_scaled_rounded_and_saturated(device, out_dtype):
    a, b = any_bytes(40, 64, dtype=i8), any_bytes(64, 80, dtype=i8, seed=1)
    expected = product(a, b) / 256
    if out_dtype.kind in "iu":
        expected = np.clip(np.rint(expected), np.iinfo(out_dtype).min, np.iinfo(out_dtype).max)
    assert_exact(device.get(ws.matmul(device.put(a), device.put(b), alpha=1 / 256, out_dtype=out_dtype)), expected)


def test_an_f64_epilogue_is_in_f64(device):
    a, b, c = normal(40, 24, dtype=f64), normal(24, 40, dtype=f64, seed=1), normal(40, 40, dtype=f64)
    a_, b_, c_ = map(device.put, (a, b, c))
    results = ws.matmul(a_, b_, c=c_, alpha=0.1, beta=1 / 3, activation="silu", epilogue=lambda x: (x, x.sum(1)))
    x = 0.1 * a @ b + c / 3
    for result, expected in zip(results, (y := x / (1 + np.exp(-x)), y.sum(1)), strict=True):
        assert error(device.get(result), expected) < 1e-14


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.slow
def test_a_long_k_is_split_on_the_general_kernel_too(device, dtype):
    a, b = integers(2, 9, 330, dtype=dtype), integers(2, 330, 13, dtype=dtype, seed=1)
    a_, b_, x = device.put(a), device.put(b), product(a, b)
    args = ws.GemmArguments(a_, b_, device.put(x.astype(dtype)), dtype)
    assert "parallelsplitk" in ws.get_operators(args)[0].metadata.operator_name
    assert_exact(device.get(ws.gated_matmul(a_, b_, b_, activation="identity")), x * x)
    assert_exact(device.get(ws.matmul(a_, b_, epilogue=lambda y: y.max(-1))), x.max(-1))


KINDS = [(f32, "f32"), (f32, "tf32"), (f32, "3xtf32"), (f32, "bf16x9"), (f64, None), (i8, None)]


@pytest.mark.parametrize(("dtype", "precision"), KINDS, ids=str)
def test_awkward_operands_in_every_precision(device, dtype, precision):
    """Odd sizes, general strides, a column-major output, gating, an empty K, and a NaN behind a beta of 0."""
    a, b = integers(2, 19, 74, dtype=dtype)[..., ::2], integers(37, 21, dtype=dtype, seed=1)
    a_, b_, out_dtype = device.put(a), device.put(b), i32 if dtype == i8 else dtype
    out, nan = device.put(np.zeros((2, 21, 19), out_dtype).mT), device.put(np.full((19, 21), np.nan, f32))
    assert_exact(device.get(ws.matmul(a_, b_, out=out, c=nan, beta=0, precision=precision)), x := product(a, b))
    assert_exact(device.get(ws.gated_matmul(a_, b_, b_, activation="relu", precision=precision)), np.maximum(x, 0) * x)
    assert_exact(device.get(ws.matmul(a_[..., :0], b_[:0], precision=precision)), np.zeros_like(x))


@pytest.mark.parametrize("target", ["75", "80"])
@pytest.mark.parametrize(("dtype", "precision"), [(np.dtype(np.float16), None), (bf16, None), *KINDS], ids=str)
def test_the_operators_of_older_cards_run_on_hopper(device, target, dtype, precision):
    a, b = integers(70, 50, dtype=dtype), integers(50, 44, dtype=dtype, seed=1)
    out = device.put(np.zeros((70, 44), i32 if dtype == i8 else dtype))
    accumulator = {i8: i32, f64: f64}.get(dtype, f32)
    args = ws.GemmArguments(device.put(a), device.put(b), out, accumulator, performance=ws.GemmControls(precision))
    (operator,) = ws.get_operators(args, target_sm=target, limit=1)
    assert operator.metadata.operator_name.count(f".sm{target}")
    operator.run(args)
    assert_exact(device.get(out), product(a, b))
