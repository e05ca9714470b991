"""The fusions in the operator API."""

import pickle

import numpy as np
import pytest

import warpsmith as ws
from tests import fusions
from tests.support import bf16, f32, integers
from warpsmith.dtypes import bf16 as bfloat16
from warpsmith.functions import fused
from warpsmith.functions.fusions import FUSED
from warpsmith.functions.placeholders import packed
from warpsmith.functions.requests import by_name
from warpsmith.runtime.simulator import Simulator

H100 = Simulator(sms=132)


def problem_of(function, *shapes, **named):
    """A tuple stands for an array of that shape."""
    arrays = {name: packed(bfloat16, x, H100) if type(x) is tuple else x for name, x in named.items()}
    operands = [packed(bfloat16, x, H100, "c" if i else "r") for i, x in enumerate(shapes)]
    return fused.pose(FUSED[function.__wrapped__], by_name(function, operands, arrays)).problem


def test_an_operator_is_found_and_run(device):
    a, b = integers(9, 16), integers(16, 40)
    out = device.put(np.zeros((9, 3), f32)), device.put(np.zeros((9, 3), np.int64))
    args = ws.FusedArguments(ws.matmul_topk_softmax, a=device.put(a), b=device.put(b), k=3, alpha=0.5, out=out)
    operators = ws.get_operators(args, target_sm="90a")
    assert {x.metadata.design.method for x in operators} == {"select", "store"}
    assert len({x.metadata.operator_name for x in operators}) == len(operators)
    pickle.loads(pickle.dumps(operators[0])).run(args)
    weights, columns = fusions.top_k(fusions.scores(a, b, 0.5), 3)
    np.testing.assert_array_equal(device.get(out[1]), columns)
    np.testing.assert_allclose(device.get(out[0]), weights, rtol=1e-4)

    other = ws.FusedArguments("matmul_softmax", a=a, b=b, out=np.zeros((9, 40), bf16))
    assert "matmul_topk_softmax" in str(operators[0].supports(other).error)
    assert ws.explain(other, target_sm="80")["GeneralFusion"]
    assert (operators[0].metadata.operands.A.dtype, operators[0].metadata.operands.out.dtype) == (
        ws.BFloat16,
        ws.Float32,
    )
    with pytest.raises(TypeError, match="`args` must be FusedArguments"):
        operators[0].estimate(ws.GemmArguments(a, b, np.zeros((9, 40), bf16), "f32"))


@pytest.mark.parametrize(
    ("function", "named", "error", "message"),
    [
        ("matmul", {}, ValueError, "`function` must be one of .*matmul_softmax"),
        ("matmul_softmax", {"precision": "tf32"}, TypeError, "takes no `precision`"),
        ("matmul_softmax", {"return_lse": True}, ValueError, r"`out\[1\]` must be a"),
        ("matmul_and_sum", {"b": None}, ValueError, "`b` must be a"),
    ],
)
def test_bad_arguments(function, named, error, message):
    with pytest.raises(error, match=message):
        ws.FusedArguments(function, **{"a": integers(4, 8), "b": integers(8, 6), "out": integers(4, 6)} | named)


@pytest.mark.parametrize(
    ("method", "function", "shapes", "named"),
    [
        ("recompute", ws.matmul_softmax, [(8192, 64), (64, 8192)], {}),
        ("rescale", ws.matmul_softmax, [(8192, 2048), (2048, 8192)], {}),
        ("select", ws.matmul_topk_softmax, [(8192, 256), (256, 32768)], {"k": 2}),
        ("store", ws.matmul_topk_softmax, [(8192, 256), (256, 32768)], {"k": 16}),
        ("weights", ws.matmul_norm_matmul, [(65536, 512), (512, 512), (512, 512)], {"norm_weight": (512,)}),
        ("rows", ws.matmul_norm_matmul, [(16, 512), (512, 4096), (4096, 8192)], {"norm_weight": (4096,)}),
        ("epilogues", ws.matmul_norm_matmul, [(16, 512), (512, 4096), (4096, 8192)], {"norm": "rms"}),
    ],
)
def test_the_model_picks_the_method_that_moves_least(method, function, shapes, named):
    assert fusions.fused_operators(problem_of(function, *shapes, **named), every=False)[0].design.method == method


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "count", "named"),
    [
        (ws.matmul_softmax, 2, {"alpha": 0.5}),
        (ws.matmul_topk_softmax, 2, {"k": 4}),
        (ws.matmul_and_sum, 2, {}),
        (ws.matmul_norm_matmul, 3, dict.fromkeys(("residual", "norm_weight"), (4096,))),
    ],
)
def test_the_usual_kernels_neither_spill_nor_serialise_their_mmas(function, count, named):
    problem = problem_of(function, *[(4096, 4096)] * count, **named)
    for program in fusions.fused_operators(problem, every=False)[0].programs(problem, H100):
        assert not program.resources.spilled_bytes and "serialized" not in program.binary.log
