import threading

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.support import bf16
from warpsmith.functions import posing
from warpsmith.functions.matmul import request
from warpsmith.operators import selection, tuned
from warpsmith.runtime import nvrtc
from warpsmith.sparse import BlockedEll
from warpsmith.tuning import compiling, requests, store
from warpsmith.tuning.workload import name_of

WEIGHT = np.empty((4096, 1024), bf16).T


def empty(*shape):
    return np.empty(shape, bf16)


def needed(*arguments, **options):
    """The programs that a call would launch."""
    problem, _, device, _ = posing.pose(*request(*arguments, **options), (None, None, False, None))
    return set(selection.best(problem, device).programs(problem, device))


@pytest.fixture
def compiled(monkeypatch):
    programs = []
    monkeypatch.setattr(compiling, "_compile", lambda program, source: programs.append(program))
    return programs


def test_it_compiles_each_program_that_a_range_needs_once_and_no_other(compiled):
    sizes, bias = [*range(40), *range(40, 4097, 29)], empty(4096)
    names = ws.warm_up(ws.matmul, empty(1, 1024), WEIGHT, bias=bias, m=iter(sizes))
    assert set(compiled) == set().union(*(needed(empty(m, 1024), WEIGHT, bias=bias) for m in sizes))
    assert 1 < len(names) <= len(compiled) == len(set(compiled))


def test_arrays_with_rows_grow_as_new_arrays_and_as_slices(compiled):
    a, out, bias, sizes = empty(1024, 64).T, empty(4096, 64).T, empty(64, 1), (1, 2, 7, 24, 100)
    ws.warm_up(ws.matmul, a, WEIGHT, out=out, bias=bias, m=sizes)
    for m in sizes:
        assert needed(empty(1024, m).T, WEIGHT, out=empty(4096, m).T, bias=empty(m, 1)) <= set(compiled)
        assert m > 64 or needed(a[:m], WEIGHT, out=out[:m], bias=bias[:m]) <= set(compiled)


def test_meta_tensors_and_parameters_serve_as_examples(compiled):
    x = torch.empty(8, 1024, dtype=torch.bfloat16, device="meta")
    weight = torch.nn.Parameter(torch.empty(4096, 1024, dtype=torch.bfloat16))
    assert ws.warm_up(ws.matmul, x, weight.T) == ws.warm_up(ws.matmul, x, weight.to("meta").T, m=[8])
    assert set(compiled) == needed(empty(8, 1024), WEIGHT)
    assert len(ws.warm_up(ws.gated_matmul, x, weight.T, m=[1, 4096])) == 2


def test_without_a_gpu_it_compiles_every_cards_winner_too(compiled):
    workload = requests.workload(ws.matmul, a := empty(8, 1024), WEIGHT)
    first, *_, last = map(name_of, workload.operators(every=False))
    store.save("some card", tuned.key(workload.problem), {"operator": last})
    assert ws.warm_up(ws.matmul, a, WEIGHT) == [first, last]


def test_compilations_overlap_and_reach_the_cache(monkeypatch, tmp_path):
    together, compile = threading.Barrier(2, timeout=60), nvrtc.compile

    def compile_together(source, arch):
        together.wait()
        return compile('extern "C" __global__ void k() {}', arch)

    monkeypatch.setattr(nvrtc, "compile", compile_together)
    monkeypatch.setattr(compiling, "cores", lambda: 2)
    monkeypatch.setenv("WARPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    programs = [type(x)(x.kernel) for m in (1, 4096) for x in needed(empty(m, 1024), WEIGHT)]  # not the shared ones
    assert not compiling.compile_all(programs * 2)
    monkeypatch.setattr(nvrtc, "compile", None)
    assert all(x.binary.cubin for x in programs) and len(list(tmp_path.glob("cache/*.kernel"))) == 2


def test_a_refused_kernel_is_raised(monkeypatch):
    def refuse(program, source):
        raise ws.CompileError("refused")

    monkeypatch.setattr(compiling, "_compile", refuse)
    with pytest.raises(ws.CompileError, match="refused"):
        ws.warm_up(ws.matmul, empty(8, 1024), WEIGHT)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"m": 4096}, TypeError, r"`m` must hold .* range\(1, 4097\)"),
        ({"m": [1, 2.5]}, TypeError, "`m` must hold ints"),
        ({"m": [4, -1]}, ValueError, "not -1"),
        ({"m": []}, ValueError, "`m` must hold from 1"),
        ({"m": range(10**12)}, ValueError, "list those"),
        ({"m": [4], "c": empty(1, 4096)}, ValueError, "two rows or more"),
        ({"activation": "gleu"}, ValueError, "`activation`"),
    ],
)
def test_bad_arguments(compiled, options, error, message):
    with pytest.raises(error, match=message):
        ws.warm_up(ws.matmul, empty(1, 1024), WEIGHT, **options)
    assert not compiled


def test_a_sparse_operand_is_refused_as_such():
    with pytest.raises(TypeError, match=r"`a` is sparse.* make the call once"):
        ws.warm_up(ws.matmul, BlockedEll(empty(64, 32), np.zeros((2, 1), np.int32), 1024), WEIGHT)


def test_lists_are_refused_where_the_call_would_refuse_them():
    rows, offsets = empty(8, 2, 64), np.array([0, 8], np.int32)
    with pytest.raises(TypeError, match=r"`q` must be a torch.* not list"):
        ws.warm_up(ws.attention, list(rows), rows, rows, q_offsets=offsets, kv_offsets=offsets)
    with pytest.raises(TypeError, match=r"`a` must be a torch.* not list"):
        ws.warm_up(ws.matmul_softmax, [empty(8, 1024)], WEIGHT)
