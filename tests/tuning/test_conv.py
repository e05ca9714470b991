"""Convolutions in the tuning file, in warming up and in tuning."""

import ctypes

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.convolutions import DIRECTIONS, Case, stored
from tests.support import assert_exact, bf16, f32
from warpsmith.operators import cost, selection, tuned
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import bench, compiling, judging, requests, shapes, store
from warpsmith.tuning.bench import Bench
from warpsmith.tuning.conv_reference import ConvReference
from warpsmith.tuning.measuring import measure, programs

slow = pytest.mark.slow


def empty(*shape, dtype=bf16, layout="last"):
    return stored(np.zeros(shape, dtype), layout) if len(shape) > 2 else np.zeros(shape, dtype)


X, W, Y = empty(2, 16, 6, 6), empty(8, 16, 3, 3), empty(2, 8, 4, 4)


def key(function, *arguments, **options):
    return tuned.key(requests.workload(function, *arguments, **options).problem)


def test_keys_keep_their_spelling():
    """Never edit these: every release must find the winners that were saved under them."""
    assert key(ws.conv2d, X, W, empty(8), (2, 1), 1, input_scale=empty(16, dtype=f32), input_activation="relu") == (
        "conv fprop input=2x16x6x6 filter=8x16x3x3 output=2x8x3x6 stride=2x1 padding=1x1 a=bf16:last16 b=bf16:last16 "
        "a.scale=f32:last16 bias=bf16:last16:broadcast023 out=bf16:last16 a.activation=relu epilogue=cd2510c4b30db622"
    )
    assert key(ws.conv_wgrad, empty(2, 6, 9, layout="first"), (4, 3, 2), empty(2, 4, 9), 1, "same", 3, 2) == (
        "conv wgrad input=2x6x9 filter=4x3x2 output=2x4x9 padding=1+2 dilation=3 groups=2 a=bf16:first2 b=bf16:last8 "
        "out=bf16:last2"
    )


def test_keys_tell_apart_all_that_can_change_the_choice():
    changes = [{}, {"stride": 2}, {"padding": 1}, {"padding": (0, 1)}, {"dilation": 2}, {"max_sms": 2}]
    changes += {"out_dtype": f32}, {"activation": "relu"}, {"input_activation": "relu"}, {"c": Y}, {"c": Y[:1]}
    changes += {"input_scale": empty(16)}, {"input_bias": empty(16)}, {"out": empty(*Y.shape, layout="first")}
    changes += {"out_dtype": "mxfp8"}, {"out_dtype": "fp8_1x128"}
    images = [X[:1], X[..., :5], empty(2, 32, 6, 6)[:, :16], X[..., ::-1], empty(*X.shape, layout="first")]
    images.append(ws.Indexed(empty(9, 16), np.zeros((2, 6, 6), np.int32), 0))
    keys = [key(ws.conv2d, X, W, **options) for options in changes] + [key(ws.conv2d, x, W) for x in images]
    keys += key(ws.conv2d, X, W[:, :8], groups=2), key(ws.conv_dgrad, X.shape, W, Y), key(ws.conv_wgrad, X, W.shape, Y)
    assert len(set(keys)) == len(keys)


def test_keys_ignore_what_cannot():
    assert key(ws.conv_transpose2d, Y, W) == key(ws.conv_dgrad, X.shape, W, Y)
    assert key(ws.conv2d, X, W, padding="same") == key(ws.conv2d, X, W, None, (1, 1), [1, 1], out=empty(2, 8, 6, 6))
    assert key(ws.conv2d, X[0], W) == key(ws.conv2d, X[:1], W)
    described = shapes.Conv2d(n=2, h=6, w=6, c=16, k=8, r=3, s=3, bias=True).workload(Simulator())
    meta = (torch.empty(x.shape, dtype=torch.bfloat16, device="meta") for x in (X, W))
    x, weight = (x.to(memory_format=torch.channels_last) for x in meta)
    assert tuned.key(described.problem) == key(ws.conv2d, x, weight, x.new_empty(8))


def test_a_later_call_gets_the_winner(fake):
    store.save(tuned.card(fake), "gemm m=1 n=1 k=1", {"operator": "of another problem"})
    case = Case(1, 16, 8, (5,), (2,))
    a, b = case.operands("fprop", layout="first")
    results = ws.tune(ws.conv1d, x := fake.put(a), weight := fake.put(b), out_dtype=f32)
    assert [(each.status, each.microseconds) for each in results[:2]] == [("ok", 2000), ("ok", 2500)]
    assert_exact(ws.conv1d(x, weight, out_dtype=f32).numpy(), case.expected("fprop", a, b))
    assert fake.launched[-1] == results[0].operator


def shape_of(case, direction, **cells):
    rank = len(case.image)
    cells |= zip(("n", "c", "k", *"dhw"[-rank:], *"trs"[-rank:]), (*case[:3], *case.image, *case.taps), strict=True)
    cells |= {name: "x".join(map(str, case.each(name))) for name in ("stride", "padding", "dilation")}
    cells |= {"operation": f"conv{rank}d", "conv_kind": direction, "groups": case.groups}
    return shapes.parse({name: "same" if "same" in str(x) else str(x) for name, x in cells.items()})


def in_torch(torch, memory):
    return torch.frombuffer((ctypes.c_uint8 * memory.size_bytes).from_address(memory.address), dtype=torch.uint8)


CASES = [
    Case(2, 4, 6, (7, 6), (3, 2), (2, 3), (1, 0), (1, 2), 2),
    Case(1, 3, 2, (8,), (4,), padding="same"),
    Case(2, 2, 1, (3, 4, 5), (2, 1, 2), padding="same"),
    Case(1, 5, 3, (4, 4), (1, 1), 2),
]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_reference_and_the_peer_agree_with_the_definition(fake, monkeypatch, case, direction):
    monkeypatch.setattr(bench, "_as_tensor", in_torch)
    workload = shape_of(case, direction, dtype="f64", layout="nchw" if case.batch == 1 else "nhwc").workload(fake)
    problem, data, peer = workload.problem, Bench(workload, fake), workload.peer()
    inputs, view = data.on_host(data.initial), data.in_torch(torch)[0]
    reference = ConvReference(problem, inputs, workload.given)
    expected = case.expected(direction, inputs(problem.a), inputs(problem.b))
    np.testing.assert_allclose(reference.expected["out"], expected, atol=1e-12)

    results = data.on_host(data.results(lambda: peer.store(view, peer.bind(torch, view)())))
    assert peer.is_complete and reference.judge(results).is_right
    results(problem.stored)[(-1,) * expected.ndim] += 1e-6
    assert not reference.judge(results).is_right
    x, w, y = map(np.prod, case.shapes)
    assert (workload.flops, workload.bytes) == (2 * y * w // case.features, 8 * (x + w + y))


def rows_of(count, channels, *pixels):
    return ws.Indexed(empty(count, channels), np.zeros(pixels, np.int32), 0)


BYTES = {"precision": "int4", "out_dtype": f32}
CALLS = {
    "fused": lambda: (
        (ws.conv2d, X, W, empty(8)),
        {"input_scale": empty(16), "input_activation": "gelu", "epilogue": lambda x: (x, x.sum((0, 2, 3)))},
    ),
    "quantised": lambda: ((ws.conv2d, X, W), {"out": ws.quantize(np.zeros((2, 4, 4, 8), f32), "nvfp4")}),
    "sparse": lambda: (
        (ws.conv2d, rows_of(9, 16, 2, 6, 6), W),
        {"out": rows_of(40, 8, 2, 4, 4), "c": Y[:1], "beta": 2},
    ),
    "transposed": lambda: ((ws.conv_transpose1d, empty(8, 5), empty(8, 4, 2), None, 1, 0, 2, 1, 3), {}),
    "int4": lambda: ((ws.conv2d, empty(*X.shape, dtype=np.int8), empty(*W.shape, dtype=np.int8)), BYTES),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (i > 1)) for i, name in enumerate(CALLS)])
def test_the_check_passes_a_kernel_and_sees_each_input(fake, name):
    arguments, options = CALLS[name]()
    workload = requests.workload(*arguments, **options)
    workload.device = fake
    data = Bench(workload, fake)
    inputs, results = data.on_host(data.initial), data.results(lambda: data.calls(workload.chosen())[0](0))
    for array in map(inputs, workload.read):
        before = array[(first := (0,) * array.ndim)]
        verdicts = []
        for value in (0, 1, before) if array.dtype == np.int32 else (-100, 100, before):
            array[first] = value
            verdicts.append(workload.judge(inputs)(data.on_host(results)).is_right)
        assert verdicts[-1] and not all(verdicts)


def test_a_large_result_is_checked_in_whole_images(fake, monkeypatch):
    monkeypatch.setattr(judging, "MAX_ELEMENTS", 64)
    case = Case(40, 2, 2, (4,), (1,))
    workload = shape_of(case, "fprop", dtype="f64").workload(fake)
    data = Bench(workload, fake)
    view = data.on_host(data.initial)
    reference = ConvReference(workload.problem, view, workload.given)
    view(workload.written[0])[...] = case.expected("fprop", *map(view, workload.read))
    assert 8 <= len(reference.products[0]) <= 10 and reference.judge(view).is_right
    view(workload.written[0])[-1, 0, 0] = 9
    assert not reference.judge(view).is_right


@pytest.mark.parametrize("direction", [pytest.param("fprop", marks=slow), "dgrad", pytest.param("wgrad", marks=slow)])
def test_warming_up_compiles_what_an_h100_needs_for_each_batch(monkeypatch, direction):
    def call(n):
        x, w, y = (empty(*shape) for shape in Case(n, 64, 64, (8, 8), (3, 3)).shapes)
        arguments = {"fprop": (ws.conv2d, x, w), "dgrad": (ws.conv_dgrad, x.shape, w, y)}
        arguments = arguments.get(direction, (ws.conv_wgrad, x, w.shape, y))
        return arguments, {"c": {"fprop": y, "dgrad": x, "wgrad": w}[direction]}

    compiled, needed, sizes, h100 = set(), set(), (1, 3, 256), Simulator(cost.H100.sms)
    monkeypatch.setattr(compiling, "_compile", lambda program, source: compiled.add(program))
    arguments, options = call(2)
    ws.warm_up(*arguments, **options, m=sizes)
    for arguments, options in map(call, sizes):
        problem = requests.workload(*arguments, **options).problem
        needed.update(selection.best(problem, h100).programs(problem, h100))
    assert compiled == needed
    with pytest.raises(ValueError, match="a batch of two images or more"):
        ws.warm_up(*call(1)[0], m=sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_operator_and_cudnn_pass_the_check_on_a_gpu(direction):
    cases = [
        (Case(4, 64, 128, (14, 14), (3, 3), 2, 1), {}),
        (Case(2, 32, 32, (4, 8, 8), (3, 3, 3), padding=1, groups=32), {"dtype": "f16", "layout": "first"}),
        (Case(2, 32, 48, (100,), (4,), padding="same"), {"dtype": "f32"}),
    ]
    workloads = [shape_of(case, direction, **cells).workload(gpu(0)) for case, cells in cases]
    compiling.compile_all(program for x in workloads for program in programs(x, x.operators(every=False)))
    found = [each for x in workloads for each in measure(x, x.operators(every=False), torch, cutoff=1)]
    assert sum(each.operator.startswith("cuDNN") for each in found) == len(cases)
    faults = [x for x in found if x.status not in ("ok", "inexact") or not x.microseconds or x.error > 0.02]
    assert not faults, "\n".join(map(str, faults))
