"""Groups, gathers and scatters, in warming up and tuning."""

import ctypes

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.exact_operands import operand
from tests.groups import operands
from tests.support import bf16, f32
from warpsmith.operators import selection, tuned
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import compiling, judging, requests, shapes
from warpsmith.tuning.bench import Bench
from warpsmith.tuning.measuring import measure, programs

slow = pytest.mark.slow
SIZES = (9, 0, 15)


def empty(*shape, dtype=bf16):
    return np.empty(shape, dtype)


def picked(x, length, axis=0):
    return ws.Indexed(x, empty(length, dtype=np.int64), axis)


def small(along="m", kinds=("bf16", "bf16"), k=32):
    return operands(along, SIZES, 16, 16, k, kinds)


def along_m(**options):
    return ws.grouped_matmul, small(), options


def gathered(*kinds, k=32):
    _, b, offsets = small("m", kinds, k)
    options = {"offsets": offsets, "gate_bias": empty(3, 16)}
    return ws.gated_matmul, (picked(operand(kinds[0], 10, k), 24), b, b), options


CALLS = {
    "m": lambda: along_m(bias=empty(3, 16), alpha=empty(3, dtype=f32), c=empty(24, 16)),
    "gather": lambda: gathered("bf16", "bf16"),
    "n": lambda: (ws.grouped_matmul, small("n"), {"bias": empty(3, 24)}),
    "k": lambda: (ws.grouped_matmul, small("k"), {"alpha": empty(3, dtype=f32)}),
    "int4 k": lambda: (ws.grouped_matmul, small("k", ("i8", "i8")), {"precision": "int4"}),
    "strided offsets": lambda: (ws.grouped_matmul, (*small()[:2], empty(7, dtype=np.int64)[5::-2]), {}),
    "reduction": lambda: along_m(epilogue=lambda x: (x, ws.epilogue.sum(x, axis=0))),
    "scatter": lambda: along_m(out=picked(empty(30, 16), 24), c=picked(empty(24, 5), 16, 1)),
    "quantised": lambda: gathered("fp8_row", "int4_g128", k=256),
    "quantised result": lambda: along_m(out_dtype="nvfp4"),
    "plain gathers": lambda: (ws.matmul, (picked(empty(8, 40), 32, 1), picked(empty(32, 9), 16, 1)), {}),
}


def ran(name, device):
    """The workload, and views of its inputs and its results."""
    function, arguments, options = CALLS[name]()
    workload = requests.workload(function, *arguments, **options)
    workload.device = device
    bench = Bench(workload, device)
    results = bench.results(lambda: bench.calls(workload.chosen())[0](0))
    return workload, bench.on_host(bench.initial), bench.on_host(results)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (i > 3)) for i, name in enumerate(CALLS)])
def test_the_check_passes_a_kernel_and_fails_other_tables(fake, name):
    workload, inputs, results = ran(name, fake)
    assert workload.judge(inputs)(results).is_right
    for table in map(inputs, workload.problem.tables):
        table[0] -= 1 if table[0] else -1
        assert not workload.judge(inputs)(results).is_right


@pytest.mark.gpu
@pytest.mark.parametrize(
    "cells",
    [
        {"operation": "grouped_matmul"},
        {"operation": "grouped_matmul", "dtype": "e4m3", "bias": "yes"},
        {"operation": "mixed_grouped_matmul"},
        {"operation": "gated_grouped_matmul", "gather": "yes"},
    ],
    ids=lambda cells: "-".join(cells.values()),
)
def test_every_operator_and_the_peer_pass_on_a_gpu(cells):
    workload = shapes.parse({"m": "600", "n": "512", "k": "1024", "groups": "7"} | cells).workload(gpu(0))
    compiling.compile_all(programs(workload, operators := workload.operators(every=False)))
    assert not [x for x in measure(workload, operators, torch, cutoff=1.0) if x.status != "ok"]


def test_a_large_output_has_the_ends_of_each_group_checked(fake, monkeypatch):
    monkeypatch.setattr(judging, "MAX_ELEMENTS", 16)
    workload, inputs, results = ran("m", fake)
    judge, out = workload.judge(inputs), results(workload.written[0])
    assert judge(results).is_right
    out[inputs(workload.problem.tables[0])[1] - 1, 0, 0] += 1
    assert not judge(results).is_right


def test_scratch_groups_are_uneven_and_take_every_row():
    workload = requests.workload(ws.grouped_matmul, empty(512, 8), empty(8, 8, 16), empty(8, dtype=np.int32))
    ((_, ends),) = workload.tables()
    sizes = np.diff(ends, prepend=0)
    assert ends[-1] == 512 and 32 < sizes.min() < sizes.max() < 96 and workload.flops == 2 * 512 * 8 * 16


def test_a_winner_serves_any_offsets_and_the_callers_are_never_read(fake):
    a, b, offsets = (fake.put(np.ascontiguousarray(x)) for x in small())
    fake.sabotage = dict.fromkeys(range(3), (addresses := []).extend)
    fake.sabotage[0] = lambda values: ctypes.memset(values[2], 0, 16)
    with pytest.warns(RuntimeWarning, match="wrong result"):
        results = ws.tune(ws.grouped_matmul, a, b, offsets)
    assert [x.status for x in results] == ["ok", "ok", "wrong"] and offsets.address not in addresses
    ws.grouped_matmul(a, b, fake.put(np.array([24, 24, 24])))
    assert fake.launched[-1] == results[0].operator


def test_keys_tell_groups_and_indices_from_plain_products():
    def key(function, *arguments):
        return tuned.key(requests.workload(function, *arguments).problem)

    a, b, one = empty(16, 16), empty(16, 16), empty(1, dtype=np.int32)
    keys = [key(ws.matmul, x, y) for x in (a, picked(a, 16), picked(a, 16, 1)) for y in (b, picked(b, 16))]
    keys += (key(ws.grouped_matmul, x, y, one) for x, y in ((a, b[None]), (a[None], b), (a, b)))
    assert len(set(keys)) == len(keys)
    assert key(ws.grouped_matmul, a, empty(4, 16, 16), empty(4, dtype=np.int32)) == (
        "gemm m=16 n=16 k=16 batch=4 a=bf16:row16:broadcast2 b=bf16:row16 out=bf16:row16:broadcast2 groups=m"
    )


@pytest.fixture
def chosen(monkeypatch):
    """The problems that calls pose from here on. Nothing runs."""
    problems, best = [], selection.best
    monkeypatch.setattr(selection, "best", lambda *posed: problems.append(posed[0]) or best(*posed))
    monkeypatch.setattr(Simulator, "prepare", lambda *_: lambda *_: None)
    return problems


@pytest.mark.parametrize("kind", ["bf16", pytest.param("fp8_row", marks=slow)])
def test_a_layer_gets_the_winners_of_its_two_products(chosen, kind):
    x, gate, down = operand(kind, 5, 32), operand(kind, 4, 48, 32).mT, operand(kind, 4, 32, 48).mT
    offsets = empty(4, dtype=np.int32)
    first = requests.workload(ws.gated_matmul, picked(x, 10), gate, gate, offsets=offsets)
    second = requests.workload(ws.grouped_matmul, empty(10, 48), down, offsets)
    ws.moe(x, empty(5, 2, dtype=np.int64), empty(5, 2), gate, gate, down)
    assert list(map(tuned.key, chosen)) == [tuned.key(first.problem), tuned.key(second.problem)]


@pytest.mark.parametrize("rows", [lambda m: empty(m, 64), lambda m: picked(empty(50, 64), m)], ids=["plain", "picked"])
def test_warming_up_for_any_number_of_rows(monkeypatch, chosen, rows):
    compiled, b, offsets, sizes = set(), empty(8, 64, 64).mT, empty(8, dtype=np.int32), (1, 2000)
    monkeypatch.setattr(compiling, "_compile", lambda program, source: compiled.add(program))
    ws.warm_up(ws.grouped_matmul, rows(4), b, offsets, bias=empty(8, 64), out=rows(4), m=sizes)
    chosen.clear()
    for m in sizes:
        ws.grouped_matmul(rows(m), b, offsets, bias=empty(8, 64), out=rows(m))
    needed = {program for x in chosen[:] for program in selection.best(x, Simulator()).programs(x, Simulator())}
    assert needed and needed <= compiled


def test_what_is_refused(fake):
    for function in (ws.tune, ws.warm_up):
        with pytest.raises(TypeError, match=r"`a` is a list of problems.*`offsets`"):
            function(ws.grouped_matmul, [empty(8, 8)], [empty(8, 8)])
        with pytest.raises(TypeError, match="not moe; give its two products"):
            function(ws.moe)
    a, out, index = (fake.put(x) for x in (empty(8, 8), empty(4, 8), empty(8, dtype=np.int32)))
    with pytest.raises(ValueError, match=r"`out` has 4 places.*larger array"):
        ws.tune(ws.matmul, a, a, out=ws.Indexed(out, index, 0))
    with pytest.raises(ValueError, match="the product is empty"):
        ws.tune(ws.grouped_matmul, a, fake.put(empty(0, 8, 8)), fake.put(empty(0, dtype=np.int32)))
