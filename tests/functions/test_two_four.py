"""2:4 sparse matrices: their stored form, their products and what is refused."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import forced, watched
from tests.quantized import e4m3, e5m2
from tests.support import assert_exact, bf16, f16, f32, integers, laid_out, product
from tests.two_four import KINDS, on_card, operands, operators, posed, pruned, put, scaled, values
from warpsmith.arch import Arch
from warpsmith.operators import selection, tuned
from warpsmith.runtime.simulator import Simulator

slow = pytest.mark.slow
A, B = pruned(19, 72), integers(72, 24)


def fetched(device, x):
    if isinstance(x, ws.ScaledOperand):
        return replace(x, **{name: device.get(array) for name, array in x.arrays().items()})
    return device.get(x)


def documented(kept, metadata):
    """The dense matrix, as the manual's page spells it out."""
    (m, half), (lines, words) = kept.shape, metadata.shape
    by_row = metadata.view(np.uint16).reshape(lines, words // 32, 8, 4, 2).transpose(0, 4, 2, 1, 3)
    fields = by_row.reshape(16 * lines, -1, 1) >> np.arange(0, 16, 2) & 3
    dense = np.zeros((m, 2 * half))
    np.put_along_axis(dense, np.arange(half) // 2 * 4 + fields.reshape(16 * lines, -1)[:m, :half], kept, 1)
    return dense


@pytest.mark.parametrize("dtype", [bf16, np.uint8, e5m2], ids=lambda x: np.dtype(x).name)
def test_the_layout_is_the_documented_one(device, dtype):
    a = pruned(2, 19, 140, dtype=dtype)
    s = ws.sparse.compress(device.put(laid_out(a, "column", fill=1)))
    kept, metadata = device.get(s.values), device.get(s.metadata)
    assert (s.shape, kept.shape, kept.dtype, metadata.shape) == (a.shape, (2, 19, 70), dtype, (2, 2, 96))
    assert set((metadata[..., None] >> np.arange(0, 32, 4) & 15).flat) == {0x4, 0x8, 0xC, 0x9, 0xD, 0xE}
    assert_exact(a[1], documented(values(kept[1]), metadata[1]))
    assert_exact(device.get(ws.sparse.decompress(s)), values(a))


def test_version_1_stays_as_it_is(device):
    a = np.zeros((9, 20), f16)
    a[0, :8], a[8, 16:] = [0, 1, 0, 2, 0, 0, np.nan, -0.0], [3, 0, 0, 0]
    s = ws.sparse.compress(device.put(a))
    assert s.version == 1 and device.get(s.metadata)[0, :3].tolist() == [0x4444_448D, 0x4444_4444, 0x4444_4444]
    np.testing.assert_array_equal(device.get(s.values)[[0, 8]], [[1, 2, 0, np.nan, *[0] * 6], [*[0] * 8, 3, 0]])


@pytest.mark.parametrize(("name", "paired"), [("mxfp6", False), ("int4", False), ("nvfp4_32", True)])
def test_a_scaled_operand_comes_back(device, name, paired):
    a = scaled(pruned(19, 200, paired=paired), name)
    s = ws.sparse.compress(put(device, a), paired=paired)
    dense = documented(values(fetched(device, s.values)), device.get(s.metadata))
    assert_exact(dense, values(a).reshape(19, -1, 4, 2).swapaxes(2, 3).reshape(19, -1) if paired else values(a))
    assert_exact(values(fetched(device, ws.sparse.decompress(s))), values(a))


def test_the_first_broken_group_is_named(device):
    a = pruned(2, 40, 200)
    a[1, 25, 4:8] = a[1, 24, 132:135] = a[1, 24, 193:196] = a[1, 33, :4] = 1
    with pytest.raises(ValueError, match=r"row 24, columns 132 to 135 of matrix \(1,\)"):
        ws.sparse.compress(device.put(a))
    kept = device.get(ws.sparse.decompress(ws.sparse.compress(device.put(a[1]), check=False)))
    assert kept[25, 4:8].tolist() == [1, 0, 0, 1]
    a = pruned(3, 32, paired=True)
    a[2, 24:] = [1, 0, 0, 1, 1, 0, 0, 0]
    with pytest.raises(ValueError, match=r"paired 4:8.* row 2, columns 24 to 31\."):
        ws.sparse.compress(put(device, scaled(a, "nvfp4")), paired=True)


QUICK = {("bf16", 90), ("bf16", 80), ("int8", 90), ("fp8", 89), ("nvfp4_paired", 90)}
SLOW = {("int8", 80), ("fp8", 90), ("fp8", 80), ("mxfp8_mxfp4", 90), ("nvfp4_bf16", 90), ("nvfp4_paired_f16", 80)}


def tier(*case):
    return pytest.param(*case, marks=() if case in QUICK else slow if case in SLOW else pytest.mark.gpu)


@pytest.mark.parametrize(("kind", "cc"), [tier(kind, cc) for kind in KINDS for cc in (90, 89, 80)])
def test_products(device, kind, cc):
    (a, w), (*_, paired, precision) = operands(kind, 19, 13, 328), KINDS[kind]
    s = ws.sparse.compress(put(device, a), paired=paired)
    with on_card(cc):
        result = ws.matmul(s, put(device, w).T, out_dtype="f32", precision=precision)
    assert_exact(device.get(result), values(a) @ values(w).T)


@slow
def test_clusters_and_the_ring_wrap_round(device):
    a, b = pruned(136, 448), laid_out(integers(448, 264))
    s = ws.sparse.compress(device.put(a))
    largest = operators(posed(s, device.put(b)).problem, 90)[0]
    with forced(lambda *_: largest):
        assert_exact(device.get(ws.matmul(s, device.put(b), max_sms=2)), product(a, b))


def test_epilogues_and_any_strides(device):
    s = ws.sparse.compress(device.put(A))
    parts = (np.repeat(device.get(x), 2, -1)[:, ::2] for x in (s.values, s.metadata))
    c, bias, out = integers(19, 24), integers(19, 1), device.put(np.full((30, 19), 7, f32))
    options = {"c": device.put(c), "bias": device.put(bias), "alpha": 2, "activation": "relu"}
    ws.matmul(ws.sparse.Compressed(*map(device.put, parts)), device.put(B), out=out[:24].T, **options)
    assert_exact(device.get(out)[:24].T, np.maximum(2 * product(A, B) + c + bias, 0))
    assert (device.get(out)[24:] == 7).all()


@slow
@pytest.mark.parametrize("cc", [90, 80])
def test_reductions_and_quantised_results(device, cc):
    s, b = ws.sparse.compress(device.put(A)), device.put(B)
    with on_card(cc):
        sums = ws.matmul(s, b, epilogue=lambda x: x.sum(-1))
        q = ws.matmul(s, b, out_dtype="fp8_1x128")
    assert_exact(device.get(sums), product(A, B).sum(-1))
    np.testing.assert_allclose(device.get(ws.dequantize(q)), product(A, B), rtol=1 / 16)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 19, 72), (72, 8)), ((19, 72), (2, 72, 8)), ((2, 1, 3, 4), (2, 1, 4, 1)), ((1, 4), (4,))]
)
def test_batches_and_vectors(device, left, right):
    a, b = pruned(*left), integers(*right)
    assert_exact(device.get(ws.matmul(ws.sparse.compress(device.put(a)), device.put(b))), product(a, b))


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_sizes(device, m, n, k):
    s = ws.sparse.compress(device.put(np.zeros((m, k), bf16)))
    assert tuple(ws.sparse.decompress(s).shape) == (m, k)
    assert_exact(device.get(ws.matmul(s, device.put(integers(k, n)))), np.zeros((m, n)))


def test_what_is_not_picked_or_not_wanted_has_no_effect(device):
    a, b, c = np.tile([1, 0, 0, 2], (19, 18)).astype(bf16), B.copy(), np.full((19, 24), np.nan, bf16)
    b[1::4] = np.nan
    result = ws.matmul(ws.sparse.compress(device.put(a)), device.put(b), c=device.put(c), beta=0)
    assert_exact(device.get(result), product(a, B))


def test_a_tuning_record_of_a_dense_product_does_not_apply(monkeypatch):
    with watched(runs=False) as seen:
        ws.matmul(A, B), ws.matmul(ws.sparse.compress(A), B)
    monkeypatch.setattr(tuned, "saved", lambda: {"card": {tuned.key(x.problem): {"operator": "x"} for x in seen}})
    assert [tuned.winner_on("card", x.problem) for x in seen] == ["x", None]


def test_refusals():
    s, compress, fp8 = ws.sparse.compress(A), ws.sparse.compress, scaled(A, "mxfp8")
    ints, whole = compress(A.astype(np.int8)), np.zeros((19, 36), bf16)
    paired = compress(scaled(pruned(19, 72, paired=True), "nvfp4"), paired=True)
    by_fours = replace(fp8, scale=np.ones((19, 18), f32), mode=(1, 4))
    for error, message, call in (
        (TypeError, "`a` is f32, and must be", lambda: compress(A.astype(f32))),
        (TypeError, "must be a torch", lambda: compress([[0] * 4])),
        (ValueError, "must be a matrix", lambda: compress(A[0])),
        (ValueError, "K is 70, which must be a multiple of 4", lambda: compress(A[:, :70])),
        (TypeError, "`paired` is for 4", lambda: compress(A.astype(e4m3), paired=True)),
        (ValueError, "`a` has `order`", lambda: compress(replace(fp8, order=np.arange(72, dtype=np.int32)))),
        (ValueError, "every 18 columns", lambda: compress(replace(fp8, scale=np.ones((19, 4), f32), mode=(1, 18)))),
        (ValueError, "requires a gradient", lambda: compress(torch.zeros(4, 4, dtype=torch.half, requires_grad=True))),
        (TypeError, "what `compress` returns", lambda: ws.sparse.decompress(A)),
        (ValueError, "`version` is 2", lambda: replace(s, version=2)),
        (ValueError, r"`a.metadata` is \(1, 64\)", lambda: ws.matmul(replace(s, metadata=s.metadata[:1]), B)),
        (ValueError, "K differs", lambda: ws.matmul(s, B[:36])),
        (TypeError, "`b` is sparse", lambda: ws.matmul(integers(4, 19), s)),
        (ValueError, "cannot be gathered", lambda: ws.matmul(s, ws.Indexed(B, np.arange(8, dtype=np.int32), 1))),
        (ValueError, "must share a scale", lambda: ws.matmul(paired, by_fours.T)),
        (ValueError, "'int4'", lambda: ws.matmul(ints, B.astype(np.int8), precision="int4")),
        (ValueError, "has a batch of", lambda: ws.matmul(compress(pruned(2, 1, 4, 8)), integers(3, 8, 8))),
        (ValueError, "overlaps", lambda: ws.matmul(replace(s, values=whole), B, out=whole[:, :24])),
        (ValueError, "overlaps", lambda: ws.matmul(s, B[:, :2], out=s.metadata.view(bf16).reshape(-1, 2)[:19])),
        (ValueError, "needs sm_80", lambda: selection.able(posed(s, B).problem, Simulator(arch=Arch(75)), False)),
    ):
        with pytest.raises(error, match=message):
            call()


@slow
@pytest.mark.parametrize(("kind", "cc"), [("bf16", 80), ("fp8", 120)])
def test_other_cards_compile_with_no_spill(kind, cc):
    a, w = operands(kind, 16, 16, 64)
    problem, card = posed(ws.sparse.compress(a), w.T).problem, Simulator(arch=Arch(cc))
    (program,) = selection.able(problem, card, False)[0].programs(problem, card)
    assert "mma.sp" in program.source and program.resources.spilled_bytes == 0
