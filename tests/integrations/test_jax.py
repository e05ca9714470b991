"""The public functions on JAX arrays. On JAX's CPU backend, XLA's handler runs the simulator."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # parallel workers share the card

from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import warpsmith as ws
import warpsmith.integrations.jax  # for its pytrees, as warpsmith was imported before JAX
from tests import quantized
from tests.convolutions import DIRECTIONS, Case
from tests.exact_operands import operand, values
from tests.groups import grouped
from tests.runner_operands import runner_operands
from tests.support import assert_exact, bf16, f32, integers, product, python
from warpsmith.lang import launch, thread_index
from warpsmith.runtime import simulator

jax.config.update("jax_num_cpu_devices", 2)
slow = pytest.mark.slow
COPY = "def copy(accum):\n    D = accum\n    return D"
A, B, BIAS = integers(16, 32), integers(32, 24, seed=1), integers(24, seed=2)


@pytest.fixture(autouse=True)
def on_the_host():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def check(actual, expected):
    assert isinstance(actual, jax.Array)
    assert_exact(np.asarray(actual), expected)


def test_eagerly_and_under_jit(put):
    def layer(a, b, bias, alpha):
        return ws.matmul(a, b, bias=bias, alpha=alpha, activation="relu", out_dtype=jnp.float32)

    arrays, expected = put(A, B, BIAS, np.float32(2)), np.maximum(2 * product(A, B) + BIAS, 0)
    check(layer(*arrays), expected)
    check(jax.jit(layer)(*arrays), expected)


def test_an_epilogue_closes_over_tracers_and_reduces_in_scratch_memory(put):
    @jax.jit
    def layer(a, b, bias):
        return ws.matmul(a, b, epilogue=lambda v: (bias * 2 + v * 0.5, v.sum(-1), np.max(v + BIAS)))

    y, sums, top = layer(*put(A, B, BIAS))
    check(y, product(A, B) / 2 + 2 * BIAS)
    check(sums, product(A, B).sum(-1))
    check(top, (product(A, B) + BIAS).max())


def test_calls_that_differ_only_in_their_epilogue_or_a_number_are_told_apart():
    a, identity = jnp.asarray(A[:8, :8]), np.eye(8, dtype=bf16)
    for epilogue in (np.abs, np.negative, lambda v: v * 2, lambda v: v * 3):
        check(ws.matmul(a, identity, epilogue=epilogue), epilogue(A[:8, :8].astype(float)))


def test_in_a_scan_between_xlas_own_work(put):
    def step(x, w):
        return jnp.clip(ws.matmul(x + 1, w), -3, 3), None

    weights, expected = integers(3, 32, 32), A
    for w in weights:
        expected = np.clip(product(expected + 1, w), -3, 3)
    check(jax.jit(partial(jax.lax.scan, step))(*put(A, weights))[0], expected)


def test_a_transposed_and_joined_weight_is_read_where_it_is(put):
    layer = jax.jit(lambda a, w: ws.gated_matmul(a, w.T, activation="relu", out_dtype="f32"))
    arrays, (gate, up) = put(A, joined := integers(48, 32)), np.split(product(A, joined.T), 2, -1)
    compiled = layer.lower(*arrays).compile()
    check(compiled(*arrays), np.maximum(gate, 0) * up)
    assert not [name for name in ("transpose(", "copy(", "slice(", "fusion(") if name in compiled.as_text()]


def test_scaled_operands_cross_jit(put):
    a, w = put(A, B.T)
    q, expected = jax.jit(partial(ws.quantize, format="nvfp4"))(w), quantized.quantized(B.T, "nvfp4")
    for name, x in q.arrays().items():
        assert np.asarray(x).tobytes() == expected.arrays()[name].tobytes()
    assert (q.shape, q.T.shape) == ((24, 32), (32, 24))
    np.testing.assert_allclose(jax.jit(ws.dequantize)(q), values(expected), rtol=1e-6)

    (q,) = put(exact := operand("nvfp4", 24, 32))
    multiply = partial(ws.matmul, out_dtype="f32")
    check(jax.jit(lambda a, q: multiply(a, q.T))(a, q), product(A, values(exact).T))
    check(multiply(a, q.T), product(A, values(exact).T))


def test_groups_of_gathered_rows(put):
    @jax.jit
    def layer(rows, b, offsets, bias):
        return ws.grouped_matmul(rows, b, offsets, bias=bias, out_dtype="f32")

    b, bias = integers(3, 32, 24), integers(3, 24)
    index, offsets = np.arange(20, dtype=np.int32) * 7 % 16, np.int32([5, 5, 20])
    expected = grouped(A[index], b, offsets, lambda product, g, *_: product + bias[g])
    check(layer(*put(ws.Indexed(A, index, 0), b, offsets, bias)), expected)


@slow
def test_moe(put):
    x, joined, down = integers(5, 16), integers(3, 16, 16), integers(3, 8, 16)
    experts, weights = np.arange(10, dtype=np.int32).reshape(5, 2) % 3, np.tile(np.float32([1, 0.5]), (5, 1))
    gate, up = np.split(product(x, joined), 2, -1)
    outputs = product((np.maximum(gate, 0) * up).astype(bf16), down).astype(bf16)[experts, np.arange(5)[:, None]]
    layer = jax.jit(lambda *arrays: ws.moe(*arrays[:4], None, arrays[4], activation="relu"))
    check(layer(*put(x, experts, weights, joined, down)), (weights[..., None] * outputs.astype(float)).sum(1))


@slow
def test_lists():
    a, b = jax.device_put([A, A[::-1]]), jax.device_put([B, B[:, :8]])
    check(jax.jit(ws.matmul)(a, b[:1] * 2), np.stack([product(A, B), product(A[::-1], B)]))
    first, second = jax.jit(ws.grouped_matmul)(a, b)
    check(first, product(A, B))
    check(second, product(A[::-1], B[:, :8]))


@slow
def test_a_quantised_result_beside_a_reduction():
    layer = jax.jit(partial(ws.matmul, out_dtype="mxfp8", epilogue=lambda v: (v, v.sum(0))))
    q, sums = layer(A, b := integers(32, 32))
    expected = quantized.quantized(product(A, b).astype(f32), "mxfp8")
    np.testing.assert_array_equal(values(jax.device_get(q)), values(expected))
    check(sums, product(A, b).sum(0))


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        (((3, 32), (32, 24), (3, 24)), (0, None, 0)),
        pytest.param(((2, 8, 32), (32, 3, 24), (8, 1)), (None, 1, None), marks=slow),
        pytest.param(((8, 32, 3), (32,), (8,)), (2, None, None), marks=slow),
        pytest.param(((3, 32), (3, 32), (3,)), (0, 0, 0), marks=slow),
    ],
)
def test_vmap_is_one_product(shapes, axes):
    layer = jax.vmap(lambda a, b, c: ws.matmul(a, b, c=c, epilogue=lambda v: (v, v.sum())), axes)
    arrays = [integers(*shape, seed=i) for i, shape in enumerate(shapes)]
    entries = [[x if axis is None else x.take(i, axis) for x, axis in zip(arrays, axes, strict=True)] for i in range(3)]
    expected = np.stack([product(a, b) + c for a, b, c in entries])
    y, sums = jax.jit(layer)(*arrays)
    check(y, expected)
    check(sums, expected.reshape(3, -1).sum(1))
    assert "scan" not in str(jax.make_jaxpr(layer)(*arrays))


@slow
def test_vmap_twice_with_a_shared_quantised_weight():
    a, w = integers(2, 3, 32), operand("nvfp4", 24, 32)
    layer = jax.vmap(jax.vmap(lambda a: ws.matmul(a, w.T, epilogue=lambda v: (v, v.max(-1, keepdims=True)))))
    y, tops = layer(a)
    check(y, product(a, values(w).T))
    check(tops, product(a, values(w).T).max(-1, keepdims=True))
    assert "scan" not in str(jax.make_jaxpr(layer)(a))


@slow
def test_vmap_of_a_gated_product():
    layer = jax.vmap(lambda a: ws.gated_matmul(a, B, up_bias=a[:12], activation="relu", out_dtype="f32"))
    gate, up = np.split(product(A, B), 2, -1)
    check(layer(A), np.maximum(gate, 0) * (up + A[:, :12]))


def test_vmap_loops_where_a_batch_would_mean_something_else():
    x = integers(2, 4, 32) * np.array([1, 4], bf16)[:, None, None]
    scales = jax.vmap(partial(ws.quantize, format="fp8"))(x).scale.tensor
    np.testing.assert_array_equal(scales, [quantized.quantized(one, "fp8").scale.tensor for one in x])
    biases = integers(2, 24)
    check(jax.vmap(lambda bias: ws.matmul(A, B, bias=bias))(biases), product(A, B) + biases[:, None])


CASE = Case(2, 16, 24, (5, 6), (3, 3), padding=1)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_convolutions_eagerly_and_under_jit(put, direction):
    arrays, convolve = CASE.operands(direction), partial(CASE.run, direction)
    for function in (convolve, jax.jit(convolve)):
        check(function(*put(*arrays)), CASE.expected(direction, *arrays))


def test_channels_last_images_are_read_and_written_where_they_are(put):
    @jax.jit
    def layer(x, w, bias, c):
        x, w, c = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), c.transpose(0, 3, 1, 2)
        return ws.conv2d(x, w, bias, padding=1, c=c, activation="relu").transpose(0, 2, 3, 1)

    (x, w), c = CASE.operands("fprop"), integers(2, 5, 6, 24)
    arrays = put(x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), BIAS, c)
    compiled = layer.lower(*arrays).compile()
    check(compiled(*arrays), np.maximum(CASE.expected("fprop", x, w).transpose(0, 2, 3, 1) + c + BIAS, 0))
    assert not [name for name in ("transpose(", "copy(", "fusion(") if name in compiled.as_text()]


def test_nothing_is_copied_between_two_convolutions():
    def twice(x, w):
        return ws.conv1d(ws.conv1d(x.mT, w), w).mT

    compiled = jax.jit(twice).lower(integers(2, 5, 16), integers(16, 16, 1)).compile()
    assert not [name for name in ("transpose(", "copy(", "fusion(") if name in compiled.as_text()]


def test_a_transposed_convolution_of_gathered_pixels_with_a_prologue(put):
    case, index = Case(2, 4, 8, (7,), (3,), 2), np.int32([[4, 0, 2], [1, 1, 3]])
    rows, w, scale = integers(5, 8), integers(8, 4, 3), integers(8)
    layer = jax.jit(lambda x, w, scale: ws.conv_transpose1d(x, w, stride=2, input_scale=scale, out_dtype="f32"))
    expected = case.expected("dgrad", (rows[index] * scale).transpose(0, 2, 1), w)
    check(layer(*put(ws.Indexed(rows, index, 0), w, scale)), expected)


@pytest.mark.parametrize("images", [(), (1,)], ids=str)
def test_vmap_is_one_convolution(images):
    (x, w), c = CASE.operands("fprop"), integers(2, 24, 5, 6)
    layer = jax.vmap(lambda x, c: ws.conv2d(x, w, BIAS, padding=1, c=c, activation="relu"))
    arrays, expected = (x.reshape(2, *images, 16, 5, 6), c), CASE.expected("fprop", x, w) + c + BIAS[:, None, None]
    check(layer(*arrays).reshape(c.shape), np.maximum(expected, 0))
    assert "scan" not in str(jax.make_jaxpr(layer)(*arrays))


@slow
def test_vmap_of_a_quantised_convolution():
    x, w = CASE.operands("fprop")
    q = jax.vmap(lambda x: ws.conv2d(x, w, padding=1, out_dtype="mxfp4"))(x)
    wanted = quantized.quantized(np.moveaxis(CASE.expected("fprop", x, w), 1, -1).astype(f32), "mxfp4")
    check(ws.dequantize(q), values(wanted))


def test_vmap_of_a_convolutions_gradients():
    (dy, w), x = CASE.operands("dgrad"), CASE.operands("wgrad")[0]
    check(jax.vmap(lambda dy: ws.conv_dgrad(x.shape[1:], w, dy, padding=1))(dy), CASE.expected("dgrad", dy, w))
    each = [CASE._replace(batch=1).expected("wgrad", x[i : i + 1], dy[i : i + 1]) for i in range(2)]
    check(jax.vmap(lambda x, dy: ws.conv_wgrad(x, w.shape, dy, padding=1))(x, dy), np.stack(each))


def test_a_convolutions_gradient_is_refused_and_can_be_written():
    def backward(kept, dy):
        x, w = kept
        return ws.conv_dgrad(x.shape, w, dy, padding=1), ws.conv_wgrad(x, w.shape, dy, padding=1)

    (x, w), ones = CASE.operands("fprop"), np.ones(CASE.shapes[2])
    convolve = jax.custom_vjp(plain := lambda x, w: ws.conv2d(x, w, padding=1))
    convolve.defvjp(lambda x, w: (plain(x, w), (x, w)), backward)
    dx, dw = jax.grad(lambda x, w: convolve(x, w).sum(), (0, 1))(*jax.device_put((x, w)))
    check(dx, CASE.expected("dgrad", ones, w))
    check(dw, CASE.expected("wgrad", x, ones))
    with pytest.raises(ValueError, match=r"`weight` is being differentiated, and ws.conv2d has no gradient"):
        jax.grad(lambda w: plain(x, w).sum())(w)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_arrays_are_gathered(kind):
    mesh = Mesh(jax.devices("cpu"), "x", axis_types=(kind,))
    a, b = (jax.device_put(x, NamedSharding(mesh, P("x"))) for x in (A, B))
    check(ws.matmul(a, b), product(A, B))
    check(jax.jit(lambda a, b: ws.matmul(a, b) + 1)(a, b), product(A, B) + 1)


def test_shard_map():
    mesh = Mesh(jax.devices("cpu"), "x")
    by_rows = partial(jax.shard_map, ws.matmul, mesh=mesh, in_specs=(P("x"), P()))
    check(jax.jit(by_rows(out_specs=P("x")))(A, B), product(A, B))
    with pytest.raises(ValueError, match="replicat"):  # JAX knows that the result varies
        jax.jit(by_rows(out_specs=P()))(A, B)


def test_a_gradient_is_refused_and_can_be_written():
    @jax.custom_vjp
    def linear(a):
        return ws.matmul(a, B)

    linear.defvjp(lambda a: (linear(a), None), lambda _, dy: (ws.matmul(dy, B.T),))
    check(jax.grad(lambda a: linear(a).sum())(A), product(np.ones((16, 24)), B.T))
    check(
        jax.grad(lambda s: s * ws.matmul(jax.lax.stop_gradient(A + s).astype(bf16), B)[0, 0])(0.0), product(A, B)[0, 0]
    )
    for wrap in (jax.jit, lambda function: function):
        with pytest.raises(ValueError, match=r"`b` is being differentiated, and ws.matmul has no gradient"):
            jax.grad(wrap(lambda b: ws.matmul(A, b).sum()))(B)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: ws.matmul(a, B.T), ValueError, "K differs"),
        (lambda a: ws.matmul(a, B, activation="relu6"), ValueError, "`activation` must be"),
        (lambda a: ws.matmul(a, B, max_sms=a), ValueError, "`max_sms` must be a positive int"),
        (lambda a: ws.matmul(a, a.T, out=a @ a.T), ValueError, "`out` .* immutable"),
        (lambda a: ws.matmul(a, torch.ones(32, 8)), TypeError, "`b` is a torch array among JAX ones"),
        (lambda a: ws.matmul(a, B, bias=a.astype("complex64")), TypeError, "`bias`: .* not an element type"),
        (lambda a: ws.matmul(a, a.T.astype("int4")), TypeError, "`b` is int4, .* uint8"),
        (lambda a: ws.matmul(a, B, epilogue=ws.EpilogueArguments(COPY, D=a)), ValueError, "`epilogue` .* immut"),
        (lambda a: ws.gated_matmul(a, a.T, return_products=a), TypeError, "static argument"),
        (lambda a: ws.conv2d(a, a), ValueError, "Images must be"),
        (lambda a: ws.conv1d(a, None), TypeError, "`weight` must be"),
        (lambda a: ws.conv1d(a, a[..., None], stride=a), TypeError, "`stride` must be"),
        (lambda a: ws.conv_wgrad(a, a, a), TypeError, "`weight_size` must be"),
        (lambda a: ws.quantize(a, "fp5"), ValueError, "`format` must be"),
    ],
)
def test_errors_come_while_tracing(call, error, message):
    for attempt in (call, partial(jax.eval_shape, call)):
        with pytest.raises(error, match=message):
            attempt(jnp.asarray(A))


def test_the_simulators_settings_are_those_of_the_caller():
    large = jax.ShapeDtypeStruct((2**15, 2**15), bf16)
    assert jax.eval_shape(ws.matmul, large, large).shape == large.shape
    with pytest.raises(ValueError, match="would run in the simulator"):
        jax.jit(ws.matmul).lower(large, large)
    with ws.simulator(checks=False), patch.object(simulator, "simulate", wraps=simulator.simulate) as simulate:
        check(ws.matmul(jnp.asarray(A), B), product(A, B))
    assert simulate.call_args.args[2] is False


def test_the_simulator_keeps_subnormal_numbers():
    tiny = np.full((8, 8), 2.0**-70, f32)
    check(ws.matmul(jnp.asarray(tiny), tiny), product(tiny, tiny))


def test_an_exception_in_the_handler_is_xlas_error():
    with patch.object(simulator, "simulate", side_effect=ws.SimulationError("a race")):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="SimulationError: a race"):
            ws.matmul(jnp.asarray(A), B).block_until_ready()
    check(ws.matmul(jnp.asarray(A), B), product(A, B))


@ws.jit
def copy(source, target):
    launch(blocks=1, threads=32)
    target[thread_index()] = source[thread_index()]


def test_operators_and_kernels_use_dlpack(put):
    a, b, out, source, target = (x + 0 for x in put(A, B, np.zeros((16, 24), bf16), A[0], A[1]))
    arguments = ws.GemmArguments(a, b, out, "f32")
    ws.get_operators(arguments, target_sm="90a")[0].run(arguments)
    check(out, product(A, B))
    copy(source, target)
    check(target, A[0])
    with pytest.raises(ValueError, match="`source`: a traced or sharded JAX array has no memory"):
        jax.jit(copy)(source, target)


@slow
def test_the_runner_and_the_readers_use_dlpack():
    arrays, expected = runner_operands("e4m3", *(size := (9, 24, 160)))
    ws.GemmRunner("e4m3", f32).run(*size, **jax.device_put(arrays), c=(c := jnp.zeros(size[:2])), c_scale=None)
    check(c, expected)
    zeros, scales = jnp.zeros((1, 1), jnp.int32), jnp.full((1, 8), 0.5, jnp.float16)
    weight = ws.checkpoints.awq(jnp.full((16, 1), 0x33333333), zeros, scales)
    check(ws.dequantize(weight), np.full((8, 16), 1.5))


def test_an_old_jax_is_named():
    with patch.object(jax, "__version_info__", (0, 6, 2)), pytest.raises(ImportError, match=r"needs JAX 0\.10"):
        ws.matmul(jnp.asarray(A), B)


@slow
@pytest.mark.parametrize(("imports", "array"), [("jax, warpsmith as ws", "np"), ("warpsmith as ws, jax", "jax.numpy")])
def test_a_scaled_operand_is_a_pytree_in_time(imports, array):
    made = f"ws.ScaledOperand({array}.ones((1, 8), 'int8'), {array}.ones(1), (1, 8), ws.ScaleSwizzleMode.SwizzleNone)"
    code = f"import numpy as np, {imports}; print(len(jax.tree.leaves({made})))"
    assert python(code, JAX_PLATFORMS="cpu").stdout.strip() == "2"


LATE = """
import jax, numpy as np, warpsmith as ws
jax.config.update("jax_compilation_cache_dir", {cache!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
x, slow = np.ones((16, 16), np.float16), np.ones((1500, 1500), np.float32)
for alpha in {alphas}:
    layer = jax.jit(lambda x, slow: ws.matmul(x * (slow @ slow > 0).all(), x, alpha=alpha))
    assert (np.asarray(layer(x, slow)) == 16 * alpha).all()
print(sum(hits))
for _ in range(3):
    layer(x, slow)
"""


@slow
def test_the_persistent_cache_and_leaving_with_work_in_flight(tmp_path):
    runs = [python(LATE.format(cache=str(tmp_path), alphas=x), JAX_PLATFORMS="cpu") for x in ((2, 3), (3, 2))]
    assert [run.stdout.strip() for run in runs] == ["0", "2"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_calls_are_queued_behind_jaxs_work(put):
    """Each takes scratch memory from XLA, whose own work may then reuse it."""

    @jax.jit
    def late(a, filler):
        filler = jax.lax.fori_loop(0, 2000, lambda _, x: jnp.sin(x), filler)
        return a + (filler.max() < 2).astype(a.dtype)

    a, b = integers(16, 16384), integers(16384, 128, seed=1)
    x, w, filler = put(a, b, np.ones(2**24, f32))
    multiply = partial(ws.matmul, out_dtype="f32", epilogue=lambda v: (v, v.sum(0)))
    jax.block_until_ready(multiply(late(x, filler), w))
    results = [multiply(x := late(x, filler), w) for _ in range(3)]
    for added, (y, sums) in enumerate(results, 1):
        check(y, expected := product(a + added, b))
        check(sums, expected.sum(0))
