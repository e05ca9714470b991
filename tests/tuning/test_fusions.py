"""The fusions in the tuning file, in warming up, in tuning and on the command line."""

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import fusions
from tests.support import bf16, f32, integers, warpsmith
from tests.tuning.rows import shape_of
from tests.tuning.test_conv import empty, in_torch, key
from warpsmith.functions.fusions import FUSED
from warpsmith.operators import cost, selection, tuned
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import bench, compiling, judging, requests, shape_file, shapes
from warpsmith.tuning.bench import Bench
from warpsmith.tuning.fusions.judge import FusedReference
from warpsmith.tuning.measuring import measure, programs

slow = pytest.mark.slow
ROWS = [
    "matmul_softmax 5x24x16 batch=2 scaled bias lse",
    "matmul_topk_softmax 5x24x16 top=3 bias layout=crc",
    "matmul_norm_matmul 5x24x16x8 bias residual norm_weight norm_bias activation=gelu return_hidden",
    "matmul_norm_matmul 5x24x16x8 norm=rms norm_weight",
    "matmul_and_sum 8x24x16 batch=2 residual scaled",
    "matmul_and_sum 8x24x16 sum_of=b bias",
    "chained_matmul 5x24x16x8 batch=2 scaled bias residual hidden_activation=relu activation=silu",
    "chained_matmul 9x24x16x8 groups=3 bias residual",
    "chained_conv2d 2x5x4x8x16x3x2x8 stride=2x1 padding=1 bias residual hidden_activation=relu",
    "chained_conv2d 1x4x4x8x8x1x1x16 groups=2 scaled bias layout=nchw",
]


def test_every_fused_function_has_a_shape_and_a_row_here():
    assert {x.__name__ for x in FUSED} == {x.operation for x in shapes.FUSIONS} == {x.split()[0] for x in ROWS}


def test_keys_keep_their_spelling():
    """Never edit these: every release must find the winners that were saved under them."""
    a, b0, b1 = empty(4, 16), empty(24, 16).T, empty(24, 8)
    assert key(ws.matmul_topk_softmax, a, b0, np.int64(2), alpha=3, bias=empty(24, dtype=f32)) == (
        "matmul_topk_softmax k=16 m=4 n=24 t=2 a=bf16:row16 b=bf16:column16 alpha=number bias=f32:row16:broadcast0 "
        "out=bf16:row4 indices=i32:row8 options.k=2"
    )
    assert key(ws.matmul_norm_matmul, a, b0, b1, norm="rms", eps=0, return_hidden=1) == (
        "matmul_norm_matmul k=16 m=4 n=24 p=8 a=bf16:row16 b0=bf16:column16 b1=bf16:row16 out=bf16:row16 "
        "hidden=bf16:row16 options.norm=rms options.return_hidden=True"
    )
    assert [tuned.key(shape_of(x).workload(Simulator()).problem) for x in (ROWS[7], ROWS[8])] == [
        "chained_matmul k=16 m=9 n=24 p=8 batch=3 a=bf16:row16:broadcast2 b0=bf16:column16 b1=bf16:column16 "
        "bias0=bf16:row16:broadcast0 c=bf16:row16:broadcast2 bias1=bf16:row16:broadcast0 offsets "
        "out=bf16:row16:broadcast2",
        "chained_conv2d b=2 c=8 h=5 k=8 n=16 p=8 r=3 s=2 w=4 x=5 y=3 input=bf16:last16 weight0=bf16:last16 "
        "weight1=bf16:last16 bias0=bf16:last16:broadcast023 c=bf16:last16 bias1=bf16:last16:broadcast023 "
        "out=bf16:last16 options.activation0=relu options.stride=(2,1) options.padding=1",
    ]


def test_a_later_call_gets_the_winner(fake):
    a, b = integers(5, 16, dtype=bf16), integers(16, 24, dtype=bf16, seed=1)
    results = ws.tune(ws.matmul_and_sum, x := fake.put(a), w := fake.put(b), out_dtype=f32)
    assert [(each.status, each.microseconds) for each in results[:2]] == [("ok", 2000), ("ok", 2500)]
    product, sums = ws.matmul_and_sum(x, w, out_dtype=f32)
    assert np.array_equal(product.numpy(), fusions.scores(a, b)) and np.array_equal(sums.numpy(), a.sum(1, float))
    assert fake.launched[-1] == results[0].operator


def check_sees_an_error_in_each_result(workload, judge, outputs):
    assert judge(outputs).is_right
    for array in map(outputs, workload.written):
        before = array[(last := (-1,) * array.ndim)]
        array[last] = before + (1 if array.dtype.kind == "i" else 0.1 + abs(before) / 8)
        assert not judge(outputs).is_right
        array[last] = before


@pytest.mark.parametrize("row", ROWS)
def test_the_reference_agrees_with_torch(fake, monkeypatch, row):
    monkeypatch.setattr(bench, "_as_tensor", in_torch)
    workload = shape_of(f"{row} dtype=f32").workload(fake)
    data, peer = Bench(workload, fake), workload.peer()
    view, judge = data.in_torch(torch)[0], workload.judge(data.on_host(data.initial))
    outputs = data.on_host(data.results(lambda: peer.store(view, peer.bind(torch, view)())))
    assert judge(outputs).error < 1e-5
    check_sees_an_error_in_each_result(workload, judge, outputs)


@slow
@pytest.mark.parametrize("row", [*ROWS[:3], ROWS[8], "chained_matmul 5x32x16x16 dtype=i8 out_dtype=i8 scaled bias"])
def test_the_check_passes_a_kernel(fake, row):
    data = Bench(workload := shape_of(row).workload(fake), fake)
    outputs = data.on_host(data.results(lambda: data.calls(workload.chosen())[0](0)))
    check_sees_an_error_in_each_result(workload, workload.judge(data.on_host(data.initial)), outputs)


def test_tied_scores_may_come_in_any_order_but_not_twice(fake):
    data = Bench(workload := shape_of("matmul_topk_softmax 1x8x8").workload(fake), fake)
    view, problem = data.on_host(data.initial), workload.problem
    view(problem["a"])[...], view(problem["out"])[...] = 0, 0.5
    for indices, is_right in (((5, 2), True), ((2, 2), False), ((0, 8), False), ((-1, 3), False)):
        view(problem["indices"])[0, :, 0] = indices
        assert workload.judge(view)(view).is_right == is_right


def test_a_large_result_is_checked_in_whole_rows_of_every_group(fake, monkeypatch):
    monkeypatch.setattr(judging, "MAX_ELEMENTS", 64)
    data = Bench(workload := shape_of("chained_matmul 200x8x8x8 groups=3").workload(fake), fake)
    view = data.on_host(data.initial)
    pieces, ends = FusedReference(workload.problem, view, workload.given).expected, view(workload.problem["offsets"])
    assert [(rows[0], rows[-1] + 1) for (_, rows), _ in pieces] == list(zip([0, *ends], ends, strict=False))
    assert sum(len(rows) for (_, rows), _ in pieces) < 20 and workload.flops == 4 * 200 * 64


CALLS = {
    "norm": lambda m: (ws.matmul_norm_matmul, empty(m, 64), empty(64, 64), empty(64, 64), {"residual": empty(m, 64)}),
    "groups": lambda m: (
        *(ws.chained_matmul, empty(m, 64), *[np.zeros((3, 64, 64), bf16)] * 2),
        {"offsets": np.zeros(3, np.int32), "bias0": empty(3, 64), "out": empty(m, 64)},
    ),
    "images": lambda m: (ws.chained_conv2d, empty(m, 64, 4, 4), *[empty(64, 64, 1, 1)] * 2, {"c": empty(m, 64, 4, 4)}),
}


@pytest.mark.parametrize("name", ["groups", *(pytest.param(x, marks=slow) for x in ("norm", "images"))])
def test_warming_up_compiles_what_an_h100_needs_for_each_size(monkeypatch, name):
    compiled, needed, sizes, h100 = set(), set(), (0, 2, 9000), Simulator(cost.H100.sms)
    monkeypatch.setattr(compiling, "_compile", lambda program, source: compiled.add(program))
    *arguments, options = CALLS[name](3)
    ws.warm_up(*arguments, **options, m=sizes)
    for *arguments, options in map(CALLS[name], sizes):
        problem = requests.workload(*arguments, **options).problem
        needed.update(selection.best(problem, h100).programs(problem, h100))
    assert compiled == needed
    with pytest.raises(ValueError, match="does not show what grows with `m`"):
        ws.warm_up(*CALLS[name](1)[:-1], **CALLS[name](1)[-1], m=sizes)


def test_what_the_function_would_refuse_is_refused():
    a = empty(4, 16)
    for b, said in (([a.T, a.T], "`b` must be a torch"), (None, "`b` must be a torch"), (a, r"`b` is \(4, 16\)")):
        with pytest.raises((TypeError, ValueError), match=said):
            ws.warm_up(ws.matmul_softmax, a, b)


def test_a_table_of_products_keeps_its_own_columns(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k,p,norm\n8,8,8,0.5,yes\n")
    assert shape_file.read(path) == ([shape_of("matmul 8x8x8")], ["p", "norm"])
    path.write_text("operation,m,n,k,p,norm\n,8,8,8\nGEMM_norm_gemm,8,8,8,16,RMS\n")
    assert shape_file.read(path) == ([shape_of("matmul 8x8x8"), shape_of("matmul_norm_matmul 8x8x8x16 norm=rms")], [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("matmul_topk_softmax 8x4x8 --top 5", "--top is 5, and must be no more than N"),
        ("matmul_softmax 8x8x8 --dtype i8", "--dtype is i8, and for a matmul_softmax it must be bf16, f16 or f32"),
        ("matmul_softmax 8x8x8 --norm rms", "a matmul_softmax has no --norm"),
        ("matmul_norm_matmul 8x8x8", "must be MxNxKxP"),
        ("matmul_and_sum 8x8x8 --sum-of c", "--sum-of must be a or b"),
        ("chained_matmul 8x8x8x8 --groups 2 --batch 2", "--batch cannot go with --groups"),
        ("chained_conv2d 1x8x8x8x8x1x1x8 --hidden-activation step", "--hidden-activation must be one of"),
    ],
)
def test_a_bad_option_is_named(options, said):
    assert said in warpsmith("list", "--operation", *options.split(), status=2).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    "row",
    [
        "matmul_softmax 1000x5000x256 batch=2 scaled bias lse",
        "matmul_softmax 64x50257x768 dtype=f16",
        "matmul_topk_softmax 4096x256x2048 top=8 bias",
        "matmul_norm_matmul 4096x768x768x3072 bias residual norm_weight norm_bias activation=gelu return_hidden",
        "matmul_norm_matmul 300x1024x512x512 norm=rms norm_weight dtype=f32 precision=tf32",
        "matmul_and_sum 768x768x8192 out_dtype=f32",
        "chained_matmul 8192x128x256x64 bias residual hidden_activation=gelu",
        "chained_matmul 4096x256x128x128 groups=8 bias dtype=f16",
        "chained_conv2d 8x28x28x64x64x3x3x256 padding=1 bias residual hidden_activation=relu activation=relu",
    ],
)
def test_the_best_operators_and_torch_pass_the_check_on_a_gpu(row):
    workload = shape_of(row).workload(gpu(0))
    compiling.compile_all(programs(workload, operators := workload.operators(every=False)[:12]))
    found = measure(workload, operators, torch, cutoff=1)
    faults = [x for x in found if x.status not in ("ok", "inexact") or not x.microseconds or x.error > 0.2]
    assert len(found) == len(operators) + 1 and not faults, "\n".join(map(str, faults))
