"""Block-scaled products by sm_120's own kernel, in the simulator. They are exact, so bytes can be compared."""

from dataclasses import replace

import numpy as np
import pytest

import warpsmith as ws
from tests import quantized
from tests.blackwell.cards import LARGE, MEDIUM, SMALL, SPLIT, geforce, kind, with_foul_padding
from tests.exact_operands import check_product, operand, values
from tests.forcing import watched
from tests.groups import check_grouped, grouped, operands
from tests.runner_operands import runner_operands
from tests.support import Host, assert_exact, bf16, f32, integers, laid_out
from warpsmith.operators.geforce import GeforceGemm, GroupedGeforceGemm
from warpsmith.operators.general import GeneralGemm, GroupedGeneralGemm

HOST = Host()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def pair(a, w, m, n, k):
    return operand(kind(a), m, k), operand(kind(w), n, k, seed=1)


@pytest.mark.parametrize(
    ("a", "w", "position", "size"),
    [
        ("nvfp4+", "nvfp4+", LARGE, (123, 70, 530)),
        ("mxfp8", "mxfp4+", SMALL, (33, 60, 530)),
        ("mxfp4", "mxfp4", SPLIT, (5, 9, 1600)),
        ("mxfp4+", "mxfp6", MEDIUM, (49, 64, 130)),
        slow("nvfp4", "nvfp4", MEDIUM, (65, 60, 1040)),
        slow("nvfp4", "nvfp4+", SMALL, (1, 1, 2)),
        slow("nvfp4+", "nvfp4", SPLIT, (17, 40, 1570)),
        slow("mxfp4+", "mxfp4+", LARGE, (136, 128, 128)),
        slow("mxfp8+", "mxfp8_e5m2+", LARGE, (100, 130, 257)),
        slow("mxfp8+", "mxfp6+", MEDIUM, (60, 33, 640)),
        slow("mxfp8_e5m2", "mxfp4", LARGE, (120, 128, 160)),
        slow("mxfp4", "mxfp8", LARGE, (128, 120, 160)),
        slow("mxfp6_e2m3", "mxfp6", SPLIT, (3, 5, 799)),
        slow("mxfp6", "mxfp6_e2m3", SMALL, (3, 5, 7)),
        slow("fp4_unpacked", "mxfp4", SMALL, (20, 40, 96)),
        slow("fp4_unpacked", "fp4_unpacked", SMALL, (20, 40, 97)),
    ],
    ids=str,
)
def test_formats_tiles_and_ragged_edges(a, w, position, size):
    with geforce(position):
        check_product(HOST, *pair(a, w, *size))


@pytest.mark.parametrize(
    ("a", "w", "k"), [("nvfp4+", "nvfp4+", 90), slow("mxfp8+", "mxfp4+", 160), slow("mxfp4+", "mxfp4+", 288)]
)
def test_the_padding_of_swizzled_scales_does_not_matter(a, w, k):
    with geforce(SMALL):
        check_product(HOST, *map(with_foul_padding, pair(a, w, 19, 35, k)))


def test_a_nan_scale_reaches_only_its_row_and_spare_bits_nothing():
    a, w = pair("mxfp6", "fp4_unpacked", 9, 16, 64)
    a.arrays()["scale"].view(np.uint8)[4, 1] = 0xFF
    expected = values(a) @ values(w).T
    a.arrays()["quantized"][...] |= 0xC0
    w.arrays()["quantized"].view(np.uint8)[...] |= 0xF0
    with geforce(SMALL):
        assert_exact(ws.matmul(a, w.T, out_dtype="f32"), expected)
    assert np.isnan(expected).sum() == 16


def shifted(x):
    """At an odd address."""
    whole = np.zeros(x.size + 1, x.dtype)
    whole[1:] = x.ravel()
    return whole[1:].reshape(x.shape)


LAYOUTS = {
    "unaligned": ("nvfp4+", shifted, shifted),
    "by columns": ("mxfp8", lambda x: laid_out(x, "column", fill=1), np.asfortranarray),
    "padded scales": ("mxfp4", lambda x: x, laid_out),
    "backwards": ("mxfp8", lambda x: x[::-1], lambda x: x[::-1, ::-1]),
}


@pytest.mark.parametrize("layout", ["unaligned", *map(slow, list(LAYOUTS)[1:])])
def test_layouts_of_elements_and_scales(layout):
    name, *changes = LAYOUTS[layout]
    given = pair(name, name, 19, 35, 160)
    a, w = (
        replace(x, quantized=changes[0](x.arrays()["quantized"]), scale=changes[1](x.arrays()["scale"])) for x in given
    )
    with geforce(SMALL):
        check_product(HOST, a, w)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "batches"), [("nvfp4+", (2,)), ("mxfp8", ())], ids=["each its own", "one weight"])
def test_batches_on_one_sm(name, batches):
    with geforce(SMALL):
        check_product(HOST, operand(kind(name), 2, 20, 96), operand(kind(name), *batches, 70, 96, seed=1), max_sms=1)


def test_a_column_major_result_swaps_the_operands():
    (a, w), out = pair("mxfp8+", "mxfp4", 70, 24, 160), np.zeros((24, 70), f32).T
    with geforce(SMALL):
        ws.matmul(a, w.T, out=out)
    assert_exact(out, values(a) @ values(w).T)


@pytest.mark.parametrize(
    ("along", "a", "w", "position"),
    [
        ("m", "nvfp4+", "nvfp4+", SMALL),
        slow("m", "mxfp8+", "mxfp4+", LARGE),
        slow("m", "mxfp6", "mxfp8", MEDIUM),
        slow("n", "nvfp4", "nvfp4+", MEDIUM),
    ],
)
def test_groups_start_at_any_row(along, a, w, position):
    a, b, offsets = operands(along, [0, 5, 0, 126, 0], m=24, n=24, k=160, kinds=(kind(a), kind(w)), spare=3)
    with geforce(position):
        check_grouped(HOST, a, b, offsets)


def assert_quantised(actual, exact, format, **options):
    wanted = quantized.quantized(exact.astype(f32), format, **options)
    np.testing.assert_array_equal(quantized.values(actual), quantized.values(wanted))


def test_groups_of_nvfp4_to_nvfp4():
    a, b, offsets = operands("m", [21, 0, 9], n=48, k=96, kinds=(kind("nvfp4+"),) * 2)
    options = {"swizzle": True, "global_scale": 0.25}
    out = quantized.quantized(np.zeros((30, 48), f32), "nvfp4", **options)
    with geforce(SMALL):
        ws.grouped_matmul(with_foul_padding(a), with_foul_padding(b.mT).mT, offsets, out=out)
    assert_quantised(out, grouped(a, b, offsets), "nvfp4", **options)


@pytest.mark.slow
@pytest.mark.parametrize(("format", "position"), [("mxfp4", MEDIUM), ("mxfp8", LARGE), ("fp8_1x128", LARGE)])
def test_quantised_results(format, position):
    (a, w), bias = pair("mxfp8", "mxfp4", 40, 136, 96), integers(136, dtype=f32)
    with geforce(position):
        result = ws.matmul(a, w.T, bias=bias, out_dtype=format)
    assert_quantised(result, values(a) @ values(w).T + bias, format)


@pytest.mark.parametrize("position", [SMALL, slow(LARGE), slow(SPLIT)])
def test_an_epilogue_with_tensors_and_a_reduction(position):
    (a, w), c, bias = pair("nvfp4", "nvfp4", 19, 40, 64), integers(19, 40), integers(40, dtype=f32)
    with geforce(position):
        d, top = ws.matmul(a, w.T, alpha=2, c=c, bias=bias, epilogue=lambda z: (z.relu(), ws.epilogue.amax(z)))
    z = 2 * values(a) @ values(w).T + values(c) + bias
    assert_exact(d, np.maximum(z, 0))
    assert top == abs(z).max().astype(top.dtype)


@pytest.mark.parametrize(
    ("a", "w", "position"), [("mxfp8", "mxfp4+", SMALL), slow("nvfp4+", "nvfp4", LARGE), slow("mxfp4", "mxfp6", MEDIUM)]
)
def test_gating(a, w, position):
    (a, gate), up = pair(a, w, 19, 70, 96), operand(kind(w), 70, 96, seed=2)
    with geforce(position):
        result = ws.gated_matmul(a, gate.T, up.T, activation="relu", out_dtype="f32")
    assert_exact(result, np.maximum(values(a) @ values(gate).T, 0) * (values(a) @ values(up).T))


@pytest.mark.parametrize("name", ["nvfp4+", slow("mxfp8")])
def test_rows_are_gathered(name):
    (a, w), rows = pair(name, name, 140, 24, 160), np.array([139, 0, 140, 33, -1, 33, 128], np.int32)
    with geforce(SMALL):
        result = ws.matmul(ws.Indexed(a, rows, 0), w.T, out_dtype="f32")
    picked = np.where(((rows >= 0) & (rows < 140))[:, None], values(a)[rows % 140], 0)
    assert_exact(result, picked @ values(w).T)


@pytest.mark.slow
def test_both_products_of_a_layer_of_experts():
    x, experts, weights = operand("mxfp8", 5, 64), np.array([[1], [0], [1], [2], [1]]), np.ones((5, 1), f32)
    gate, up, down = (operand("mxfp4", 3, 64, 64, seed=seed).mT for seed in range(3))
    with geforce(LARGE):
        out = ws.moe(
            x, experts, weights, gate, up, down, activation="relu", hidden_dtype="mxfp8", out=np.zeros((5, 64), f32)
        )
    for row, (e,), actual in zip(values(x), experts, out, strict=True):
        hidden = np.maximum(row @ values(gate)[e], 0) * (row @ values(up)[e])
        expected = values(quantized.quantized(hidden.astype(f32), "mxfp8")) @ values(down)[e]
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


A, W = pair("mxfp8", "mxfp8", 8, 16, 64)
COLUMNS = np.arange(32, dtype=np.int32)
NOT_NATIVE = {
    "an empty K": lambda: ws.matmul(operand("mxfp8", 8, 0), operand("mxfp8", 16, 0).T),
    "groups along K": lambda: ws.grouped_matmul(A, W.T, np.array([5, 64], np.int32)),
    "an index along K": lambda: ws.matmul(ws.Indexed(A, COLUMNS, 1), ws.Indexed(W.T, COLUMNS, 0)),
    "a list of problems": lambda: ws.grouped_matmul([A, operand("mxfp8", 3, 32)], [W.T, operand("mxfp8", 5, 32).T]),
    "two products in wide blocks": lambda: ws.gated_matmul(A, W.T, W.T, out_dtype="fp8_1x128"),
    "NVFP4 by MX": lambda: ws.matmul(operand("nvfp4", 8, 64), operand("mxfp4", 16, 64).T),
    "other blocks": lambda: ws.matmul(operand("fp4_1x16_e8m0", 8, 64), operand("fp4_1x16_e8m0", 16, 64).T),
    "one side quantised": lambda: ws.matmul(integers(8, 64), W.T),
}


@pytest.mark.parametrize("case", NOT_NATIVE)
def test_the_portable_kernel_takes_the_rest(case):
    with ws.simulator(cc=120), watched(runs=case == "a list of problems") as seen:
        NOT_NATIVE[case]()
    assert type(seen[0].operator) in (GeneralGemm, GroupedGeneralGemm)


def blank(rows, k, *batch):
    scale = np.empty((*batch, -(-rows // 128) * k * 8), quantized.e4m3)
    return ws.ScaledOperand(
        np.empty((*batch, rows, k // 2), np.uint8), scale, (1, 16), quantized.SWIZZLED, element="e2m1", k_axis=-1
    )


@pytest.mark.parametrize("m", [1, 4096])
def test_discovery_puts_it_first_for_its_family_alone(m):
    args = ws.GemmArguments(blank(m, 4096), blank(4096, 4096).T, np.empty((m, 4096), bf16), "f32")
    for target in ("120", "120a", "120f", "121"):
        first = ws.get_operators(args, target_sm=target)[0]
        assert type(first) is GeforceGemm and (first.metadata.design.tile_shape[0] == 128) == (m > 1)
    assert ws.TargetSm.get_supported_targets(first.metadata.design, None) == first.metadata.supported_targets
    assert first.metadata.design.mma_instruction_type.shape_k(args) == 64
    assert not any(first.supports(args, target) for target in ("90", "100", "110"))


def test_discovery_of_groups():
    out, offsets = np.empty((300, 256), bf16), np.array([7, 300], np.int32)
    args = ws.IndexPtrGroupedGemmArguments(blank(300, 256), blank(256, 256, 2).mT, out, "f32", offsets, "m")
    assert type(ws.get_operators(args, target_sm="120")[0]) is GroupedGeforceGemm


def test_a_miss_is_explained():
    args = ws.GemmArguments(integers(8, 64), W.T, np.empty((8, 16), bf16), "f32")
    assert "both NVFP4, or each of an MX format" in str(ws.explain(args, target_sm="120")["GeforceGemm"].error)


def test_the_runner_gets_it():
    (arrays, expected), c = runner_operands("e2m1", *(size := (9, 24, 96))), np.zeros((9, 24), bf16)
    with ws.simulator(cc=121), watched() as seen:
        ws.GemmRunner("e2m1", "bf16").run(*size, **arrays, c=c, c_scale=np.full(1, 0.5, f32))
    assert type(seen[0].operator) is GeforceGemm
    assert_exact(c, 0.5 * expected)
