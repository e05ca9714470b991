import math

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.forcing import watched
from tests.support import assert_exact, bf16, f16, f32, integers, laid_out, product, python
from warpsmith import epilogue as fn
from warpsmith.operators import plans

M, N, K = 72, 88, 40
A, B = integers(M, K), integers(K, N, seed=1)
P = product(A, B)
erf = np.vectorize(math.erf)


def logistic(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.where(x > 0, x, 0),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * logistic(x),
    "sigmoid": logistic,
    "tanh": np.tanh,
    "hardswish": lambda x: x * np.minimum(np.maximum(x + 3, 0), 6) / 6,
}


def fused(device, a=A, b=B, **options):
    placed = {name: device.put(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    result = ws.matmul(device.put(a), device.put(b), **placed)
    return tuple(map(device.get, result)) if isinstance(result, tuple) else device.get(result)


@pytest.mark.parametrize("out_dtype", [f32, bf16])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(device, name, out_dtype):
    bias = np.linspace(-3, 3, N, dtype=f32)
    result = fused(device, alpha=0.125, bias=bias, activation=name, out_dtype=out_dtype)
    rtol, atol = (3e-6, 1e-6) if out_dtype == f32 else (2**-8 + 2**-10, 1e-4)
    np.testing.assert_allclose(result.astype(float), ACTIVATIONS[name](P / 8 + bias), rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_keep_nan_and_survive_extremes(device, name):
    bias = np.resize(np.array([np.nan, 1e30, -1e30, 200, -200, 0], f32), N)
    with np.errstate(over="ignore"):
        expected = np.broadcast_to(np.where(np.isnan(bias), np.nan, ACTIVATIONS[name](bias.astype(float))), (M, N))
    result = fused(device, alpha=0, bias=bias, activation=name, out_dtype=f32)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("size", [(1, 1, 1), (3, 5, 7), (129, 257, 65), (130, 72, 24)], ids=str)
def test_everything_at_once_on_ragged_sizes(device, size):
    m, n, k = size
    a, b = laid_out(integers(2, m, k)), laid_out(integers(k, n, seed=1))
    c, bias, scale = integers(2, m, n, seed=2), integers(n, dtype=f32), integers(2, m, 1, dtype=f16)
    on_device = device.put(scale)

    def tail(x):
        return x * on_device, x.sum(-1), x.max(-2), fn.amax(x)

    results = fused(device, a, b, c=c, alpha=2, beta=-0.5, bias=bias, activation="relu", epilogue=tail)
    x = np.maximum(2 * product(a, b) - 0.5 * c.astype(float) + bias, 0)
    for result, expected in zip(results, (x * scale, x.sum(-1), x.max(-2), np.abs(x).max()), strict=True):
        assert_exact(result, np.asarray(expected))


@pytest.mark.parametrize(
    "shape", [(), (1,), (N,), (1, N), (M, 1), (M, N), (3, 1, 1), (3, 1, N), (3, M, 1), (3, M, N)], ids=str
)
def test_operands_broadcast(device, shape):
    a, c = integers(3, M, K), integers(*shape, seed=2)
    assert_exact(fused(device, a, c=np.asarray(c)), product(a, B) + c.astype(float))


@pytest.mark.parametrize("dtype", [f16, f32, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_])
def test_each_operand_has_its_own_type(device, dtype):
    c = np.abs(integers(M, N, dtype=f32)).astype(dtype)
    assert_exact(fused(device, c=c, bias=c[0]), P + c + c[0])


@pytest.mark.parametrize("view", [lambda x: x[:N, :M].T, lambda x: x[1 : M + 1, 3 : N + 3], lambda x: x[:M, ::2]])
@pytest.mark.parametrize("out_major", ["row", "column"])
def test_operands_of_any_layout(device, view, out_major):
    c, bias, out = view(integers(96, 2 * N)), integers(N, seed=3), laid_out(np.zeros((M, N), f32), out_major)
    assert_exact(fused(device, c=c, bias=bias, out=out), P + c.astype(float) + bias.astype(float))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("beta", [0, np.zeros((), f32)], ids=["host", "device"])
def test_c_has_no_effect_when_beta_is_zero(device, poison, beta):
    a, b = integers(72, 72), integers(72, 72, seed=1)
    assert_exact(fused(device, a, b, alpha=2.0, beta=beta, c=np.full((72, 72), poison, bf16)), 2 * product(a, b))


def test_c_in_place_and_nowhere_near(device):
    memory = device.put(integers(M + 8, N, seed=2))
    a, b, c = device.put(A), device.put(B), memory[:M]
    assert ws.matmul(a, b, c=c, out=c) is c
    assert_exact(device.get(c), P + integers(M + 8, N, seed=2)[:M].astype(float))
    for options in ({"c": c, "out": memory[8:]}, {"bias": c[0], "out": c}):
        with pytest.raises(ValueError, match=r"`out` overlaps `(c|bias)`"):
            ws.matmul(a, b, **options)


def test_changing_a_scalar_compiles_nothing(device):
    def run(alpha, limit):
        result = fused(device, alpha=alpha, c=P.astype(f32), beta=alpha, epilogue=lambda x: fn.minimum(x, limit) - 1)
        assert_exact(result, np.minimum(2 * alpha * P, limit) - 1)

    run(0.5, 3.0)
    traced = plans._program.cache_info().misses
    for alpha, limit in ((1.0, 1), (0, 0.0), (2, np.float32(-4)), (-1.0, 1e39)):
        run(alpha, limit)
    assert plans._program.cache_info().misses == traced


EXPRESSIONS = {
    "-x + 1 - (2 - x) * x / 7": None,
    "abs(x) ** 0.5 + x**2 - x**3 / 64 + (x * x + 1) ** -1": None,
    "(abs(x) + 1) ** 1.3 + 2 ** (x / 16)": None,
    "np.exp(x / 32) + np.log(np.abs(x) + 1) + np.sqrt(np.square(x)) + np.exp2(-abs(x))": None,
    "np.where((x > 0) & ~(x >= 9) | (x == -3), x, np.maximum(x, -5.0))": None,
    "(x < 1) * x + (x <= 2) * 1.0 + (x != 0) * 2 + np.minimum(x, 0.0) + np.clip(x, -2, 3)": None,
    "fn.erf(x / 9) + fn.rsqrt(x * x + 1) + fn.multiply_add(x, x, 3) + fn.leaky_relu(x, 0.25)": lambda x: (
        erf(x / 9) + (x * x + 1) ** -0.5 + x * x + 3 + np.where(x > 0, x, x / 4)
    ),
    "torch.nn.functional.gelu(x / 8, approximate='tanh') + torch.relu(x) + x.sigmoid() + torch.clamp(x, min=0)": (
        lambda x: ACTIVATIONS["gelu_tanh"](x / 8) + 2 * np.maximum(x, 0) + logistic(x)
    ),
}


@pytest.mark.parametrize("front_end", ["traced", "parsed"])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_both_front_ends_compute(device, text, front_end):
    function = eval(f"lambda x: {text}", {"np": np, "fn": fn, "torch": torch})
    epilogue = function if front_end == "traced" else f"def tail(accum):\n x = accum\n D = {text}\n return D"
    expected = (EXPRESSIONS[text] or function)(P)
    np.testing.assert_allclose(fused(device, epilogue=epilogue, out_dtype=f32), expected, rtol=2e-5, atol=2e-5)


def test_torchs_own_spellings():
    a, b, floor = (torch.from_numpy(x.astype(f32)).bfloat16() for x in (A, B, integers(N)))

    def tail(x):
        torch.nn.LeakyReLU(0.5, inplace=True)(x)
        return torch.max(x.float(), floor).permute(1, 0).reshape(8, 11, M)

    assert_exact(ws.matmul(a, b, epilogue=tail, out_dtype=f32).numpy(), tail(torch.from_numpy(P.copy())).numpy())


def test_arrays_in_a_closure_may_stand_on_either_side(device):
    row, column = integers(N, dtype=f32), integers(M, 1, dtype=f32) + 5
    r, c = device.put(row), device.put(column)
    result = fused(device, epilogue=lambda x: r * (c - x) + (r < x) + (x - r) * c, out_dtype=f32)
    assert_exact(result, row * (column - P) + (row < P) + (P - row) * column)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (1, 2), (0, 1), (0, 2)], ids=str)
@pytest.mark.parametrize("b_batch", [(), (2,)], ids=["shared", "batched"])
def test_reductions(device, axis, b_batch):
    a, b = integers(2, M, K), integers(*b_batch, K, N, seed=1)
    x = product(a, b) - 400  # negative throughout, so that a zero from beyond the edge would show

    def reduce(y):
        y = y - 400
        return y.sum(axis), fn.max(y, axis), fn.min(-y, axis=axis, keepdims=True), fn.amax(y, axis)

    expected = x.sum(axis), x.max(axis), (-x).min(axis, keepdims=True), np.abs(x).max(axis)
    for result, value in zip(fused(device, a, b, epilogue=reduce), expected, strict=True):
        assert result.dtype == f32
        assert_exact(result, np.asarray(value))


def test_a_reduction_into_out_follows_its_axis_even_if_the_product_is_square(device):
    rows = device.put(np.full(M, np.nan, f32))
    ws.matmul(device.put(A), device.put(B[:, :M]), epilogue=lambda x: x.sum(-1), out=rows)
    assert_exact(device.get(rows), P[:, :M].sum(-1))


def test_several_outputs_of_several_types(device):
    outs = tuple(device.put(np.full((M, N), 7, dtype)) for dtype in (bf16, f32, np.int8, np.bool_))
    returned = ws.matmul(device.put(A), device.put(B), epilogue=lambda x: (x, x / 4, x * 9, x > 0), out=outs)
    assert all(x is y for x, y in zip(returned, outs, strict=True))
    for out, expected in zip(outs, (P, P / 4, np.clip(9 * P, -128, 127), P > 0), strict=True):
        assert_exact(device.get(out), expected)


def test_epilogue_arguments_follow_the_other_options(device):
    out, total = device.put(np.zeros((M, N), f32)), device.put(np.full(1, 100, f32))
    text = "def tail(accum, gain):\n D = accum * gain\n total = sum(D)\n return total, D"
    epilogue = ws.EpilogueArguments(text, gain=3, D=out, total=total)
    assert ws.matmul(device.put(A), device.put(B), activation="relu", epilogue=epilogue) is out
    assert_exact(device.get(out), 3 * np.maximum(P, 0))
    assert device.get(total) == 100 + 3 * np.maximum(P, 0).sum()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"activation": "softmax"}, ValueError, "`activation` must be one of 'identity', 'relu'"),
        ({"activation": ["relu"]}, ValueError, "`activation` must be one of"),
        ({"beta": 2.0}, ValueError, "`beta` scales `c`"),
        ({"bias": integers(M)}, ValueError, r"`bias` is \(72,\).*\(M, 1\)"),
        ({"c": integers(2, M, N)}, ValueError, r"`c` is \(2, 72, 88\)"),
        ({"alpha": "2"}, TypeError, "`alpha` must be"),
        ({"alpha": 2j}, TypeError, "`alpha` must be"),
        ({"alpha": np.complex64(2)}, TypeError, "`alpha`"),
        ({"bias": integers(N, dtype=f32).astype("float6_e3m2fn")}, TypeError, "`bias` is e3m2"),
        ({"epilogue": 3}, TypeError, "`epilogue` must be a function"),
        ({"epilogue": lambda x: None}, TypeError, "must return values computed from its argument"),
        ({"epilogue": lambda x: x if x > 0 else -x}, TypeError, "use `where`"),
        ({"epilogue": lambda x: x / x.sum()}, TypeError, "can only be returned"),
        ({"epilogue": lambda x: x.sum() * 2}, TypeError, "can only be returned"),
        ({"epilogue": lambda x: np.cos(x)}, KeyError, "no function or operator `cos`"),
        (
            {"epilogue": lambda x: x.sum(1), "out": np.zeros(N, f32)},
            ValueError,
            r"must be \(72,\)",
        ),
        ({"epilogue": lambda x: x.sum(5)}, ValueError, "axis 5"),
        ({"epilogue": lambda x: (x, x), "out": (None,)}, ValueError, "returns 2 value"),
        ({"epilogue": "accum * gain"}, ValueError, r"EpilogueArguments\(text, gain=...\)"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        ws.matmul(A, B, **options)


def test_the_emitted_source_is_the_same_in_every_process():
    code = (
        "import numpy as np, warpsmith as ws; x = np.ones((64, 64), 'f2')\n"
        "epilogue = ws.EpilogueArguments('relu(accum * p + q) - r', p=2, q=x[0], r=x, D=x.copy())\n"
        "args = ws.GemmArguments(x, x, x.copy(), 'f32', epilogue)\n"
        "op = ws.get_operators(args)[0]; print(op, op.compile(args).compiled_obj[0].source)"
    )
    assert python(code, PYTHONHASHSEED="1").stdout == python(code, PYTHONHASHSEED="2").stdout


class TestGated:
    @pytest.mark.parametrize("major", ["row", "column"])
    @pytest.mark.parametrize("size", [(3, 5, 7), (129, 136, 65)], ids=str)
    def test_separate_weights_on_ragged_sizes(self, device, size, major):
        m, n, k = size
        a, gate, up = laid_out(integers(m, k)), *(laid_out(integers(k, n, seed=s), major) for s in (1, 2))
        result = device.get(ws.gated_matmul(*map(device.put, (a, gate, up)), out_dtype=f32))
        expected = ACTIVATIONS["silu"](product(a, gate)) * product(a, up)
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=1e-6)

    @pytest.mark.parametrize("major", ["row", "column"])
    def test_halves_with_biases_and_both_products(self, device, major):
        a, joined, biases = integers(2, M, K), laid_out(integers(K, 2 * N), major), integers(2, N)
        options = {"gate_bias": device.put(biases[0]), "up_bias": device.put(biases[1]), "return_products": True}
        results = ws.gated_matmul(device.put(a), device.put(joined), activation="relu", **options)
        gate, up = (
            product(a, joined[:, :N]) + biases[0].astype(float),
            product(a, joined[:, N:]) + biases[1].astype(float),
        )
        for result, expected in zip(results, (np.maximum(gate, 0) * up, gate, up), strict=True):
            assert_exact(device.get(result), expected)

    def test_weights_of_two_layouts_and_halves_of_an_odd_width(self, device):
        for weights in ((B, laid_out(-B, "column")), (np.hstack([B[:, :7], -B[:, :7]]),)):
            result = device.get(ws.gated_matmul(*map(device.put, (A, *weights)), activation="identity", out_dtype=f32))
            assert_exact(result, (-P * P)[:, : result.shape[1]])

    def test_column_major_output(self, device):
        out = device.put(np.zeros((N, M), f32).T)
        ws.gated_matmul(device.put(A), device.put(B), device.put(-B), activation="identity", out=out)
        assert_exact(device.get(out), -P * P)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"up": B[:, :8]}, "`gate` is .* and `up` is .*must match"),
            ({"gate": B[:, :7]}, r"must be \(..., K, 2N\)"),
            ({"up": B, "out": (None, None)}, "return_products"),
            ({"up": B, "activation": "swiglu"}, "`activation` must be one of"),
        ],
    )
    def test_bad_arguments_are_named(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            ws.gated_matmul(**{"a": A, "gate": B} | arguments)


@pytest.mark.slow
def test_a_long_sum_into_few_results_is_folded_in_two_steps(device):
    a, b = integers(16400, 8), integers(8, 32, seed=1)
    with watched() as calls:
        sums = ws.matmul(device.put(a), device.put(b), epilogue=lambda x: x.sum(0))
    assert_exact(device.get(sums), product(a, b).sum(0))
    (call,) = calls
    assert [x.kernel.name for x in call.operator.programs(call.problem, call.device)][-2:] == ["thin", "fold"]


def test_an_empty_k_takes_no_line_of_scratch_for_each_row():
    with watched(runs=False) as calls:
        ws.matmul(np.empty((2**20, 0), bf16), np.empty((0, 8), bf16))
        ws.conv1d(np.empty((1, 0, 2**20), bf16), np.empty((8, 0, 1), bf16))
    assert all(x.operator._launches(x.problem, x.device.arch, 132).scratch_offsets[-1] < 2**22 for x in calls)
