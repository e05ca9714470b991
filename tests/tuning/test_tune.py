import ctypes
import json

import numpy as np
import pytest

import warpsmith as ws
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith.operators import tuned
from warpsmith.runtime import timing
from warpsmith.tuning import requests
from warpsmith.tuning.bench import Bench

A, B = integers(24, 32), integers(32, 40)


def operator_of(gpu, *arguments, **options):
    ws.matmul(*arguments, **options)
    return gpu.launched[-1]


def test_the_fastest_wins_and_later_calls_use_it(fake, tuning_file):
    a, b = fake.put(A), fake.put(B)
    untuned, fake.microseconds = operator_of(fake, a, b), [3000, 2500, 2000]
    results = ws.tune(ws.matmul, a, b)

    assert [(round(x.microseconds), x.status) for x in results] == [(2000, "ok"), (2500, "ok"), (3000, "ok")]
    assert results[2].operator == untuned and len(fake.compiled) >= 3
    assert_exact(ws.matmul(a, b).numpy(), product(A, B))
    assert fake.launched[-1] == results[0].operator
    assert json.loads(tuning_file.read_text()) == {
        "format": "warpsmith tuning",
        "version": 1,
        "cards": {
            "Fake H100, 4 SMs": {
                "gemm m=24 n=40 k=32 a=bf16:row16 b=bf16:row16 out=bf16:row16": {
                    "operator": results[0].operator,
                    "microseconds": 2000.0,
                }
            }
        },
    }


def test_the_callers_arrays_are_untouched_and_scratch_is_freed(fake):
    a, b, c = fake.put(A), fake.put(B), fake.put(original := integers(24, 40))
    allocated = set(fake.cu.memory)
    fake.sabotage = dict.fromkeys(range(3), (addresses := []).extend)
    results = ws.tune(ws.matmul, a, b, c=c, beta=0.5, out=c, activation="gelu")
    assert {x.status for x in results} == {"ok"}
    assert addresses and not {a.address, b.address, c.address} & set(addresses)
    assert (c.numpy() == original).all() and set(fake.cu.memory) == allocated


@pytest.mark.parametrize("bits", [0x4300, 0xFFFF], ids=["128", "nan"])
def test_one_wrong_element_cannot_win(fake, bits):
    def spoil(values):
        ctypes.c_uint16.from_address(values[2] + 2 * (24 * 40 - 1)).value = bits

    fake.sabotage[1] = spoil
    with pytest.warns(RuntimeWarning, match="wrong result"):
        results = ws.tune(ws.matmul, a := fake.put(A), b := fake.put(B))
    assert [(x.status, x.microseconds and round(x.microseconds)) for x in results] == [
        ("ok", 2500),
        ("ok", 3000),
        ("wrong", None),
    ]
    assert operator_of(fake, a, b) == results[0].operator


def test_nothing_is_saved_if_nothing_is_right(fake, tuning_file):
    fake.sabotage = dict.fromkeys(range(3), lambda values: ctypes.memset(values[2], 0, 64))
    with pytest.raises(RuntimeError, match="none is saved"), pytest.warns(RuntimeWarning):
        ws.tune(ws.matmul, fake.put(A), fake.put(B))
    assert not tuning_file.exists()


def test_an_operator_that_cannot_compile_leaves_the_others(fake, monkeypatch):
    prepare, seen = fake.prepare, []

    def refuse_the_first(program, *arguments):
        seen.append(program)
        if program is seen[0]:
            raise ws.CompileError("NVRTC refused the kernel\nlog")
        return prepare(program, *arguments)

    monkeypatch.setattr(fake, "prepare", refuse_the_first)
    results = ws.tune(ws.matmul, fake.put(A), fake.put(B))
    assert [(x.status, x.note) for x in results] == [("ok", ""), ("ok", ""), ("failed", "NVRTC refused the kernel")]


def test_repacking_batches_reductions_and_gating(fake):
    a, b = fake.put(integers(2, 9, 13)), fake.put(integers(13, 7))
    results = ws.tune(ws.matmul, a, b, epilogue=lambda v: (v * 2, (v * v).sum(-1), v.max()))
    results += ws.tune(ws.gated_matmul, fake.put(A), fake.put(B), fake.put(B), up_bias=fake.put(integers(40)))
    assert [x.status for x in results] == ["ok"] * 6
    assert len(tuned.saved()[tuned.card(fake)]) == 2


def test_lists_and_nested_batches(fake):
    results = ws.tune(ws.matmul, [fake.put(A), fake.put(A)], [fake.put(B), fake.put(B)])
    results += ws.tune(ws.matmul, fake.put(integers(2, 1, 8, 16)), fake.put(integers(3, 16, 8)))
    assert [x.status for x in results] == ["ok"] * 6


def test_a_winner_is_for_its_own_card_and_never_for_a_batch_invariant_call(fake):
    winner = ws.tune(ws.matmul, a := fake.put(A), b := fake.put(B))[0].operator
    invariant = requests.workload(ws.matmul, a, b, batch_invariant=True).problem
    tuned.saved()[tuned.card(fake)][tuned.key(invariant)] = {"operator": winner}
    assert tuned.winner(invariant, fake) is None

    problem = requests.workload(ws.matmul, a, b).problem
    assert tuned.winner(problem, fake) == winner
    fake.sms = 2
    assert tuned.winner(problem, fake) is None


def test_a_winner_that_is_no_longer_on_offer_is_ignored_and_kept(fake, tuning_file):
    a, b = fake.put(A), fake.put(B)
    untuned, winner = operator_of(fake, a, b), ws.tune(ws.matmul, a, b)[0].operator
    tuning_file.write_text(tuning_file.read_text().replace(winner, "retired"))
    assert operator_of(fake, a, b) == untuned
    ws.tune(ws.matmul, a, b, out_dtype="f32")
    assert "retired" in tuning_file.read_text()


def test_refusals_come_before_any_work(fake, tuning_file):
    a, b = fake.put(A), fake.put(B)
    for error, message, arguments, options in [
        (TypeError, "`function` must be one of ws.matmul, ws.gated_matmul", (a, b), {}),
        (TypeError, "ws.matmul: .*'bais'", (ws.matmul, a, b), {"bais": 1}),
        (TypeError, "`b` must be a torch", (ws.matmul, a, "B"), {}),
        (ValueError, "K differs", (ws.matmul, b, b), {}),
        (ValueError, "needs a GPU", (ws.matmul, A, B), {}),
        (ValueError, "move one of them", (ws.matmul, a, B), {}),
        (ValueError, "`batch_invariant`", (ws.matmul, a, b), {"batch_invariant": True}),
        (ValueError, "empty", (ws.matmul, fake.put(A[:0]), b), {}),
    ]:
        with pytest.raises(error, match=message):
            ws.tune(*arguments, **options)
    tuning_file.write_text("{")
    with pytest.raises(ValueError, match="is damaged"):
        ws.tune(ws.matmul, a, b)
    fake.cu.capturing[0] = []
    with pytest.raises(RuntimeError, match="before capturing"):
        ws.tune(ws.matmul, a, b)
    assert not fake.compiled and not fake.launched


def test_scratch_has_the_callers_layouts_and_overflows_l2(fake):
    a, out = np.zeros((24, 41), bf16)[::-1, 3:35], np.zeros((40, 24), f32).T
    bench = Bench(workload := requests.workload(ws.matmul, a, B, out=out), fake)
    view = bench.on_host(bench.initial)
    assert view(workload.problem.a).strides[:2] == a.strides and view(workload.written[0]).strides[:2] == out.strides
    assert (bench.memory.address + bench.places[0].origin) % 16 == a.ctypes.data % 16
    assert bench.copies * bench.pitch > 3 * fake.attribute("L2_CACHE_SIZE")


def test_a_race_shuffles_its_turns_and_drops_only_the_hopeless(fake):
    turns = []

    def contender(name, milliseconds):
        def replay(count):
            turns.append(name)
            fake.cu.milliseconds += count * milliseconds

        return lambda count: lambda: replay(count)

    times = {"fast": 0.1, "close": 0.11, "slow": 0.5}
    seconds = timing.race(fake, {name: contender(name, time) for name, time in times.items()}, cutoff=1.25)
    assert seconds == pytest.approx({name: time / 1e3 for name, time in times.items()})
    assert [turns.count(name) - 2 for name in times] == [15, 15, 3]
    assert set(turns[-24::2]) == {"fast", "close"}
