"""The fused products, by each of their methods."""

import numpy as np
import pytest

import warpsmith as ws
from tests import fusions
from tests.attentions import normal
from tests.forcing import watched
from tests.fusions import by, unit, wide
from tests.support import assert_exact, bf16, called, f16, f32, integers, laid_out

slow, gpu = pytest.mark.slow, pytest.mark.gpu
SMALL = "tile64x32x128"
"""Rows of a few dozen columns then have several pieces, and there are few warps to simulate."""


def assert_weights(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(wide(actual), expected, rtol=2 * unit(actual.dtype) + 3e-5, atol=1e-7)


# Softmax


@pytest.mark.parametrize("method", ["rescale", "recompute"])
def test_softmax_of_masked_huge_and_undefined_scores(device, method):
    a, b, bias = integers(2, 9, 16), integers(16, 75), np.zeros((9, 75), f32)
    bias[0], bias[1, :64], bias[2, 1:], bias[3] = -np.inf, -np.inf, -np.inf, -1e5
    bias[4, 70], bias[5, 3], bias[6, 40] = 3e38, np.nan, np.inf
    with by(method, SMALL):
        weights, lse = called(device, ws.matmul_softmax, a, b, alpha=0.25, bias=bias, return_lse=True)
    expected, expected_lse = fusions.softmax(fusions.scores(a, b, 0.25, bias))
    assert_weights(weights, expected)
    np.testing.assert_allclose(lse, expected_lse, rtol=1e-6, atol=1e-5)
    assert not weights[:, 0].any() and (lse[:, 0] == -np.inf).all() and np.isnan(wide(weights[:, 5:7])).all()


@pytest.mark.parametrize("method", ["rescale", "recompute"])
def test_scores_are_not_rounded_to_the_results_type(device, method):
    """They lie near 1000, where bf16 has steps of 4."""
    a, b, bias = integers(5, 16), integers(16, 40), np.full(40, 1000, f32)
    with by(method, SMALL):
        (weights,) = called(device, ws.matmul_softmax, a, b, alpha=0.125, bias=bias)
    assert_weights(weights, fusions.softmax(fusions.scores(a, b, 0.125))[0])


@gpu
@pytest.mark.parametrize("method", ["rescale", "recompute"])
def test_a_huge_scaled_score_still_weighs_one(device, method):
    with by(method):
        (weights,) = called(device, ws.matmul_softmax, normal(300, 64), normal(64, 500), alpha=1e9 / 3)
    np.testing.assert_allclose(wide(weights).sum(-1), 1, atol=1e-2)


# Top k


@pytest.mark.parametrize(("method", "k"), [("select", 1), ("select", 3), ("select", 8), ("store", 2), ("store", 20)])
def test_ties_go_to_the_left_and_nan_comes_first(device, method, k):
    a, b, bias = integers(7, 2), integers(2, 70), np.zeros((7, 70), f32)
    a[0], bias[0, ::2], bias[1], bias[2, 2:], bias[3, [66, 9]] = 0, -0.0, -np.inf, -np.inf, [np.nan, -np.nan]
    with by(method, SMALL):
        weights, indices = called(device, ws.matmul_topk_softmax, a, b, k, alpha=-1.0, bias=bias, out_dtype="f32")
    expected, columns = fusions.top_k(fusions.scores(a, b, -1, bias), k)
    np.testing.assert_array_equal(indices, columns.astype(np.int32), strict=True)
    assert_weights(weights, expected)
    assert list(indices[0]) == list(indices[1]) == list(range(k)) and indices[3, 0] == 9


def test_a_router_feeds_a_layer_of_experts(device):
    x, router, gate, down = integers(6, 16), integers(16, 4), integers(4, 16, 16), integers(4, 8, 16)
    weights, experts = ws.matmul_topk_softmax(device.put(x), device.put(router), 2, out_dtype="f32")
    layer = ws.moe(device.put(x), experts, weights, device.put(gate), None, device.put(down), activation="relu")
    shares, chosen = fusions.top_k(fusions.scores(x, router), 2)
    both = np.einsum("th,tkhi->tki", wide(x), wide(gate)[chosen])
    hidden = wide((np.maximum(both[..., :8], 0) * both[..., 8:]).astype(bf16))
    expected = np.einsum("tk,tki,tkih->th", shares, hidden, wide(down)[chosen])
    np.testing.assert_allclose(wide(device.get(layer)), expected, atol=abs(expected).max() / 100)


# Norm


def assert_normed(actual, rows, b1, dtype):
    """Each term is rounded once."""
    slack = 4 * max(unit(dtype), 1e-4) * np.sqrt(rows**2 @ wide(b1) ** 2) + 1e-5
    assert (abs(wide(actual) - rows @ wide(b1)) <= slack).all()


@pytest.mark.parametrize(
    ("method", "dtype", "mean", "step"),
    [("weights", f16, 1024, 1), ("weights", bf16, -(2**20), 2**13), ("rows", f16, 1024, 1), ("rows", f32, 2**15, 16)],
)
def test_the_variance_survives_a_large_mean(device, method, dtype, mean, step):
    """Summed in f32, the mean of the squares less the square of the mean would be off by up to several percent."""
    a, b0, b1 = np.eye(6, dtype=dtype), (step * integers(6, 100, dtype=f32)).astype(dtype), normal(100, 9, dtype=dtype)
    b0[0], weight, bias0 = 0, normal(100, dtype=dtype), np.full(100, mean, f32)
    with by(method, *[SMALL] * (dtype != f32)):
        (out,) = called(device, ws.matmul_norm_matmul, a, b0, b1, bias0=bias0, norm_weight=weight, out_dtype="f32")
    assert_normed(out, fusions.normed(b0, norm_weight=weight), b1, dtype)
    assert not out[0].any()  # it has no spread


@pytest.mark.parametrize(
    ("method", "norm"), [("epilogues", "rms"), ("weights", "layer"), ("rows", "layer"), ("rows", "rms")]
)
def test_the_residual_stream_is_updated_in_place(device, method, norm):
    a, b0, b1, stream = integers(2, 9, 16), integers(16, 40), normal(40, 11), integers(2, 9, 40)
    affine = {"norm_weight": normal(40)} | ({"norm_bias": normal(40, seed=1)} if norm == "layer" else {})
    hidden, held = fusions.scores(a, b0, bias=stream), device.put(stream.copy())
    options = {name: device.put(x) for name, x in affine.items()} | {"norm": norm, "eps": 3.0, "out_dtype": "f32"}
    with by(method, SMALL):
        out, returned = ws.matmul_norm_matmul(
            *map(device.put, (a, b0, b1)), **options, residual=held, return_hidden=True, out=(None, held)
        )
    assert returned is held
    assert_exact(device.get(held), hidden)
    assert_normed(device.get(out), fusions.normed(hidden, norm, **affine, eps=3.0), b1, bf16)


@pytest.mark.parametrize(("gain", "size"), [(1e-3, 1e-4), (300, 300)])
def test_a_norms_weight_times_the_next_matrix_may_leave_the_range_of_f16(device, gain, size):
    a, b0 = integers(5, 8, dtype=f16), integers(8, 40, dtype=f16)
    weight, b1 = normal(40, dtype=f16) * f16.type(gain), normal(40, 8, dtype=f16) * f16.type(size)
    with by("weights", SMALL):
        (out,) = called(device, ws.matmul_norm_matmul, a, b0, b1, norm_weight=weight, out_dtype="f32")
    expected = fusions.normed(fusions.scores(a, b0), norm_weight=weight) @ wide(b1)
    np.testing.assert_allclose(out, expected, atol=2e-3 * abs(expected).max())


# An operand's sum


@pytest.mark.parametrize(
    ("words", "cc", "of", "major"),
    [
        ([SMALL], 90, "a", "column"),
        (["swapped", "clustersplitk"], 90, "b", "row"),
        (["parallelsplitk"], 90, "b", "column"),
        (["tile64x64x64", "splitk"], 90, "a", "row"),
        (["tile64x64x64", "splitk"], 90, "b", "row"),
        pytest.param(["streamk"], 90, "b", "row", marks=slow),
        pytest.param(["pingpong"], 90, "a", "column", marks=slow),
        pytest.param([], 80, "a", "column", marks=slow),
        pytest.param(["parallelsplitk"], 75, "b", "row", marks=slow),
    ],
)
def test_an_operand_is_summed_once_however_k_is_split(device, words, cc, of, major):
    a, b = laid_out(integers(70, 600), major), laid_out(integers(600, 41), major)
    with by(*words, cc=cc):
        product, sums = called(device, ws.matmul_and_sum, a, b, of=of)
    assert_exact(product, fusions.scores(a, b))
    np.testing.assert_array_equal(sums, (wide(a).sum(1) if of == "a" else wide(b).sum(0)).astype(f32), strict=True)


def test_a_gradient_accumulates_in_place(device):
    a, b, total = integers(9, 24), integers(24, 16), integers(9, 16, dtype=f32)
    held = device.put(total.copy())
    assert ws.matmul_and_sum(device.put(a), device.put(b), bias=held, out=held)[0] is held
    assert_exact(device.get(held), fusions.scores(a, b, bias=total))


# All of them


def results_of(device, m, k):
    a, b, b1 = integers(m, k), integers(k, 5), integers(5, 3)
    calls = (ws.matmul_softmax, a, b), (ws.matmul_topk_softmax, a, b, 2), (ws.matmul_norm_matmul, a, b, b1)
    return [x for call in calls for x in called(device, *call)]


def test_no_rows(device):
    assert [x.shape for x in results_of(device, 0, 8)] == [(0, 5), (0, 2), (0, 2), (0, 3)]


@slow
def test_an_empty_k(device):
    weights, shares, indices, normed = results_of(device, 2, 0)
    assert_weights(weights, np.full((2, 5), 0.2))
    assert (shares == 0.5).all() and (indices == [0, 1]).all() and not normed.any()
    assert not any(x.any() for x in called(device, ws.matmul_and_sum, integers(4, 0), integers(0, 3)))


A, B, B1 = integers(4, 8), integers(8, 6), integers(6, 3)
BUFFER = np.zeros((8, 6), bf16)


@pytest.mark.parametrize(
    ("function", "arguments", "named", "error", "message"),
    [
        ("softmax", (A, B.T), {}, ValueError, r"`b` is \(6, 8\).*K is 8 as in `a`; pass `b.mT`"),
        ("softmax", (A[0], B), {}, ValueError, r"`a` is \(8,\).*2 axes or more"),
        ("softmax", (A, None), {}, TypeError, "`b`"),
        ("softmax", (A, B.astype(f16)), {}, TypeError, "`b` is f16, and must be bf16, as `a` is"),
        ("softmax", (A.astype(float), B.astype(float)), {}, TypeError, "`a` is f64"),
        ("softmax", (np.stack([A] * 2), np.stack([B] * 3)), {}, ValueError, "`b`.*batch axes"),
        ("softmax", (A, B), {"bias": A}, ValueError, r"`bias` is \(4, 8\).*which is \(4, 6\)"),
        ("softmax", (A, B), {"out_dtype": "f16"}, TypeError, "`out_dtype` must be bf16 or f32"),
        ("softmax", (A, B), {"precision": "tf32"}, ValueError, "`precision`"),
        ("softmax", (A, B), {"out": BUFFER}, ValueError, r"`out` is \(8, 6\), and must be \(4, 6\)"),
        ("softmax", (A, BUFFER), {"out": BUFFER[2:6]}, ValueError, "`out` overlaps `b`"),
        ("softmax", (A, B), {"out": (None, None)}, ValueError, "`out` has 2 arrays.*`return_lse=True`"),
        ("softmax", (A, B), {"out_dtype": "mxfp8"}, TypeError, "`out_dtype` must be bf16 or f32"),
        ("softmax", (A, B), {"alpha": "1"}, TypeError, "`alpha` must be a number or an array"),
        ("softmax", (np.zeros(65, "u1")[1:].view(bf16).reshape(4, 8), B), {}, ValueError, "`a`: starts at an address"),
        ("softmax", (A, B[:, :0]), {"return_lse": True}, ValueError, "`b`.*N must not be 0"),
        ("topk_softmax", (A, B, 7), {}, ValueError, "`k` is 7.*6 columns"),
        ("topk_softmax", (A, B, 0), {}, ValueError, "`k` must be from 1 to 32"),
        ("topk_softmax", (A, B, "2"), {}, TypeError, "`k` must be an int"),
        ("topk_softmax", (A, B, 6), {"out": (None, BUFFER[:4])}, TypeError, r"`out\[1\]` is bf16, and must be i32"),
        ("norm_matmul", (A, B, B), {}, ValueError, "`b1`.*N is 6 as in `b0`"),
        ("norm_matmul", (A, B, B1), {"norm": "batch"}, ValueError, "`norm` must be"),
        ("norm_matmul", (A, B, B1), {"eps": -1.0}, ValueError, "`eps`"),
        ("norm_matmul", (A, B, B1), {"activation": "step"}, ValueError, "`activation`"),
        ("norm_matmul", (A, B, B1), {"norm_weight": 2.0}, TypeError, "`norm_weight`"),
        ("and_sum", (A, B), {"of": "c"}, ValueError, "`of` must be"),
        ("and_sum", (A[:0], B), {"of": "b"}, ValueError, "`a`.*M must not be 0"),
    ],
)
def test_refusals(function, arguments, named, error, message):
    with pytest.raises(error, match=message):
        getattr(ws, f"matmul_{function}")(*arguments, **named)
    assert not BUFFER.any()


def test_a_warm_call_refuses_what_a_cold_one_does():
    with watched(runs=False):
        ws.matmul_topk_softmax(A, B, 2, alpha=np.array(0.5))
        with pytest.raises(TypeError, match="`k`"):
            ws.matmul_topk_softmax(A, B, 2.0, alpha=np.array(0.5))
        ws.matmul_norm_matmul(A, B, B1, eps=1.0)
        with pytest.raises(ValueError, match="`eps`"):
            ws.matmul_norm_matmul(A, B, B1, eps=float("nan"))
