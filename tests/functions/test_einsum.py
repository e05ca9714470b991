"""`einsum`, against NumPy's in float64. Small integers make every check exact."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import on_card, watched
from tests.support import assert_exact, bf16, f16, f32, integers
from warpsmith.operators.general import GeneralGemm
from warpsmith.operators.hopper import WgmmaGemm


def operands(spec, extents, dtype=bf16):
    terms = spec.partition("->")[0].split(",")
    return [integers(*map(extents.get, term), dtype=dtype, seed=i) for i, term in enumerate(terms)]


def reference(spec, a, b):
    return np.einsum(spec, a.astype(np.float64), b.astype(np.float64))


def check(device, spec, a, b, **options):
    """It gives the problem that ran, its device and its operator."""
    with watched() as seen:
        result = ws.einsum(spec, device.put(a), device.put(b), **options)
    assert_exact(device.get(result), reference(spec, a, b))
    return seen[0]


@pytest.mark.parametrize(
    ("spec", "a", "b"),
    [
        ("ij,jk", (5, 7), (7, 3)),
        ("bA,Ac", (5, 7), (7, 3)),
        ("ba,aC", (5, 7), (7, 3)),
        (" i j , k j -> k i ", (5, 7), (3, 7)),
        ("...ij,...jk", (2, 1, 5, 7), (3, 7, 3)),
        ("i...j,j...->...i", (5, 2, 3, 7), (7, 3)),
        ("ij,jk->...ik", (5, 7), (7, 3)),
        ("bij,bjk->bik", (1, 5, 1), (2, 7, 3)),
        ("iij,jk->ik", (5, 5, 7), (7, 3)),
        ("ijj,kjk->ik", (5, 7, 7), (3, 7, 3)),
        ("ijx,yjk->ik", (5, 7, 2), (3, 7, 3)),
        ("ii,jj", (5, 5), (3, 3)),
        ("ij,ji", (5, 7), (7, 5)),
        ("ij,ij->ij", (2, 2), (2, 2)),
        ("ij,k->ikj", (5, 7), (3,)),
        (",ij->ji", (), (5, 7)),
        (",", (), ()),
        ("ijk,kjl->il", (5, 0, 3), (3, 0, 7)),
        ("ijk,kl->ilj", (5, 2, 0), (0, 7)),
        ("ijk,kl->ilj", (5, 0, 3), (3, 7)),
    ],
)
def test_numpys_notation(device, spec, a, b):
    check(device, spec, *(np.asarray(integers(*x, seed=i) if x else bf16.type(3)) for i, x in enumerate((a, b))))


BY_TMA = {
    "heads as K": ("bhsd,hde->bse", {"b": 2, "h": 3, "s": 20, "d": 32, "e": 24}),
    "heads as N": ("bsd,hde->bhse", {"b": 2, "h": 3, "s": 20, "d": 32, "e": 24}),
    "a mode product": ("ijk,jr->irk", {"i": 3, "j": 24, "k": 40, "r": 16}),
    "every mode nested": ("aibj,icjd->acbd", {"a": 5, "b": 9, "c": 3, "d": 16, "i": 7, "j": 16}),
    "a scattered result": ("imae,mbej->ijab", {"i": 2, "j": 16, "m": 3, "a": 21, "b": 3, "e": 24}),
    "seven axes": ("uivjwkx,ykjix->wvuy", dict(zip("uvwijkxy", (2, 3, 16, 2, 2, 8, 8, 8), strict=True))),
    "a sum in one operand": ("ixj,kj->ik", {"i": 9, "x": 3, "j": 40, "k": 8}),
    "four batch strides": ("pqrsik,srqpjk->qspirj", {"p": 2, "q": 2, "r": 2, "s": 2, "i": 3, "j": 8, "k": 8}),
}
BY_THREADS = {
    "odd sizes": ("ijk,jr->irk", {"i": 3, "j": 20, "k": 7, "r": 8}),
    "contiguous along different sums": ("aebf,dfce->abcd", {"a": 3, "b": 4, "c": 3, "d": 5, "e": 8, "f": 16}),
    "qubits": ("aibjckdl,lexkfjgi->abcdefgx", dict.fromkeys("abcdefgijklx", 2)),
}


@pytest.mark.parametrize("name", [*BY_TMA, *BY_THREADS])
def test_nested_modes_are_read_in_place(device, name):
    spec, extents = (BY_TMA | BY_THREADS)[name]
    ran = check(device, spec, *operands(spec, extents))
    assert type(ran.operator) is (WgmmaGemm if name in BY_TMA else GeneralGemm)
    assert ran.problem.unfoldings.keys() & {"a", "b"}
    assert len(ran.operator.programs(ran.problem, ran.device)) == 1


def test_strided_batches_go_to_the_ordinary_gemm(device):
    spec = "bqhd,bkhd->bhqk"
    ran = check(device, spec, *operands(spec, {"b": 2, "q": 5, "k": 8, "h": 3, "d": 16}))
    assert not ran.problem.unfoldings


def test_axes_join_whatever_order_their_letters_have(device):
    a, b = integers(5, 4, 8).transpose(0, 2, 1), integers(4, 8, 24, seed=1).transpose(1, 0, 2)
    assert not check(device, "ijk,jkl->il", a, b).problem.unfoldings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (f16, {"out_dtype": "f32"}),
        (f32, {}),
        (f32, {"precision": "tf32"}),
        (np.float64, {}),
        (np.int8, {}),
        (f32, {"precision": "3xtf32"}),
        (f32, {"precision": "bf16x9"}),
    ],
)
def test_types(device, dtype, options):
    spec, extents = BY_TMA["every mode nested"]
    check(device, spec, *operands(spec, extents | {"c": 4}, dtype), **options)


@pytest.mark.slow
@pytest.mark.parametrize("cc", [75, 80])
def test_older_cards(device, cc):
    spec, extents = BY_TMA["heads as K"]
    a, b = operands(spec, extents, f16)
    with on_card(cc):
        assert_exact(device.get(ws.einsum(spec, device.put(a), device.put(b))), reference(spec, a, b))


def test_what_lies_between_an_arrays_axes_is_neither_read_nor_written(device):
    spec, extents = BY_TMA["every mode nested"]
    expected = reference(spec, *(given := operands(spec, extents)))
    wide = [np.full([n + 8 for n in x.shape], np.nan, bf16) for x in (*given, expected)]
    for memory, x in zip(wide, given, strict=False):
        memory[tuple(map(slice, x.shape))] = x
    wide = [device.put(x) for x in wide]
    a, b, out = (memory[tuple(map(slice, x.shape))] for memory, x in zip(wide, (*given, expected), strict=True))
    assert ws.einsum(spec, a, b, out=out) is out
    assert_exact(device.get(out), expected)
    assert np.count_nonzero(~np.isnan(device.get(wide[2]))) == expected.size


def test_an_infinity_in_an_operand_that_lacks_a_summed_axis(device):
    a, b = np.ones((9, 3, 40), bf16), np.ones((8, 40), bf16)
    b[0, 0] = np.inf
    check(device, "ixj,kj->ik", a, b)


def test_strides_that_run_backwards():
    spec, extents = BY_TMA["heads as K"]
    a, b = operands(spec, extents)
    assert_exact(ws.einsum(spec, a[::-1, ::-1], b[:, :, ::-1]), reference(spec, a[::-1, ::-1], b[:, :, ::-1]))


def test_the_epilogue_in_place(device):
    spec, extents = BY_TMA["every mode nested"]
    product = reference(spec, *(given := operands(spec, extents)))
    c, bias, alpha = integers(*product.shape[::-1], dtype=f32).T, integers(3, 1, 16), integers(5, 1, 1, 1, dtype=f32)
    expected, out = np.maximum(alpha * product + 2 * c + bias.astype(f32), 0), device.put(c)
    factors = {"alpha": device.put(alpha), "beta": 2, "bias": device.put(bias), "activation": "relu"}
    assert_exact(device.get(ws.einsum(spec, *map(device.put, given), c=out, out=out, **factors)), expected)


def test_a_beta_of_zero_hides_nan(device):
    spec, extents = BY_TMA["a mode product"]
    check(device, spec, *operands(spec, extents), c=device.put(np.full((3, 16, 40), np.nan, bf16)), beta=0)


def test_a_warm_call_tells_specs_apart(device):
    a, b = integers(8, 8), integers(8, 8, seed=1)
    for spec in ("ij,jk->ik", "ij,jk->ki") * 2:
        assert_exact(device.get(ws.einsum(spec, device.put(a), device.put(b))), reference(spec, a, b))


SQUARE, CUBE = integers(4, 4), integers(4, 4, 4)


@pytest.mark.parametrize(
    ("spec", "a", "options", "error", "message"),
    [
        (["ij", "jk"], SQUARE, {}, TypeError, "`spec` must be a string"),
        ("ij->ji", SQUARE, {}, ValueError, "two operands"),
        ("ij,jk,kl", SQUARE, {}, ValueError, "two at a time"),
        ("i..,jk", SQUARE, {}, ValueError, "must be like"),
        ("ij,jk", CUBE, {}, ValueError, r"`a` is \(4, 4, 4\), and `spec` calls it 'ij'"),
        ("ij,jk", integers(4, 5), {}, ValueError, "'j' in 'ij,jk' is both 5 and 4"),
        ("jj,jk", integers(1, 4), {}, ValueError, "diagonal"),
        ("...j,jk->k", SQUARE, {}, ValueError, "the result needs it too"),
        ("ij,jk->ii", SQUARE, {}, ValueError, "'i' twice"),
        ("ij,jk->il", SQUARE, {}, ValueError, "'l' and no operand does"),
        ("ij,jk", SQUARE.astype(f16), {}, TypeError, "`a` is f16 and `b` is bf16"),
        ("ij,jk", [SQUARE], {}, TypeError, "`a` is a list"),
        (",jk", 2.0, {}, TypeError, "`a` must be"),
        ("ij,jk", SQUARE, {"out_dtype": "mxfp8"}, TypeError, "`out_dtype`"),
        ("ij,jk", SQUARE, {"precision": "tf32"}, ValueError, "`precision`"),
        ("ij,jk", SQUARE, {"out": CUBE}, ValueError, r"`out` is \(4, 4, 4\), and must be \(4, 4\)"),
        ("ij,jk", SQUARE, {"c": integers(3)}, ValueError, r"`c` is \(3,\)"),
        ("ijk,jl->ilk", CUBE, {"out": CUBE}, ValueError, "`out` overlaps `a`"),
        ("ijk,jl->ilk", integers(4, 4, 4), {"out": CUBE, "c": CUBE.T}, ValueError, "`out` overlaps `c`"),
    ],
)
def test_refusals(spec, a, options, error, message):
    with pytest.raises(error, match=message):
        ws.einsum(spec, a, SQUARE, **options)


def test_an_operand_that_needs_a_gradient_is_refused():
    with pytest.raises(ValueError, match="`b` requires a gradient"):
        ws.einsum("ij,jk", torch.ones(4, 4), torch.ones(4, 4, requires_grad=True))
