"""`quantize` and `dequantize`, bit for bit against NumPy and ml_dtypes."""

from dataclasses import replace

import numpy as np
import pytest

import warpsmith as ws
from tests import quantized as reference
from tests.quantized import LINEAR, RULES, packed, quantized, values
from tests.support import Gpu, bf16, f16, f32, run
from warpsmith.arch import Arch
from warpsmith.formats import FORMATS
from warpsmith.functions import warm
from warpsmith.kernels import sweep
from warpsmith.kernels.quantize_whole import Holding
from warpsmith.lang import block_index, launch, thread_index
from warpsmith.operators import quantizing
from warpsmith.parts.quantizing import quotients
from warpsmith.parts.quantizing_pairs import Reciprocal
from warpsmith.runtime.simulator import Simulator, settings

USUAL = [name for name in FORMATS if not name.endswith(("e5m2", "e2m3"))]


def varied(*shape, dtype=bf16, seed=0):
    """Neighbouring runs of 16 differ in size, so that a scale from the wrong place shows."""
    rng = np.random.default_rng([seed, *shape])
    sizes = np.exp2(rng.integers(-6, 7, (*shape[:-1], -(-shape[-1] // 16)))).repeat(16, -1)[..., : shape[-1]]
    return (rng.normal(size=shape) * sizes).astype(dtype)


def bits(x):
    """Which NaN it is does not matter."""
    return np.where(np.isnan(x.astype(f32)), -1, x.view(f"u{x.itemsize}").astype(np.int64))


def assert_same(actual, expected):
    assert actual.traits == expected.traits and list(actual.arrays()) == list(expected.arrays())
    for (name, ours), theirs in zip(actual.arrays().items(), expected.arrays().values(), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        np.testing.assert_array_equal(bits(ours), bits(theirs), name)


def check(device, x, name, **options):
    placed = {key: device.put(given) if key == "global_scale" else given for key, given in options.items()}
    q = ws.quantize(device.put(x), name, **placed)
    assert_same(reference.get(device, q), quantized(x, name, **options))
    return q


def check_values(device, q, dtype=f32, turned=False):
    placed = reference.put(device, q)
    actual = device.get(ws.dequantize(placed.T if turned else placed, out_dtype=dtype))
    expected = values(q.T if turned else q).astype(f32).astype(dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual.astype(f32), expected.astype(f32))


def test_the_reference_knows_every_format_and_the_published_swizzle():
    assert set(RULES) == set(FORMATS)
    assert reference.swizzled(np.arange(200 * 6).reshape(200, 6))[1557] == 161 * 6 + 5


@pytest.mark.parametrize("name", FORMATS)
def test_there_and_back(device, name):
    x = varied(9, 272)
    check(device, x, name)
    check_values(device, quantized(x, name))


@pytest.mark.parametrize(
    ("name", "dtype"), [("int4_g128", f16), ("int4_g128", f32), ("nvfp4", f16), ("nvfp4", f32), ("fp8_row", f32)]
)
def test_other_input_types(device, name, dtype):
    check(device, varied(9, 160, dtype=dtype), name)


def awkward(dtype):
    """A row for each hard case, of two blocks of 128."""
    limits, x = reference.ml_dtypes.finfo(dtype), varied(10, 256, dtype=dtype)
    x[0], x[1, :128] = 0, -0.0
    x[2, 5], x[3, 130], x[4, 255] = np.nan, np.inf, -np.inf
    x[5] = np.arange(-128, 128) % 7 * float(limits.smallest_subnormal)
    x[6] = np.linspace(-900, 900, 256) * float(limits.smallest_normal)
    x[7] = np.linspace(-1, 1, 256) * float(limits.max)
    x[8] = np.tile([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -6, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5], 16)
    x[9] = np.tile([7, 0.5, 1.5, 2.5, -0.5, -3.5, -6.5, -0.0], 32)
    return x


@pytest.mark.parametrize("dtype", [bf16, *(pytest.param(x, marks=pytest.mark.slow) for x in (f16, f32))], ids=str)
@pytest.mark.parametrize("name", USUAL)
def test_zeros_ties_extremes_and_what_is_not_finite(device, name, dtype):
    x = awkward(dtype)
    for rows in [slice(None)] + [slice(i, i + 1) for i in (0, 5, 6, 8)] * (name in ("fp8", "nvfp4")):
        q = reference.get(device, check(device, x[rows], name))
        assert np.isnan(values(q)[~np.isfinite(x[rows].astype(f32))]).all()
        assert np.isfinite(values(q)).all() or rows == slice(None)


@pytest.mark.parametrize("name", ["fp8", "fp8_e5m2", "nvfp4"])
def test_a_given_scale_saturates(device, name):
    for scale in (1.0, 0.0123, 1e-30, 1e20):
        check(device, awkward(bf16), name, global_scale=np.array([scale], f32))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("fp8", (2, 3, 5, 7)), ("fp8_row", (1,)), ("int8_row", (2, 3, 1001)), ("fp8_row", (2, 2100)),
        ("fp8_1x128", (3, 129)), ("fp8_128x128", (2, 130, 131)), ("fp8_128x128", (200,)), ("int4_g128", (3, 1, 130)),
        ("mxfp6", (33,)), ("mxfp4", (40, 2)), ("nvfp4", (2, 3, 50)), ("int8_row", (2, 33000)),
    ],
)  # fmt: skip
def test_ragged_shapes_and_batches(device, name, shape):
    check(device, x := varied(*shape), name)
    check_values(device, quantized(x[..., :1002], name), bf16)


@pytest.mark.parametrize("name", ["fp8", "fp8_row", "fp8_1x128", "mxfp4", "nvfp4"])
def test_several_runs_for_each_thread(device, name, monkeypatch):
    monkeypatch.setattr(sweep, "BUSY_THREADS", 1)
    x = varied(5, 1440) if name == "fp8_row" else varied(35, 528)
    check(device, x, name)
    if name == "nvfp4":
        check_values(device, quantized(x, name), f16)


@pytest.fixture
def one_launch(monkeypatch):
    """At any size. A block holds two tiles of 2048 in registers, parks two, and has a ring of two."""
    monkeypatch.setattr(quantizing, "_HOLDING", Holding(128, registers=16, shared_bytes=4 * 4096))
    monkeypatch.setattr(quantizing, "_ONE_LAUNCH", range(1, 2**30))
    monkeypatch.setattr(warm, "CALLS", {})


@pytest.mark.parametrize(
    ("name", "dtype", "swizzle"),
    [("fp8", bf16, False), ("fp8_e5m2", f16, False), ("nvfp4", bf16, False), ("nvfp4", f16, True)],
)
def test_a_tensor_that_the_card_cannot_hold(device, one_launch, name, dtype, swizzle):
    rows, columns = (128, 576) if swizzle else (131, 528)
    check(device, varied(rows * (41 if device.is_gpu else 1), columns, dtype=dtype), name, swizzle=swizzle)


@pytest.mark.parametrize("row", [1, 10, 14, 18, 30, 42])
def test_the_amax_is_found_wherever_its_tile_is_held(one_launch, row):
    x = varied(43, 512)
    x[row, 77] = -3000
    with ws.simulator(sms=1):
        assert_same(ws.quantize(x, "fp8"), quantized(x, "fp8"))


@pytest.mark.parametrize("dtype", [bf16, f16], ids=str)
@pytest.mark.parametrize("name", ["fp8", "nvfp4"])
def test_hard_cases_in_one_launch(device, one_launch, name, dtype):
    for rows in [slice(None), slice(0, 2), slice(2, 5), slice(3, 4), *(slice(i, i + 1) for i in (5, 6, 7, 8))]:
        check(device, awkward(dtype)[rows], name)


@pytest.mark.parametrize("dtype", [bf16, f16], ids=str)
@pytest.mark.parametrize("top", [2688, 7, 1000, 0.0123, "smallest_normal", "max"])
def test_values_on_either_side_of_every_threshold(device, one_launch, dtype, top):
    top = np.array(getattr(reference.ml_dtypes.finfo(dtype), top) if isinstance(top, str) else top, dtype)
    scales = np.arange(1, 127, dtype=np.uint8).view(reference.e4m3).astype(float) * max(float(top) / 2688, 2.0**-117)
    ties = (scales[:, None, None] * [[0.25], [0.75], [1.25], [1.75], [2.5], [3.5], [5]]).astype(dtype)
    near = np.maximum(ties.view(np.int16) + np.arange(-1, 2, dtype=np.int16), 0).view(dtype).reshape(126, 3, 7)
    largest = np.broadcast_to((6 * scales).astype(dtype)[:, None, None], (126, 3, 1))
    check(device, np.concatenate([largest, near, -near, -largest], -1).reshape(126, 48), "nvfp4")


def test_a_reciprocal_gives_every_quotient_that_is_close_enough_to_a_tie_to_matter(device):
    """Significands alone count. A tie of fp8 has five bits, and f32 rounds to it from between two edges.

    For each value of 11 bits and each edge, only the nearest divisor can put the quotient within 2^-44 of the edge.
    """

    @ws.jit
    def divide(x, divisors, out):
        launch(blocks=x.shape[0] // 128, threads=128)
        i = block_index() * 128 + thread_index()
        out.store(i, Reciprocal(divisors[i]).times(x.load(i, 1)))

    ties = np.arange(16, 32, dtype=f32)
    edges = np.concatenate([(ties.astype(float) + np.nextafter(ties, f32.type(side))) / 2 for side in (0, 64)])
    x = np.arange(2**10, 2**11, dtype=f32).repeat(len(edges))
    divisors = (x / np.resize(edges, len(x))).astype(f32)
    np.testing.assert_array_equal(run(device, divide, x, divisors, np.zeros_like(x))[2], x / divisors)


@pytest.mark.parametrize("dtype", [bf16, f16], ids=str)
@pytest.mark.parametrize("name", ["fp8", "fp8_e5m2"])
def test_every_value_below_the_amax(device, one_launch, name, dtype):
    limit = np.array(reference.ml_dtypes.finfo(dtype).max, dtype).view(np.uint16)
    sevens = np.array([7, 21, 35 / 1024], dtype).view(np.uint16)  # their quotients are ties, or next to them
    for top in [limit, *sevens, *np.random.default_rng(0).integers(1, limit, 200 if device.is_gpu else 2)]:
        codes = np.maximum(int(top) - np.arange(2**15 if device.is_gpu else 2**12), 0).astype(np.uint16)
        check(device, (codes | np.resize(np.uint16([0, 0, 0x8000]), len(codes))).view(dtype), name)


@pytest.mark.parametrize(
    ("x", "options", "cc", "expected"),
    [
        (np.empty((4096, 4096), bf16), {}, 90, True),
        (np.empty((2, 2048, 4096), f16), {}, 120, True),
        (np.empty((4096, 4096), bf16), {"swizzle": True}, 90, True),
        (np.empty((4100, 4096), bf16), {"swizzle": True}, 90, False),
        (np.empty((4096, 4096), bf16), {}, 89, False),
        (np.empty((512, 4096), bf16), {}, 90, False),
        (np.empty((4096, 4096), f32), {}, 90, False),
        (np.empty((4096, 4104), bf16), {}, 90, False),
        (np.empty((4096, 4112), bf16)[:, :4096], {}, 90, False),
        (np.empty(2**24 + 1, bf16)[1:], {}, 90, False),
    ],
)
def test_only_large_packed_tensors_take_one_launch(x, options, cc, expected):
    kernels = []

    class Recorder(Simulator):
        def prepare(self, program, arguments, max_sms=None):
            kernels.append(program.kernel)
            return lambda stream, values: None

    token = settings.set(Recorder(time_limit=None, arch=Arch(cc)))
    try:
        ws.quantize(x, "nvfp4", **options)
    finally:
        settings.reset(token)
    assert [kernel.cooperative for kernel in kernels] == ([True] if expected else [False, False])


@pytest.mark.parametrize(("name", "shape"), [("nvfp4", (2, 130, 84)), ("mxfp8", (3, 160)), ("mxfp4", (32,))])
def test_swizzled_scales_and_their_padding(device, name, shape):
    x = varied(*shape)
    out = quantized(x, name, swizzle=True)
    out.arrays()["scale"].view(np.uint8)[...] = 0x55
    out = ws.quantize(device.put(x), name, swizzle=True, out=reference.put(device, out))
    assert_same(reference.get(device, out), quantized(x, name, swizzle=True))
    check_values(device, quantized(x, name, swizzle=True))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0].T,
        lambda x: x[0, :, 1:-1],
        lambda x: x[:, :3, ::2],
        lambda x: x.reshape(2, 2, 6, 36).transpose(1, 0, 2, 3),
        lambda x: np.broadcast_to(x[0, 0], (3, 36)),
    ],
)
def test_any_strides(device, view):
    check(device, view(varied(2, 12, 36)), "nvfp4")


@pytest.mark.parametrize("name", ["fp8", "fp8_row", "nvfp4"])
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 2, 32)])
def test_empty(device, name, shape):
    x = np.zeros(shape, bf16)
    placed = device.put(np.zeros([max(n, 1) for n in shape], bf16))[tuple(map(slice, shape))]
    q, expected = ws.quantize(placed, name), quantized(x, name)
    assert q.traits == expected.traits and ws.dequantize(q).shape == shape
    assert [tuple(one.shape) for one in q.arrays().values()] == [one.shape for one in expected.arrays().values()]
    assert name != "nvfp4" or device.get(q.arrays()["global_scale"]) == 1


def test_out_may_be_part_of_a_buffer_and_may_hold_the_given_scale(device):
    x, g = varied(5, 64), np.array(0.05, f32)
    expected, buffer = quantized(x, "nvfp4", global_scale=g), device.put(np.full((5, 48), 7, np.uint8))
    out = replace(reference.put(device, quantized(0 * x, "nvfp4", global_scale=g)), quantized=buffer[:, :32])
    assert ws.quantize(device.put(x), "nvfp4", global_scale=out.arrays()["global_scale"], out=out) is out
    assert_same(reference.get(device, out), expected)
    assert (device.get(buffer)[:, 32:] == 7).all()


@pytest.mark.parametrize("name", ["fp8", "fp8_row", "fp8_128x128", "nvfp4"])
def test_the_transpose_has_the_transposed_values(device, name):
    check_values(device, quantized(varied(2, 6, 140), name), turned=True)


@pytest.mark.parametrize("extra", ["zeros", "real zeros", "group_index", "order", "global_scale"])
def test_dequantize_takes_every_field(device, extra):
    rng = np.random.default_rng(0)
    fields = {
        "zeros": {"zeros": rng.integers(0, 16, (5, 3), np.uint8)},
        "real zeros": {"zeros": rng.integers(-9, 9, (5, 3)).astype(f16)},
        "group_index": {"group_index": rng.integers(0, 3, 80, np.int32), "zeros": rng.integers(0, 9, (5, 3), np.int8)},
        "order": {"order": rng.permutation(80).astype(np.int32)},
        "global_scale": {"global_scale": rng.normal(size=5).astype(f32)},
    }[extra]
    data, scale = packed(rng.integers(0, 16, (5, 80)), 4), rng.normal(size=(3, 5)).astype(f16).T
    check_values(device, ws.ScaledOperand(data, scale, (1, 32), LINEAR, element="u4", **fields))


def test_without_a_k_axis_blocks_run_along_the_packed_one(device):
    q = quantized(varied(6, 64), "mxfp4")
    check_values(device, replace(q.T, k_axis=None))


def test_shared_division_has_the_bits_of_true_division(device):
    @ws.jit
    def divide(x, divisors, out):
        launch(blocks=x.shape[0] // 128, threads=128)
        i = block_index() * 128 + thread_index()
        out.store((i, 0), quotients(x.load((i, 0), 4), divisors.load(i, 1)))

    rng, count = np.random.default_rng(0), 2**22 if device.is_gpu else 2**11
    divisors = np.ldexp(rng.uniform(1, 2, count), rng.integers(-126, 110, count)).astype(f32)
    divisors[::8] = np.nextafter(np.exp2(rng.integers(-100, 100, count // 8)).astype(f32), f32.type(0))
    x = (divisors[:, None] * np.ldexp(rng.uniform(-2, 2, (count, 4)), rng.integers(-20, 16, (count, 4)))).astype(f32)
    np.testing.assert_array_equal(run(device, divide, x, divisors, np.zeros_like(x))[2], x / divisors[:, None])


def test_torch_holds_as_bytes_what_it_has_no_type_for():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(varied(4, 64, dtype=f32))
    fp8, fp6 = ws.quantize(x, "mxfp8"), ws.quantize(x, "mxfp6")
    assert (fp8.arrays()["quantized"].dtype, fp8.element) == (torch.float8_e4m3fn, None)
    assert (fp6.arrays()["quantized"].dtype, fp6.element) == (torch.uint8, ws.dtypes.e3m2)
    np.testing.assert_array_equal(ws.dequantize(fp6).numpy(), values(quantized(x.numpy(), "mxfp6")))


X = varied(4, 64)
Q = quantized(X, "fp8_row")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ws.quantize(X, "fp4"), "`format` must be one of fp8, "),
        (lambda: ws.quantize(X, ["fp8"]), "`format` must be one of fp8, "),
        (lambda: ws.quantize([1.0], "fp8"), "`x` must be a torch, .* not list"),
        (lambda: ws.quantize(X.astype(np.float64), "fp8"), "`x` is f64, and must be"),
        (lambda: ws.quantize(np.zeros((), f32), "fp8"), "`x` is a scalar"),
        (lambda: ws.quantize(X[:, :63], "nvfp4"), "pad its last axis"),
        (lambda: ws.quantize(X, "fp8_row", swizzle=True), "`swizzle` is for"),
        (lambda: ws.quantize(X, "mxfp4", global_scale=np.ones(1, f32)), "`global_scale` is for fp8, nvfp4"),
        (lambda: ws.quantize(X, "fp8", global_scale=1.0), "`global_scale` must be a torch, .* not float"),
        (lambda: ws.quantize(X, "fp8", global_scale=np.ones(2, f32)), "must have one element"),
        (lambda: ws.quantize(X, "fp8", global_scale=np.ones(1)), "must be f32"),
        (lambda: ws.quantize(X, "fp8", out=X), "`out` must be a ScaledOperand"),
        (lambda: ws.quantize(X, "int8_row", out=Q), r"`out.quantized` is \(4, 64\) of e4m3, and must be .* of i8"),
        (lambda: ws.quantize(X, "fp8_1x128", out=Q), r"`out` must have blocks of \(1, 128\)"),
        (lambda: ws.quantize(X, "nvfp4", out=Q), "must have quantized, scale, global_scale"),
        (lambda: ws.quantize(X, "fp8_row", out=replace(Q, scale=X.view(f32)[:, :1])), "`out.scale` overlaps `x`"),
        (lambda: ws.quantize(np.broadcast_to(X[0, 0], 2**31), "fp8"), "reshape it to a matrix"),
        (lambda: ws.quantize(np.broadcast_to(X[0, 0], (2**16, 2**16)), "fp8"), "would run in the simulator"),
        (lambda: ws.dequantize(X), "`q` must be a ScaledOperand"),
        (lambda: ws.dequantize(Q, out=X[:2]), r"`out` is \(2, 64\), and must be \(4, 64\)"),
        (lambda: ws.dequantize(Q, out=X, out_dtype=f32), "leave out `out_dtype`"),
        (lambda: ws.dequantize(Q, out_dtype="i32"), "must be bf16, f16 or f32"),
        (lambda: ws.dequantize(replace(Q, scale=X.view(f32)[:, :1]), out=X), "`out` overlaps `q.scale`"),
        (lambda: ws.dequantize(replace(Q, scale=np.ones(3, f32))), "`q.scale` has 3 elements"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


class Compiler(Simulator):
    """It compiles what a call would launch, and runs nothing."""

    def prepare(self, program, arguments, max_sms=None):
        assert not program.resources.spilled_bytes, program.resources
        return lambda stream, values: None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cc", "name"), [(75, "fp8_128x128"), (80, "int4_g128"), (89, "fp8_row"), (90, "nvfp4"), (120, "mxfp6")]
)
def test_large_calls_compile_without_spills(cc, name):
    token = settings.set(Compiler(time_limit=None, arch=Arch(cc)))
    try:
        ws.dequantize(ws.quantize(np.empty((4096, 4096), bf16), name), out_dtype=bf16)
    finally:
        settings.reset(token)


@pytest.mark.slow
@pytest.mark.parametrize(("cc", "name", "dtype"), [(90, "fp8", bf16), (90, "nvfp4", f16), (120, "fp8", f16)])
def test_one_launch_holds_its_tiles_without_spills(cc, name, dtype):
    token = settings.set(Compiler(time_limit=None, arch=Arch(cc)))
    try:
        ws.quantize(np.empty((4096, 4096), dtype), name)
    finally:
        settings.reset(token)


@pytest.mark.parametrize("name", ["nvfp4", "mxfp8"])
def test_before_sm_89_the_bits_are_the_same(name):
    token = settings.set(Simulator(arch=Arch(80)))
    try:
        assert_same(ws.quantize(awkward(bf16), name), quantized(awkward(bf16), name))
    finally:
        settings.reset(token)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FORMATS)
def test_a_large_matrix(name):
    check(Gpu(), x := varied(2100, 4112), name)
    check_values(Gpu(), quantized(x, name), bf16)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fp8_row", "nvfp4"])
def test_more_elements_than_an_i32_counts(name):
    import torch

    x, tail = torch.zeros(2**19 + 8, 4096, dtype=torch.bfloat16, device="cuda"), varied(8, 4096)
    x[-8:] = Gpu().put(tail)
    back = ws.dequantize(ws.quantize(x, name), out=x)
    np.testing.assert_array_equal(
        bits(Gpu().get(back[-8:])), bits(values(quantized(tail, name)).astype(f32).astype(bf16))
    )
    assert not back[:-8].any()


@pytest.mark.gpu
def test_a_graph_replays_both_passes_on_new_values():
    import torch

    x, later = Gpu().put(varied(64, 256)), varied(64, 256, seed=1)
    ws.quantize(x, "nvfp4")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        q = ws.quantize(x, "nvfp4")
    x.copy_(Gpu().put(later))
    graph.replay()
    assert_same(reference.get(Gpu(), q), quantized(later, "nvfp4"))
