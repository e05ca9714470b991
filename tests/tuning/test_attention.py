"""Attention in the tuning file, in warming up, in tuning and on the command line."""

from functools import partial

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests.attentions import assert_close, expected, operands
from tests.support import bf16, f16, f32, warpsmith
from tests.tuning import rows
from tests.tuning.test_conv import in_torch, key
from warpsmith.operators import cost, selection, tuned
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning import bench, compiling, judging, requests
from warpsmith.tuning.attention_reference import AttentionReference
from warpsmith.tuning.bench import Bench
from warpsmith.tuning.measuring import measure, programs
from warpsmith.tuning.workload import name_of

slow = pytest.mark.slow
Q, K, V = operands(2, 4, 5, 16, 32, 2)
LENGTHS, TABLE = np.zeros(2, np.int32), np.zeros((2, 3), np.int32)


shape_of = partial(rows.shape_of, operation="attention")


def test_keys_keep_their_spelling():
    """Never edit these: every release must find the winners that were saved under them."""
    assert key(ws.attention, Q, K, V[..., :8], causal="top_left", window=(3, None), bias=np.zeros(16, f32)) == (
        "attention batch=2 heads=4 kv_heads=2 queries=5 keys=16 size=32 value_size=8 before=3 after=0 top_left "
        "q=bf16:bhsd16 k=bf16:bhsd16 v=bf16:bhsd16 out=bf16:row16 bias=f32:broadcast023"
    )
    assert tuned.key(shape_of("3x4x2x64x32 page=16 packed kv_dtype=e4m3 dropout").workload(Simulator()).problem) == (
        "attention batch=3 heads=4 kv_heads=4 queries=6 keys=64 size=32 value_size=32 page=16 q_offsets "
        "q=bf16:bshd16 k=e4m3:bhsd16 v=e4m3:bhsd16 out=bf16:row16 dropout"
    )


def test_keys_tell_apart_only_what_can_change_the_choice():
    plain = key(ws.attention, Q, K, V)
    changes = {"causal": True}, {"window": (1, 2)}, {"window": (2, 1)}, {"page_table": TABLE, "kv_lengths": LENGTHS}
    keys = [plain, key(ws.attention, Q[..., ::-1], K, V), *(key(ws.attention, Q, K, V, **x) for x in changes)]
    assert len(set(keys)) == len(keys)
    assert plain == key(ws.attention, Q, K, V, scale=3, kv_lengths=LENGTHS, return_lse=True, out=(Q.copy(), None))
    assert plain == tuned.key(shape_of("2x4x5x16x32 kv_heads=2").workload(Simulator()).problem)


def test_a_large_cache_is_timed_on_one_batchs_pages():
    cache = torch.empty(10**6, 2, 16, 32, dtype=torch.bfloat16, device="meta")
    q, table = cache.new_empty(Q.shape), torch.empty(2, 3, dtype=torch.int32, device="meta")
    workload = requests.workload(ws.attention, q, cache, cache, page_table=table, kv_lengths=table[:, 0], dropout=0.1)
    assert workload.bytes < 40_000 and workload.problem.seed


def test_a_later_call_gets_the_winner(fake):
    q, k, v = operands(1, 2, 2, 20, 16, 1)
    results = ws.tune(ws.attention, *(placed := [*map(fake.put, (q, k, v))]), causal=True, return_lse=True)
    assert [(each.status, each.microseconds) for each in results[:2]] == [("ok", 2000), ("ok", 2500)]
    given = ws.attention(*placed, causal=True, return_lse=True)
    assert_close([x.numpy() for x in given], expected(q, k, v, causal=True))
    assert fake.launched[-1] == results[0].operator


def test_only_tuning_tries_other_numbers_of_splits():
    workload = shape_of("1x8x1x600x128 kv_heads=1").workload(Simulator(132))
    usual, every = ({name_of(x).partition("tile64x64")[2] for x in workload.operators(x)} for x in (False, True))
    assert every - usual == {".split2", ".split4", ".split8"} | ({".split"} - usual)
    large = shape_of("4x16x4096x4096x128").workload(Simulator(132))
    assert large.operators(every=True) == large.operators(every=False)


PLAIN = ["2x4x7x9x8 kv_heads=2 value_size=16", "1x2x5x9x8 causal layout=bshd", "1x2x9x5x8 causal", "1x1x9x5x8 top_left"]
PLAIN += "2x2x6x9x8 window=2x1 bias dtype=f16", "2x1x1x9x8 causal kv_lengths"
OTHERS = [
    "3x2x4x6x8 packed causal",
    "2x4x3x24x8 kv_heads=2 page=8 packed window=9",
    "2x4x2x16x16 kv_heads=2 dtype=e4m3",
]


@pytest.mark.parametrize("text", PLAIN + OTHERS)
def test_the_reference_agrees_with_the_definition_and_with_torch(fake, monkeypatch, text):
    monkeypatch.setattr(bench, "_as_tensor", in_torch)
    workload = (shape := shape_of(text)).workload(fake)
    given, data, peer = workload.problem.given, Bench(workload, fake), workload.peer()
    inputs, view = data.on_host(data.initial), data.in_torch(torch)[0]
    judge, results = workload.judge(inputs), data.results(lambda: peer.store(view, peer.bind(torch, view)()))
    outputs = data.on_host(results)
    assert peer.is_complete and judge(outputs).is_right
    if text in PLAIN:
        arrays = {name: inputs(given[name]) for name in ("q", "k", "v", "bias") if name in given}
        outputs(given["out"])[...] = expected(**arrays, **shape._mask())[0]
        assert judge(outputs).error < 2**-8
        identity = np.broadcast_to(np.eye(shape.keys), (*arrays["k"].shape[:3], shape.keys))
        seen = np.count_nonzero(expected(arrays["q"], arrays["k"], identity, **shape._mask())[0])
        assert workload.flops == 2 * seen * (shape.size + (shape.value_size or shape.size))
    outputs(given["out"]).flat[-1] += 0.2
    assert not judge(outputs).is_right


@slow
def test_the_check_passes_a_kernel_and_sees_each_input(fake):
    workload = shape_of("2x2x1x16x16 kv_heads=1 page=8 kv_dtype=e4m3 bias dropout lse").workload(fake)
    data = Bench(workload, fake)
    inputs, results = data.on_host(data.initial), data.results(lambda: data.calls(workload.chosen())[0](0))
    for array in (inputs(x) for x in workload.read if x.label != "seed"):
        before = array[(first := (0,) * array.ndim)]
        verdicts = []
        for value in (0, 1, before) if array.dtype == np.int32 else (50, before):
            array[first] = value
            verdicts.append(workload.judge(inputs)(data.on_host(results)).is_right)
        assert verdicts[-1] and not all(verdicts)


def test_a_long_sequence_is_checked_in_whole_rows(fake, monkeypatch):
    monkeypatch.setattr(judging, "MAX_ELEMENTS", 64)
    workload = shape_of("1x1x100x100x8").workload(fake)
    data = Bench(workload, fake)
    (checked,) = AttentionReference(workload.problem, data.on_host(data.initial), 1).expected
    assert {0, 99} < set(checked.positions) and np.diff(checked.positions).max() < 32 and len(checked.positions) < 12


@pytest.mark.parametrize("grows", ["batch", pytest.param("length", marks=slow), pytest.param("tokens", marks=slow)])
def test_warming_up_compiles_what_an_h100_needs_for_each_size(monkeypatch, grows):
    def call(m):
        if grows == "length":
            return [np.empty((1, m, 2, 32), f16).swapaxes(1, 2)] * 3, {"causal": True, "bias": np.empty((m, m), f16)}
        batch, cache = m if grows == "batch" else 2, np.empty((9, 2, 64, 32), bf16)
        tables = {"kv_lengths": np.empty(batch, np.int32), "page_table": np.empty((batch, 64), np.int32)}
        tables |= {"q_offsets": np.empty(3, np.int32)} if grows == "tokens" else {}
        return [np.empty((m, 8, 1, 32) if grows == "batch" else (m, 8, 32), bf16), cache, cache], tables

    compiled, needed, sizes, h100 = set(), set(), (0, 1, 200), Simulator(cost.H100.sms)
    monkeypatch.setattr(compiling, "_compile", lambda program, source: compiled.add(program))
    arrays, options = call(3)
    ws.warm_up(ws.attention, *arrays, **options, m=sizes)
    for arrays, options in map(call, sizes):
        problem = requests.workload(ws.attention, *arrays, **options).problem
        needed.update(selection.best(problem, h100).programs(problem, h100))
    assert compiled == needed and len(needed) > 1
    with pytest.raises(ValueError, match="does not show what grows with `m`"):
        ws.warm_up(ws.attention, *call(1)[0], **call(1)[1], m=sizes)


def test_a_shape_file_may_mix_operations(tmp_path):
    (path := tmp_path / "model.csv").write_text(
        "operation,m,n,k,batch,heads,queries,keys,size,KV heads,causal,page\n"
        "matmul,16,64,64\nattention,,,,1,32,1,65536,128,8,yes,16\n"
    )
    chosen = [line.split()[-3] for line in warpsmith("list", path).stdout.splitlines() if line.endswith("yes")]
    assert "wgmma_gemm" in chosen[0] and chosen[1] == "warpsmith.wgmma_attention.bf16_bf16_bf16.tile64x64.split"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--kv-heads 3", "--kv-heads is 3, and must divide the 4 heads"),
        ("--page 12", "--page is 12, and must be a multiple of 8"),
        ("--dtype f32", "--dtype is f32, and must be bf16, f16 or e4m3"),
        ("--kv-dtype f16", "--kv-dtype is f16, and must be bf16 or e4m3"),
        ("--window -1", "--window must be the keys that a query sees"),
        ("--packed --bias", "--bias cannot go with --packed"),
        ("--value-size 600", "a head's size must be 1 to 576"),
        ("--activation relu", "an attention has no --activation"),
    ],
)
def test_a_bad_option_is_named(options, said):
    assert said in warpsmith("list", "1x4x8x8x32", "--operation", "attention", *options.split(), status=2).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    "text",
    [
        "2x8x1024x1024x128 causal",
        "2x4x700x900x64 window=300 bias dtype=f16 lse",
        "4x8x333x333x128 kv_heads=2 packed causal dropout",
        "2x32x1x8192x128 kv_heads=8 page=16 layout=bshd",
        "2x16x4x4096x128 kv_heads=2 kv_dtype=e4m3 causal",
        "1x4x2048x2048x128 dtype=e4m3 lse",
        "1x16x1x4096x576 kv_heads=1 value_size=512 page=64",
    ],
)
def test_each_operator_and_torch_pass_the_check_on_a_gpu(text):
    workload = shape_of(text).workload(gpu(0))
    compiling.compile_all(programs(workload, operators := workload.operators(every=True)))
    found = measure(workload, operators, torch, cutoff=1)
    faults = [x for x in found if x.status not in ("ok", "inexact") or not x.microseconds or (x.error or 0) > 0.05]
    assert len(found) == len(operators) + 1 and not faults, "\n".join(map(str, faults))
