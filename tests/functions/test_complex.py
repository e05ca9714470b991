"""Complex products: interleaved and planar, on every kernel that takes them."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import forced, watched
from tests.hypercomplex import complexes, on_ampere, operators_for, planes
from tests.support import Host, bf16, f16, f32, laid_out

c64, c128, f64 = map(np.dtype, (np.complex64, np.complex128, np.float64))
KINDS = [(c64, None), (c64, "tf32"), (c64, "3xtf32"), (c128, None)]
KINDS += [(f16, None), (bf16, None), (f32, None), (f32, "3xtf32"), (f64, None)]
"""A real type is that of planes."""
MAINLOOPS = [(c64, None), (c64, "3xtf32"), (c128, None), (f16, None)]
"""One kind for each of Hopper's."""


def kinds(which=KINDS):
    return pytest.mark.parametrize(("dtype", "precision"), which, ids=[f"{x}-{y}" for x, y in which])


def put(device, z, dtype, arrange=lambda x: x):
    if dtype.kind == "c":
        return device.put(arrange(z.astype(dtype)))
    return tuple(device.put(arrange(x)) for x in planes(z, dtype))


def assert_exact(device, actual, expected):
    """Each part is the reference's, rounded once."""
    parts = [device.get(x) for x in actual] if type(actual) is tuple else [(z := device.get(actual)).real, z.imag]
    for part, wanted in zip(parts, (expected.real, expected.imag), strict=True):
        assert part.shape == wanted.shape
        np.testing.assert_array_equal(part.astype(f64), wanted.astype(part.dtype).astype(f64))


@kinds()
@pytest.mark.parametrize("card", [nullcontext, pytest.param(on_ampere, marks=pytest.mark.slow)])
def test_odd_sizes_with_every_term(device, dtype, precision, card):
    a, b, c, bias = complexes(35, 37), complexes(37, 19), complexes(35, 19), complexes(19)
    terms = {"c": put(device, c, dtype), "bias": put(device, bias, dtype), "alpha": 2 - 1j, "beta": 3j}
    with card():
        actual = ws.complex_matmul(put(device, a, dtype), put(device, b, dtype), precision=precision, **terms)
    assert_exact(device, actual, (2 - 1j) * (a @ b) + 3j * c + bias)


@kinds(MAINLOOPS)
@pytest.mark.parametrize(
    ("a_major", "b_major", "conjugate_a", "conjugate_b"),
    [("column", "row", True, False), ("row", "column", False, True), ("column", "column", True, True)],
)
def test_layouts_and_conjugates(device, dtype, precision, a_major, b_major, conjugate_a, conjugate_b):
    a, b = complexes(18, 21), complexes(21, 11)
    operands = [put(device, z, dtype, lambda x, y=y: laid_out(x, y)) for z, y in ((a, a_major), (b, b_major))]
    out = put(device, np.zeros((18, 11), complex), dtype, lambda x: laid_out(x, b_major))
    ws.complex_matmul(*operands, out=out, precision=precision, conjugate_a=conjugate_a, conjugate_b=conjugate_b)
    assert_exact(device, out, (a.conj() if conjugate_a else a) @ (b.conj() if conjugate_b else b))


def test_a_lazy_conjugate_is_never_ignored(device):
    """The calls differ in nothing else, so each would find the plan of the one before."""
    given = [complexes(8, 8, seed=i) for i in range(4)]
    tensors = [torch.as_tensor(device.put(z.copy())) for z in given]
    for flipped in (None, 0, 1, 2, 3):
        a, b, c, out = (x.conj() if i == flipped else x for i, x in enumerate(tensors))
        x, y, z, _ = (z.conj() if i == flipped else z for i, z in enumerate(given))
        assert ws.matmul(a, b, c=c, out=out) is out
        np.testing.assert_array_equal(out.resolve_conj().cpu().numpy(), x @ y + z)
    a, b = tensors[:2]
    assert torch.equal(ws.complex_matmul(a.conj(), b, conjugate_a=True), a @ b)
    assert torch.equal(ws.matmul([a.mH, b.mH], b), torch.stack([a.mH @ b, b.mH @ b]))
    with pytest.raises(ValueError, match="all lazily conjugated or none"):
        ws.matmul([a, b.conj()], b)


@pytest.mark.slow
@kinds([(c64, "3xtf32"), (f16, None)])
@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 1, 5, 8), (3, 8, 8)), ((3, 5, 8), (8, 8)), ((8,), (8, 8)), ((8,), (8,)), ((0, 8), (8, 8)), ((5, 0), (0, 8))],
)
def test_batches_vectors_and_empty_sizes(device, dtype, precision, left, right):
    a, b = complexes(*left), complexes(*right, seed=1)
    actual = ws.complex_matmul(put(device, a, dtype), put(device, b, dtype), precision=precision)
    assert_exact(device, actual, np.asarray(a @ b))


def test_an_empty_k_of_complex128_gives_c(device):
    a, b, c = (complexes(*shape, dtype=c128) for shape in ((5, 0), (0, 3), (5, 3)))
    assert_exact(device, ws.matmul(device.put(a), device.put(b), c=device.put(c)), c)


@kinds([(c64, "3xtf32"), (c128, None)])
def test_any_strides_and_nothing_written_between(device, dtype, precision):
    a, b = complexes(18, 27, dtype=dtype), complexes(9, 22, dtype=dtype)
    whole = device.put(np.full((9, 40), 7, dtype))
    ws.matmul(device.put(a)[::2, ::3], device.put(b)[:, 1::2], out=whole[:, 1:23:2], precision=precision)
    expected = np.full((9, 40), 7, complex)
    expected[:, 1:23:2] = a[::2, ::3] @ b[:, 1::2]
    assert_exact(device, whole, expected)


def test_planes_may_be_views_of_an_interleaved_array(device):
    a, b = complexes(9, 7), complexes(7, 5)
    x, y, out = map(device.put, (a, b, np.zeros((9, 5), c64)))
    ws.complex_matmul((x.real, x.imag), (y.real, y.imag), out=(out.real, out.imag))
    assert_exact(device, out, a @ b)


def test_16_bit_planes_may_give_f32(device):
    a, b = 9 * complexes(8, 16), 9 * complexes(16, 8)
    actual = ws.complex_matmul(put(device, a, bf16), put(device, b, bf16), out_dtype="f32")
    assert device.get(actual[1]).dtype == f32
    assert_exact(device, actual, a @ b)


@kinds([(c64, None), (f16, None)])
def test_c_in_place_and_hidden_by_a_beta_of_zero(device, dtype, precision):
    a, b, c, alpha = complexes(8, 8), complexes(8, 8, seed=1), complexes(8, 8, seed=2), np.array([2 + 1j])
    x, y, z, scale = (put(device, one, dtype) for one in (a, b, c, alpha))
    assert_exact(device, ws.complex_matmul(x, y, c=z, out=z, alpha=scale, beta=1j), alpha * (a @ b) + 1j * c)
    poisoned = put(device, np.full(c.shape, complex(np.nan, np.inf)), dtype)
    assert_exact(device, ws.complex_matmul(x, y, c=poisoned, alpha=scale, beta=0j), alpha * (a @ b))


@kinds(MAINLOOPS)
@pytest.mark.parametrize("unit", [pytest.param(8, marks=pytest.mark.slow), pytest.param(7, marks=pytest.mark.gpu)])
def test_problems_of_their_own_sizes_share_a_launch(device, dtype, precision, unit):
    sizes, alphas = [(5, 1, 1), (0, 1, 1), (70, 3, 5), (9, 9, 3)], [2, 1, 1j, 1 - 1j]
    shapes = [((m, k * unit), (k * unit, n * unit), (m, n * unit)) for m, n, k in sizes]
    problems = [[complexes(*shape, seed=i) for i, shape in enumerate(each)] for each in shapes]
    a, b, c = ([put(device, z, dtype) for z in column] for column in zip(*problems, strict=True))
    with watched() as calls:
        results = ws.complex_matmul(a, b, c=c, alpha=alphas, conjugate_b=True, precision=precision)
    assert len(calls) == 1
    for actual, alpha, (x, y, z) in zip(results, alphas, problems, strict=True):
        assert_exact(device, actual, alpha * (x @ y.conj()) + z)


def each_operator(device, dtype, precision, m, n, k, cc=90, major="row", **options):
    """Checks every one that such a card ranks, and yields its programs."""
    a, b, c = complexes(m, k), complexes(k, n), complexes(m, n)
    x, y = (put(device, z, dtype, lambda x: laid_out(x, major)) for z in (a, b))
    terms = {"c": put(device, c, dtype), "alpha": 1j, "beta": 2 - 1j, "precision": precision, **options}
    with watched(runs=False) as calls:
        ws.complex_matmul(x, y, **terms)
    problem, card, expected = calls[0].problem, calls[0].device, 1j * (a.astype(complex) @ b) + (2 - 1j) * c
    for operator in operators_for(problem, cc):
        with forced(lambda *_, operator=operator: operator):
            assert_exact(device, ws.complex_matmul(x, y, **terms), expected)
        yield from operator.programs(problem, card)


@pytest.mark.slow
@kinds(MAINLOOPS)
def test_rings_wrap_and_blocks_take_several_tiles(dtype, precision):
    k = {f16: 450, c64: 110 if precision else 36, c128: 36}[dtype]
    assert len(list(each_operator(Host(), dtype, precision, 260, 24, k, max_sms=2))) >= 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "precision", "cc", "major"),
    [(*x, 90, "row") for x in KINDS]
    + [(*x, 90, "column") for x in MAINLOOPS]
    + [(*x, 80, "row") for x in (*MAINLOOPS[1:], (c64, "tf32"))],
    ids=str,
)
def test_every_configuration_at_a_real_size(device, dtype, precision, cc, major):
    for program in each_operator(device, dtype, precision, 2100, 1100, 333, cc, major):
        assert not program.resources.spilled_bytes


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 4e-7), ("3xtf32", 4e-7), ("tf32", 5e-4)])
def test_accuracy(device, precision, tolerance):
    a, b = (np.random.default_rng(i).standard_normal((32, 64), f32).view(c64) for i in range(2))
    actual, expected = device.get(ws.matmul(device.put(a), device.put(b), precision=precision)), a.astype(complex) @ b
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["f32", "3xtf32"])
def test_offsets_beyond_32_bits(precision):
    memory = torch.empty(2**31 + 2**12, dtype=torch.complex64, device="cuda")
    a, b = memory.as_strided((2, 32, 32), (2**31, 32, 1)), torch.from_numpy(complexes(32, 32)).cuda()
    out = memory.as_strided(a.shape, a.stride(), 2**11)
    a.copy_(torch.from_numpy(complexes(2, 32, 32)))
    assert torch.equal(ws.matmul(a, b, out=out, precision=precision), a.contiguous() @ b)


@pytest.mark.gpu
def test_a_graph_replays_on_new_values():
    a, b = (torch.from_numpy(complexes(*shape)).cuda() for shape in ((33, 4097), (4097, 65)))
    ws.matmul(a, b.conj(), precision="3xtf32")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ws.matmul(a, b.conj(), precision="3xtf32")
    a *= 1j
    graph.replay()
    assert torch.equal(out, a @ b.conj())


@pytest.mark.gpu
def test_cupy():
    cupy, a, b = pytest.importorskip("cupy"), complexes(33, 20), complexes(20, 9)
    np.testing.assert_array_equal(ws.matmul(cupy.asarray(a), cupy.asarray(b), alpha=1j).get(), 1j * (a @ b))


@pytest.mark.slow
def test_jax(device):
    jax, a, b = pytest.importorskip("jax"), complexes(9, 8), complexes(8, 6)
    x, y = jax.device_put((a, b), jax.devices("gpu" if device.is_gpu else "cpu")[0])
    np.testing.assert_array_equal(ws.matmul(x, y), a @ b)
    real, imag = ws.complex_matmul((x.real, x.imag), (y.real, y.imag), alpha=1j)
    np.testing.assert_array_equal(real + 1j * imag, 1j * (a @ b))


Z, T = complexes(8, 8), torch.ones(8, 8, dtype=torch.complex64)
P = planes(Z, f16)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": Z.astype(c128)}, TypeError, "`a` is complex64 and `b` is complex128"),
        ({"b": Z.real}, TypeError, "`b` must be one complex array"),
        ({"b": P}, TypeError, "`b` must be one complex array"),
        ({"b": None}, TypeError, "`b` must be .* not NoneType"),
        ({"a": Z.real}, TypeError, "`a` must be one complex array"),
        ({"a": 2.0}, TypeError, "`a` must be .* not float"),
        ({"a": P}, TypeError, r"`b\[0\]`: complex64 is not"),
        ({"a": P, "b": P, "c": P[0]}, TypeError, r"`c\[0\]` must be a pair of real planes"),
        ({"a": (P[0], P[1].T), "b": P}, ValueError, r"`a\[0\]` is f16 .* must be alike"),
        ({"a": P[:1]}, ValueError, "`a` is a tuple, so it must be its 2 parts"),
        ({"a": planes(Z, np.int8), "b": planes(Z, np.int8)}, TypeError, "must be f16, bf16, f32 or f64"),
        ({"b": Z[:5]}, ValueError, "K differs"),
        ({"c": Z[:5]}, ValueError, r"`c` is \(5, 8\), and must broadcast"),
        ({"beta": 1j}, ValueError, "`beta` scales `c`"),
        ({"alpha": "2"}, TypeError, "`alpha` must be"),
        ({"out": Z[:5].copy()}, ValueError, r"`out` has \(5, 8\) elements"),
        ({"out": Z}, ValueError, "`out` overlaps `a`"),
        ({"a": P, "b": planes(Z, f16), "out": (P[0].copy(), P[1])}, ValueError, r"`out\[1\]` overlaps `a\[1\]`"),
        ({"a": P, "b": P, "out": (P[0].copy(),) * 2}, ValueError, r"`out\[1\]` overlaps `out\[0\]`"),
        ({"out_dtype": "f32"}, TypeError, "`out_dtype` must be complex64"),
        ({"precision": "bf16x9"}, ValueError, "only for real products"),
        ({"precision": "fast"}, ValueError, "`precision` is 'fast'"),
        ({"a": [Z, Z], "b": [Z, Z[:5]]}, ValueError, "in problem 1: K differs"),
        ({"a": T, "b": T.clone().requires_grad_()}, ValueError, "`b` requires a gradient"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        ws.complex_matmul(**{"a": Z, "b": Z} | changes)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ws.matmul(Z, Z, activation="relu"),
        lambda: ws.matmul(Z, Z, epilogue=lambda x: x * x),
        lambda: ws.matmul(Z.real, Z),
        lambda: ws.matmul(Z.real, Z.real, c=Z),
        lambda: ws.matmul(Z.real, Z.real, out_dtype=c64),
        lambda: ws.matmul(ws.Indexed(Z, np.arange(4), 0), Z),
        lambda: ws.gated_matmul(Z, Z, Z),
        lambda: ws.grouped_matmul([Z], [Z]),
        lambda: ws.grouped_matmul(Z, Z[None], np.array([8])),
        lambda: ws.conv1d(Z[None], Z[None]),
        lambda: ws.attention(*[Z[None, None]] * 3),
        lambda: ws.matmul_softmax(Z, Z),
        lambda: ws.quantize(Z, "fp8"),
        lambda: ws.jit(lambda x: None)(Z),
    ],
)
def test_nothing_else_takes_them_for_reals(call):
    with pytest.raises(TypeError, match="complex"):
        call()


def test_matmul_has_no_complex_gradient():
    with pytest.raises(ValueError, match="`a` requires a gradient"):
        ws.matmul(T.clone().requires_grad_(), T)
