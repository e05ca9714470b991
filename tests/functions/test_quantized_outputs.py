"""Results in fp8, and in formats with fresh scales. Products are exact, so the bytes can be compared."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import quantized
from tests.exact_operands import operand, put, values
from tests.forcing import forced, general_operators, on_card
from tests.quantized import LINEAR, SWIZZLED, e2m1, e4m3, e5m2, e8m0
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith.arch import Arch
from warpsmith.functions import described, posing
from warpsmith.functions.matmul import gated_request, request
from warpsmith.operators import selection
from warpsmith.operators.hopper import WgmmaGemm
from warpsmith.runtime.simulator import Simulator

slow = pytest.mark.slow
A, B = integers(19, 32), integers(32, 136, seed=1)
P = product(A, B)


def saturated(x, element):
    largest = {e4m3: 448, e5m2: 57344}[element]
    return np.clip(x, -largest, largest).astype(element).astype(np.float64)


def expected(x, format, **options):
    """An allocated NVFP4 has no global scale, which is the same as one of 1."""
    if format != "nvfp4" or "global_scale" in options:
        return quantized.quantized(x.astype(f32), format, **options)
    return replace(quantized.quantized(x.astype(f32), format, global_scale=1, **options), global_scale=None)


def assert_same(device, actual, wanted):
    actual = quantized.get(device, actual)
    assert (actual.shape, actual.traits) == (wanted.shape, wanted.traits)
    assert list(actual.arrays()) == list(wanted.arrays())
    for ours, theirs in zip(actual.arrays().values(), wanted.arrays().values(), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours.astype(np.float64), theirs.astype(np.float64))


def blank(x, format, **options):
    return expected(np.zeros_like(x), format, **options)


@pytest.mark.parametrize(
    ("element", "layout", "cc"),
    [(e4m3, "tma", 90), (e5m2, "rows", 90), (e4m3, "strided", 90), (e5m2, "tma", 80), (e4m3, "rows", 89)],
)
def test_fp8_is_read_and_saturates_as_it_is_written(device, element, layout, cc):
    c, whole = integers(19, 136, dtype=element), np.ones((20, 288 if layout != "rows" else 287), element)
    part = np.s_[:19, :272:2] if layout == "strided" else np.s_[:19, :136]
    placed, alpha = device.put(whole), 16 if element is e4m3 else 2048
    with on_card(cc):
        ws.matmul(device.put(A), device.put(B), alpha=alpha, c=device.put(c), out=placed[part])
    wanted = np.ones(whole.shape)
    wanted[part] = saturated(alpha * P + c.astype(np.float64), element)
    assert_exact(device.get(placed), wanted)


@pytest.mark.parametrize("cc", [90, pytest.param(89, marks=slow)])
def test_fp8_with_every_scale_an_auxiliary_output_and_each_amax(device, cc):
    a, w, c, bias = operand("fp8", 19, 48), operand("fp8", 40, 48, seed=1), operand("e4m3", 19, 40), integers(19, 1)
    aux, scale = device.put(np.zeros((19, 40), e5m2)), device.put(np.full(1, 32, f32))

    def tail(z):
        return scale * z.relu(), 0.5 * z, ws.epilogue.amax(z.relu()), ws.epilogue.amax(z)

    arrays = {"c": device.put(c), "bias": device.put(bias), "out": (None, aux, None, None)}
    with on_card(cc):
        results = ws.matmul(
            put(device, a), put(device, w).T, alpha=2, beta=4, epilogue=tail, out_dtype="e4m3", **arrays
        )
    z = 2 * values(a) @ values(w).T + 4 * values(c) + values(bias)
    wanted = saturated(32 * np.maximum(z, 0), e4m3), saturated(z / 2, e5m2), z.max(), abs(z).max()
    for actual, each in zip(results, wanted, strict=True):
        assert_exact(device.get(actual), np.asarray(each))


def test_a_framework_without_fp8_gets_and_gives_bytes(monkeypatch):
    monkeypatch.setattr(described, "has_type", lambda like, element: False)
    with on_card(90):
        fresh = ws.matmul(A, B, out_dtype="e4m3")
        given = ws.matmul(A, B, out_dtype="e4m3", out=np.zeros_like(fresh))
    assert fresh.dtype == given.dtype == np.uint8 and (fresh == given).all()
    assert_exact(fresh.view(e4m3), P)


QUICK = [("nvfp4", 90), ("mxfp8", 90), ("fp8_1x128", 90), ("mxfp4", 80)]
BLOCKED = ["nvfp4", "mxfp4", "mxfp6", "mxfp6_e2m3", "mxfp8", "mxfp8_e5m2", "fp8_1x128", "int4_g128"]


@pytest.mark.parametrize(
    ("format", "cc"),
    [pytest.param(name, cc, marks=() if (name, cc) in QUICK else slow) for name in BLOCKED for cc in (90, 80)],
)
def test_a_format_has_the_bytes_that_quantize_would_give(device, format, cc):
    """Beyond the edge the result is 100, which would show in the last block's scale."""
    bias = np.full(136, -100, f32) + integers(136, dtype=f32) / 16
    with on_card(cc):
        q = ws.matmul(device.put(A), device.put(B), bias=device.put(bias), epilogue="accum + 100", out_dtype=format)
    assert_same(device, q, expected(P + bias + 100, format))


def test_a_result_is_the_next_products_a(device):
    a, b = (torch.from_numpy(x.astype(f32)).bfloat16().to("cuda" if device.is_gpu else "cpu") for x in (A, B))
    q = ws.matmul(a, b, out_dtype="mxfp4")
    assert_exact(ws.matmul(q, b.T, out_dtype="f32").cpu().numpy(), values(expected(P, "mxfp4")) @ values(B).T)


def test_blocks_that_are_zero_or_not_finite(device):
    gain = np.ones((19, 136), f32)
    gain[0], gain[1, 3], gain[2, 135], gain[3, 16:32] = 0, np.nan, np.inf, 2.0**-20
    q = ws.matmul(device.put(A), device.put(B), alpha=device.put(gain), out_dtype="nvfp4")
    with np.errstate(invalid="ignore"):
        assert_same(device, q, expected(P * gain, "nvfp4"))


@pytest.mark.parametrize("cc", [90, pytest.param(80, marks=slow)])
@pytest.mark.parametrize(("format", "n"), [("nvfp4", 70), pytest.param("mxfp8", 67, marks=slow)])
def test_nothing_is_written_outside_unaligned_arrays(device, format, n, cc):
    options = {"global_scale": 0.375} if format == "nvfp4" else {}
    wanted = expected(P[:, :n], format, **options)
    data, scale = (wanted.arrays()[name] for name in ("quantized", "scale"))
    frames = [np.ones((24, 77), data.dtype), np.ones((8, 24), scale.dtype)]
    placed = [device.put(x.copy()) for x in frames]

    def inner(outer):
        return outer[0][1:20, 1 : 1 + data.shape[1]], outer[1].T[1:20, 1 : 1 + scale.shape[1]]

    out = replace(put(device, wanted), **dict(zip(("quantized", "scale"), inner(placed), strict=True)))
    with on_card(cc):
        assert ws.matmul(device.put(A), device.put(B[:, :n]), out=out) is out
    inner(frames)[0][...], inner(frames)[1][...] = data, scale
    for actual, frame in zip(placed, frames, strict=True):
        np.testing.assert_array_equal(device.get(actual).view(np.uint8), frame.view(np.uint8))


@pytest.mark.parametrize("n", [128, pytest.param(72, marks=slow)])
def test_swizzled_scales_in_a_batch(device, n):
    a = integers(2, 35, 32)
    result, options = product(a, B[:, :n]), {"swizzle": True, "global_scale": 0.3}
    out = put(device, blank(result, "nvfp4", **options))
    ws.matmul(device.put(a), device.put(B[:, :n]), out=out, out_dtype="nvfp4")
    assert_same(device, out, expected(result, "nvfp4", **options))


def test_e2m1_with_a_power_of_two_for_every_16(device):
    arrays = np.zeros((19, 64), np.uint8), np.zeros((19, 8), e8m0)
    out = ws.ScaledOperand(*arrays, (1, 16), LINEAR, element="e2m1", global_scale=np.full(19, 0.75, f32))
    actual = quantized.get(device, ws.matmul(device.put(A), device.put(B[:, :128]), out=put(device, out)))
    twice = np.tile((P[:, :128].astype(f32) / f32.type(0.75)).reshape(-1, 16), 2)  # as blocks of 32
    assert_exact(values(actual), 0.75 * values(expected(twice, "mxfp4"))[:, :16].reshape(19, 128))


@pytest.mark.parametrize(
    ("a", "w", "format", "cc"),
    [
        ("bf16", "bf16", "nvfp4", 90),
        ("fp8_1x128", "fp8_128x128", "fp8_1x128", 90),
        pytest.param("bf16", "int4_g128", "mxfp8", 90, marks=slow),
        pytest.param("bf16", "nvfp4", "fp8_1x128", 90, marks=slow),
        pytest.param("bf16", "bf16", "fp8_1x128", 80, marks=slow),
        pytest.param("mxfp8", "mxfp4", "mxfp8", 80, marks=slow),
    ],
)
def test_gating_with_the_products_kept(device, a, w, format, cc):
    a, gate, up = operand(a, 9, 160), operand(w, 136, 160, seed=1), operand(w, 136, 160, seed=2)
    operands, options = (put(device, a), put(device, gate).mT, put(device, up).mT), {"return_products": True}
    with on_card(cc):
        q, *products = ws.gated_matmul(*operands, activation="relu", out_dtype=format, **options)
    first, second = (values(a) @ values(x).T for x in (gate, up))
    assert_same(device, q, expected(np.maximum(first, 0) * second, format))
    assert_exact(device.get(products[1]), second)


def test_the_first_of_several_results(device):
    q, kept, largest = ws.matmul(
        device.put(A), device.put(B), epilogue=lambda x: (x.relu(), x, ws.epilogue.amax(x, -1)), out_dtype="mxfp8"
    )
    assert_same(device, q, expected(np.maximum(P, 0), "mxfp8"))
    assert device.get(kept).dtype == bf16
    assert_exact(device.get(kept), P)
    assert_exact(device.get(largest), abs(P).max(-1))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((32,), (32, 40)),
        ((2, 3, 32), (32, 40)),
        ((0, 32), (32, 40)),
        pytest.param((2, 1, 3, 32), (2, 32, 2), marks=slow),
        pytest.param((3, 0), (0, 40), marks=slow),
        ((3, 32), (32, 0)),
    ],
)
def test_shapes(device, a, b):
    a, b = integers(*a), integers(*b)
    assert_same(device, ws.matmul(device.put(a), device.put(b), out_dtype="mxfp4"), expected(product(a, b), "mxfp4"))


@slow
@pytest.mark.parametrize(("kind", "precision"), [("i8", None), ("f32", None), ("f32", "tf32"), ("e4m3", "fp8_fast")])
def test_other_operands(device, kind, precision):
    a, w = operand(kind, 19, 32), operand(kind, 136, 32)
    q = ws.matmul(put(device, a), put(device, w).T, out_dtype="fp8_1x128", precision=precision)
    assert_same(device, q, expected(values(a) @ values(w).T, "fp8_1x128"))


@pytest.mark.parametrize(
    ("kind", "precision", "cc"),
    [("f32", "bf16x9", 86), *(pytest.param(x, None, 75, marks=slow) for x in ("bf16", "f32"))],
)
def test_the_widest_blocks_fit_the_smallest_cards(device, kind, precision, cc):
    a, gate, up = operand(kind, 19, 40), operand(kind, 136, 40).T, operand(kind, 136, 40, seed=1).T
    problem = posing.pose(
        *gated_request(a, gate, up, "relu", None, None, None, False), ("fp8_1x128", precision)
    ).problem
    card = Simulator(arch=Arch(cc))
    assert selection.best(problem, card).programs(problem, card)[-1].kernel.shared_bytes <= card.arch.shared_bytes
    with on_card(cc):
        q = ws.gated_matmul(
            *map(device.put, (a, gate, up)), activation="relu", out_dtype="fp8_1x128", precision=precision
        )
    assert_same(device, q, expected(np.maximum(product(a, gate), 0) * product(a, up), "fp8_1x128"))


def test_warm_calls_use_new_addresses(device):
    b, outs = device.put(B[:, :32]), [put(device, blank(P[:, :32], "mxfp8")) for _ in range(2)]
    fresh = [ws.matmul(device.put(a), b, out_dtype="mxfp8") for a in (A, -A)]
    given = [ws.matmul(device.put(a), b, out=out) for a, out in zip((A, -A), outs, strict=True)]
    for q, sign in zip(fresh + given, (1, -1, 1, -1), strict=True):
        assert_same(device, q, expected(sign * P[:, :32], "mxfp8"))


@pytest.mark.parametrize("fused", [False, True])
def test_operators(device, fused):
    a, w, options = operand("nvfp4_swizzled", 19, 64), operand("nvfp4_swizzled", 72, 64), {"global_scale": 2}
    result = values(a) @ values(w).T * (3 if fused else 1)
    out = put(device, blank(result, "nvfp4", swizzle=True, **options))
    epilogue = ws.EpilogueArguments("alpha * accum", alpha=3, D=out) if fused else None
    args = ws.GemmArguments(put(device, a), put(device, w).T, out, "f32", epilogue)
    assert ws.explain(args)["WgmmaGemm"] and ws.explain(args)["GeneralGemm"]
    operator = ws.get_operators(args, metadata_filter=lambda found: found.operator_class is WgmmaGemm)[0]
    assert operator.metadata.operands.out.swizzle is SWIZZLED
    operator.run(args)
    assert_same(device, out, expected(result, "nvfp4", swizzle=True, **options))
    assert "`out` is e2m1" in str(operator.supports(replace(args, out=put(device, blank(result, "mxfp4")))).error)


def test_parsed_epilogues_write_one_too():
    out = blank(P[:, :32], "mxfp8")
    assert ws.matmul(A, B[:, :32], epilogue=ws.EpilogueArguments("-accum", D=out)) is out
    assert_exact(values(out), values(expected(-P[:, :32], "mxfp8")))
    args = ws.GemmArguments(A, B[:, :32], np.zeros((19, 32), bf16), "f32", ws.EpilogueArguments("-accum", D=out))
    assert not ws.get_operators(args) and "ScaledOperand" in str(ws.explain(args)["WgmmaGemm"].error)


@slow
def test_every_operator_gives_the_same_bytes(device):
    a, b = integers(70, 64), integers(64, 200)
    problem, _, where, _ = posing.pose(*request(a, b), ("nvfp4",))
    for operator in (*selection.ranked(problem, where), *general_operators(problem, 80)):
        with forced(lambda *_, operator=operator: operator):
            q = ws.matmul(device.put(a), device.put(b), out_dtype="nvfp4")
        assert_same(device, q, expected(product(a, b), "nvfp4"))


@slow
@pytest.mark.parametrize(
    ("a", "w", "format", "gated", "cc"),
    [
        ("bf16", "bf16", "nvfp4", False, 90),
        ("bf16", "bf16", "fp8_1x128", True, 90),
        ("fp8_1x128", "fp8_128x128", "fp8_1x128", False, 90),
        ("bf16", "bf16", "fp8_1x128", False, 80),
        ("nvfp4", "nvfp4", "nvfp4", False, 120),
    ],
)
def test_large_products_do_not_spill(a, w, format, gated, cc):
    a, w = operand(a, 4096, 256), operand(w, 4096, 256).mT
    asked = gated_request(a, w, w, "silu", None, None, None, False) if gated else request(a, w, activation="relu")
    problem = posing.pose(*asked, (format,)).problem
    card = Simulator(132, arch=Arch(cc))
    operator = selection.best(problem, card)
    assert isinstance(operator, WgmmaGemm) == (cc == 90)
    assert not any(program.resources.spilled_bytes for program in operator.programs(problem, card))


def scaled(data=(19, 136), scale=(19, 5), mode=(1, 32), element=e4m3, swizzle=LINEAR, **fields):
    return ws.ScaledOperand(np.zeros(data, element), np.zeros(scale, e8m0), mode, swizzle, **fields)


def frozen(x):
    x.flags.writeable = False
    return x


SHARED = np.zeros((19, 136), e4m3)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"out_dtype": "fp8"}, ValueError, "more than a tile.*ws.quantize.*amax.*e4m3"),
        ({"out_dtype": "fp8_row"}, ValueError, "more than a tile"),
        ({"out_dtype": "fp8_128x128"}, ValueError, "more than a tile"),
        ({"out_dtype": "mxfp5"}, TypeError, "or a format of `ws.quantize`"),
        ({"out_dtype": "e2m1"}, TypeError, "`out_dtype` must be .* not e2m1"),
        ({"out_dtype": "mxfp4", "b": B[:, :135]}, ValueError, "pad N to be even"),
        ({"out_dtype": "mxfp8", "a": values(A), "b": values(B)}, TypeError, "must be f64"),
        ({"out_dtype": "mxfp8", "b": B[:, 0]}, ValueError, "give it a second axis"),
        ({"out_dtype": "mxfp8", "a": A[0], "b": B[:, 0]}, ValueError, "give it a second axis"),
        ({"out_dtype": "mxfp8", "epilogue": lambda x: x.permute(1, 0)}, ValueError, "permuted"),
        ({"out_dtype": "mxfp8", "epilogue": lambda x: x.sum()}, ValueError, "reduced"),
        ({"out_dtype": "mxfp4", "out": scaled()}, TypeError, "leave out `out_dtype`"),
        ({"out_dtype": "mxfp8", "out": SHARED}, TypeError, "leave out `out_dtype`"),
        ({"out": scaled(scale=(19, 1), mode=(1, 136))}, ValueError, "blocks of .1, 136.*ws.quantize"),
        ({"out": scaled(scale=(19, 4))}, ValueError, r"`out.scale` has 76 .* need 95, shaped \(19, 5\)"),
        ({"out": scaled(swizzle=SWIZZLED)}, ValueError, "need 1024, swizzled"),
        ({"out": scaled((19, 128), (19, 4))}, ValueError, r"`out` is \(19, 128\), and must be \(19, 136\)"),
        ({"out": scaled((136, 19), (136, 1)).T}, ValueError, "must run along N"),
        ({"out": scaled(element=np.int8, zeros=np.zeros((19, 5), f32))}, ValueError, "has `zeros`"),
        ({"out": scaled(element=np.uint8)}, TypeError, "must be floats, i8 or i4"),
        ({"out": scaled(element=e2m1)}, TypeError, "two elements to a byte"),
        ({"out": replace(scaled(), scale=frozen(np.zeros((19, 5), e8m0)))}, ValueError, "`out.scale` is read-only"),
        ({"out": replace(scaled(), quantized=SHARED, scale=SHARED[:, :5].view(e8m0))}, ValueError, "overlaps `out`"),
        ({"out": replace(scaled(), scale=A.view(e8m0)[:, :5])}, ValueError, "`out.scale` overlaps `a`"),
        ({"out": (None, scaled()), "epilogue": lambda x: (x, x)}, TypeError, "only the operands and the first result"),
        ({"out": (None, np.zeros((19, 136), e8m0)), "epilogue": lambda x: (x, x)}, TypeError, "is e8m0"),
    ],
)
def test_refusals(options, error, text):
    with pytest.raises(error, match=text):
        ws.matmul(**{"a": A, "b": B} | options)
