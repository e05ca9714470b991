"""syrk, syr2k, trmm and symm."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import forced, watched
from tests.support import assert_exact, bf16, f16, f32, integers, product
from tests.triangles import check, completed, inside, operators, placed, poisoned, rank_update
from warpsmith.functions import triangular

f64 = np.dtype(np.float64)
ROUTINES = "syrk", "syr2k", "trmm", "symm"
ROWS, COLUMNS = ("row",) * 3, ("column",) * 3
slow = pytest.mark.slow


def on_card(cc):
    return forced(lambda problem, device: operators(problem, cc)[-1])


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("lower", [True, False])
def test_the_other_triangle_has_no_effect_and_is_not_written(device, routine, lower):
    check(
        device,
        routine,
        136 if routine in ("trmm", "symm") else 72,
        24,
        lower=lower,
        scaled=lower,
        majors=ROWS if lower else ("column", "row", None),
    )


@pytest.mark.parametrize(("routine", "lower"), [("syrk", False), ("trmm", True)])
def test_f64(device, routine, lower):
    check(device, routine, 40, 21, f64, lower, ("packed", "strided", "column"), scaled=True)


@pytest.mark.parametrize(("routine", "options"), [("trmm", {"unit_diagonal": True}), ("symm", {})])
def test_from_the_right(device, routine, options):
    check(device, routine, 136, 24, f16, side="right", out_dtype=f32, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("dtype", [bf16, f32, f64], ids=str)
@pytest.mark.parametrize("size", [(1, 1), (3, 7), (257, 65)], ids=str)
def test_odd_sizes_and_layouts(device, routine, dtype, size):
    options = {"precision": "tf32"} if dtype is f32 else {}
    check(device, routine, *size, dtype, True, ("packed", "column", None), **options)
    options |= {} if routine.startswith("syr") else {"side": "right"}
    check(device, routine, *size, dtype, False, ("strided", "packed", "column"), scaled=True, **options)


@slow
@pytest.mark.parametrize("routine", ["syr2k", "symm"])
def test_unaligned_operands_and_batches(device, routine):
    check(device, routine, 67, 5, majors=("packed", "strided", "packed"), batch=(2,))


@slow
@pytest.mark.parametrize(
    ("routine", "precision", "majors"),
    [("syr2k", "3xtf32", COLUMNS), ("trmm", "tf32", COLUMNS), ("symm", "3xtf32", ROWS), ("symm", "f32", ROWS)],
)
def test_the_precisions_of_f32(device, routine, precision, majors):
    check(
        device,
        routine,
        136 if precision == "3xtf32" and routine == "symm" else 40,
        16,
        f32,
        majors=majors,
        precision=precision,
    )


@pytest.mark.gpu
@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("f32", 1e-6), ("3xtf32", 1e-6), ("bf16x9", 1e-6), ("tf32", 5e-4)]
)
def test_each_precision_is_as_accurate_as_in_matmul(device, routine, precision, tolerance):
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), f32)
    operands = (a,) if routine == "syrk" else (a, b)
    is_update = routine.startswith("syr")
    expected = np.tril(rank_update(*operands)) if is_update else product(completed(routine, a, True), b)
    actual = device.get(getattr(ws, routine)(*map(device.put, operands), precision=precision))
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@slow
@pytest.mark.parametrize(
    ("routine", "name", "n", "k"),
    [
        ("trmm", "128x256x64.cluster2x1", 520, 8),
        ("trmm", "128x128x64.cluster1x2.pingpong", 520, 8),
        ("symm", "streamk", 520, 8),
        ("syr2k", "clustersplitk", 40, 130),
        ("syr2k", "parallelsplitk", 40, 300),
    ],
)
def test_clusters_teams_and_splits_of_k(device, routine, name, n, k):
    with forced(lambda problem, _: next(x for x in operators(problem) if name in x.metadata.operator_name)):
        check(device, routine, n, k)


@pytest.mark.parametrize(("routine", "cc"), [("symm", 80), pytest.param("syr2k", 75, marks=slow)])
def test_older_cards(device, routine, cc):
    with on_card(cc):
        check(device, routine, 72 if routine == "symm" else 24, 24, f16, lower=False)


def test_a_batch_shares_one_triangle_and_a_list_is_a_batch(device):
    a, b = poisoned(integers(24, 24), inside(24, True)), integers(3, 24, 16)
    expected = product(completed("trmm", a, True), b)
    assert_exact(device.get(ws.trmm(device.put(a), device.put(b))), expected)
    assert_exact(device.get(ws.trmm([device.put(a.copy()) for _ in b], device.put(b))), expected)


def test_c_is_updated_in_place_and_a_beta_of_zero_hides_it(device):
    a, kept = integers(72, 16), inside(72, True)
    c = device.put(np.full((72, 72), np.nan, bf16))
    for beta, times in ((0, 1), (1, 2)):
        assert ws.syrk(device.put(a), c=c, beta=beta, out=c) is c
        assert_exact(device.get(c), np.where(kept, times * rank_update(a), np.nan))


@pytest.mark.parametrize("routine", ROUTINES)
def test_empty_sizes(device, routine):
    check(device, routine, 0, 8, majors=("row", "row", None))
    check(device, routine, 8, 0, scaled=True)


@pytest.mark.parametrize(
    ("routine", "dtype", "major", "lower"),
    [
        pytest.param("syr2k", f64, "packed", True, marks=slow),
        ("syr2k", bf16, "row", False),
        pytest.param("syrk", f16, "column", True, marks=slow),
    ],
)
def test_problems_of_their_own_sizes_share_a_launch(device, routine, dtype, major, lower):
    sizes = [(24, 24), (0, 8), (5, 40), (66, 8)]
    a, b = ([integers(n, k, dtype=dtype, seed=seed) for n, k in sizes] for seed in (0, 1))
    operands, old = [a, b][: 1 + (routine == "syr2k")], [integers(n, n, dtype=dtype, seed=2) for n, _ in sizes]
    c = [placed(device, poisoned(x, inside(len(x), lower)), major) for x in old]
    with watched() as seen:
        given = ([placed(device, x, major) for x in each] for each in operands)
        results = getattr(ws, routine)(*given, lower=lower, alpha=[1, 2, 3, 4], c=c, out=c if lower else None)
    assert len(seen) == 1
    for alpha, actual, before, *own in zip([1, 2, 3, 4], results, old, *operands, strict=True):
        kept = inside(len(before), lower)
        other = poisoned(before, kept) if lower else 0
        assert_exact(device.get(actual), np.where(kept, alpha * rank_update(*own) + before, other))


A, B = integers(8, 8), integers(8, 16)
REFUSED = {
    "`lower` must be True or False": lambda: ws.syrk(A, lower="L"),
    "`unit_diagonal` must be True or False": lambda: ws.trmm(A, B, unit_diagonal=None),
    "`side` must be 'left' or 'right'": lambda: ws.symm(A, B, side="top"),
    r"`a` is \(8, 16\), and must be square": lambda: ws.trmm(B, B),
    "with `a` on the right, `b` must have 8 columns": lambda: ws.trmm(A, B, side="right"),
    r"both must be \(..., N, K\)": lambda: ws.syr2k(A, B),
    "in problem 1: .* both must be": lambda: ws.syr2k([A, A], [A, B]),
    "`b` is .* must be a matrix": lambda: ws.symm(A, A[0]),
    "`a` is i8, and must be bf16": lambda: ws.syrk(A.astype(np.int8)),
    "`a` is indexed or quantised": lambda: ws.syrk(ws.Indexed(A, np.arange(4), 0)),
    "`out` is indexed or quantised": lambda: ws.syrk(integers(32, 8), out_dtype="mxfp8"),
    "bf16 .* f16": lambda: ws.symm(A, B.astype(f16)),
    "the batch axes do not broadcast": lambda: ws.trmm(integers(2, 8, 8), integers(3, 8, 8)),
    r"`out` is \(8, 16\), and must be \(8, 8\)": lambda: ws.syrk(A, out=B.copy()),
    "`out` overlaps `b`": lambda: ws.trmm(A, B, out=B),
    "`out` overlaps `a`": lambda: ws.syrk(A, out=A),
    "`out` has None among": lambda: ws.syrk([A, A], out=[A.copy(), None]),
    "`beta` scales `c`": lambda: ws.syrk(A, beta=2),
    "`precision` is 'tf32'": lambda: ws.syrk(A, precision="tf32"),
    "`a` requires a gradient": lambda: triangular.syrk(torch.ones(8, 8, requires_grad=True)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()
