"""What attention refuses before it launches anything, and the odd arguments that it takes."""

import re
from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests.attentions import assert_close, expected, normal, operands
from tests.quantized import e4m3
from tests.random_problems.draws import Draw
from tests.random_problems.frames import Frames
from tests.support import ROOT, bf16, f16, f32
from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.operators import attention_menu, plans
from warpsmith.runtime import simulator

Q, K, V = operands(2, 4, 5, 16, 32, 2)
PACKED = {"q": normal(9, 4, 32), "k": normal(20, 2, 32), "v": normal(20, 2, 32)}
ENDS, LENGTHS, TABLE = np.int32([0, 4, 9]), np.int32([16, 3]), np.int32([[1], [0]])
OUT, LSE = np.zeros_like(Q), np.zeros(Q.shape[:3], f32)
FP8, ONE, SEED = {"k": K.astype(e4m3), "v": V.astype(e4m3)}, np.ones(1, f32), np.int64([7])
SIZES = "`q` is (2, 4, 5, 32), `k` is (2, 2, 16, 32) and `v` is"


def call(**changes):
    return ws.attention(**{"q": Q, "k": K, "v": V} | changes)


def repeated(*shape):
    return np.broadcast_to(Q[0, 0, 0, :1], shape)


def cache(*shape):
    return dict.fromkeys("kv", repeated(*shape))


def paged(**changes):
    return {"page_table": TABLE, "kv_lengths": LENGTHS} | changes


VALUES = {
    "`q` must be (batch, heads, length, size), or with `q_offsets` (tokens, heads, size)": {"q": Q[0]},
    "`q` is (), `k` is": {"q": Q[0, 0, 0, 0, ...]},
    "`q` is (2, 4, 5, 32), `k` is (2, 2, 16, 32) and `v` is (2, 2, 16, 32). `q` must be": {"q_offsets": ENDS},
    "`k` must be (batch, heads, length, size), or with `kv_offsets`": {"kv_offsets": ENDS},
    f"{SIZES} (1, 2, 2, 16, 32). `v` must be": {"v": V[None]},
    f"{SIZES} (2, 2, 9, 32). `q` and `k` must have one head size, and `v` may differ": {"v": V[:, :, :9]},
    "`q` and `k` must have one head size": {"q": Q[..., :8]},
    f"{SIZES} (2, 2, 16, 0). In this type a head's size must be 1 to 576 in `k`, and to 512 in `v`": {"v": V[..., :0]},
    "(2, 2, 16, 513). In this type a head's size": {"v": repeated(2, 2, 16, 513)},
    "must be 1 to 256 in `k`, and to 256 in `v`": FP8 | {"v": np.zeros((2, 2, 16, 512), e4m3)},
    "`k_scale` is (4,), and must broadcast to (batch, heads of `k`), which is (2, 2)": FP8 | {"k_scale": ONE.repeat(4)},
    "`dropout` must be a number from 0 to below 1, not 1": {"dropout": 1, "seed": SEED},
    "`dropout` must be a number from 0 to below 1, not -0.1": {"dropout": -0.1, "seed": SEED},
    "`dropout` must be a number from 0 to below 1, not nan": {"dropout": np.nan, "seed": SEED},
    "`dropout` needs a `seed`": {"dropout": 0.1},
    "`seed` is (2,), and must have one element": {"dropout": 0.1, "seed": SEED.repeat(2)},
    "The heads of `q`, on axis 1, must be a multiple of the 2 of `k`": {"q": Q[:, :3]},
    "must be a multiple of the 0 of `k`": cache(2, 0, 16, 32),
    "all must have the batch of 2; `expand` keys that the batch shares": cache(1, 2, 16, 32),
    "Lengths must be under 2^29": cache(2, 2, 2**29, 32),
    "the rows of all heads under 2^31; split the call": {"q": repeated(2, 2**10, 2**20, 32)},
    "is on the host, so it would run in the simulator": {"q": repeated(2, 4, 2**14, 32)} | cache(2, 2, 2**14, 32),
    "`causal` must be False, True or 'top_left', not 'bottom_right'": {"causal": "bottom_right"},
    "`window` is (-1, -1), and must be two counts of 0 or more; use None for no limit": {"window": (-1, -1)},
    "`bias` is (5, 15), and must broadcast to (batch, heads, queries, keys), which is (2, 4, 5, 16)": {
        "bias": normal(5, 15)
    },
    "`bias` is (1, 1, 1, 5, 16)": {"bias": normal(1, 1, 1, 5, 16)},
    "`bias` cannot go with `q_offsets`; pad": {"q": PACKED["q"], "q_offsets": ENDS, "bias": normal(16)},
    "`kv_lengths` is (1,), and must be (batch,), where the batch is 2": {"kv_lengths": LENGTHS[:1]},
    "`kv_offsets` is (2,), and must be (batch + 1,)": PACKED | {"q_offsets": ENDS, "kv_offsets": LENGTHS},
    "`q_offsets` is (0,), and must be (batch + 1,)": {"q": PACKED["q"], "q_offsets": ENDS[:0]},
    "`q_offsets` is (), and must be (batch + 1,)": {"q": PACKED["q"], "q_offsets": ENDS[0, ...]},
    "`q_offsets` is (3, 1), and must be (batch + 1,)": {"q": PACKED["q"], "q_offsets": ENDS[:, None]},
    "`page_table` is (2,), and must be (batch, pages)": paged(page_table=LENGTHS),
    "`page_table` needs `kv_lengths`": paged(kv_lengths=None),
    "`kv_offsets` and `page_table` both say where the keys are": PACKED | paged(q_offsets=ENDS, kv_offsets=ENDS),
    "A page has the keys on axis 2, which must be a multiple of 8": paged() | cache(2, 2, 12, 32),
    "(2, 2, 0, 32). A page has the keys": paged() | cache(2, 2, 0, 32),
    "`out` is (2, 4, 5, 8), and must be (2, 4, 5, 32)": {"out": OUT[..., :8]},
    "the log-sum-exp in `out` is (4, 5), and must be (2, 4, 5)": {"out": (None, LSE[0]), "return_lse": True},
    "`out` is read-only": {"out": repeated(*Q.shape)},
    "`out` is written, and some of its elements share memory": {
        "out": np.lib.stride_tricks.as_strided(OUT, strides=(0, *OUT.strides[1:]))
    },
}
TYPES = {
    "`q` is f32, and must be bf16, f16 or e4m3": {"q": Q.astype(f32)},
    "`k` is f16, and must be bf16 or e4m3 beside a `q` of bf16": {"k": K.astype(f16)},
    "`k` is bf16, and must be e4m3 beside a `q` of e4m3": {"q": Q.astype(e4m3)},
    "`v` is f16, and must be bf16, as `k` is": {"v": V.astype(f16)},
    "`q_scale` is for an fp8 `q`; leave it out, or use `scale`": FP8 | {"q_scale": ONE},
    "`v_scale` is bf16, and must be f32": FP8 | {"v_scale": ONE.astype(bf16)},
    "`seed` is f32, and must be": {"dropout": 0.1, "seed": ONE},
    "`seed` must be a torch, CuPy, NumPy or other DLPack array, not int": {"dropout": 0.1, "seed": 7},
    "`out` is f32, and must be bf16": {"out": OUT.astype(f32)},
    "`lse` is bf16, and must be f32": {"out": (None, LSE.astype(bf16)), "return_lse": True},
    "`bias` is f64, and must be": {"bias": np.zeros(16)},
    "`kv_lengths` is f32, and must be i32 or i64": {"kv_lengths": LENGTHS.astype(f32)},
    "`kv_lengths` must be a torch, CuPy, NumPy or other DLPack array, not list": {"kv_lengths": [16, 3]},
    "`k` must be a torch, CuPy, NumPy or other DLPack array, not NoneType": {"k": None},
    "`bias` must be a torch, CuPy, NumPy or other DLPack array, not float": {"bias": 1.0},
    "`out` must be a torch, CuPy, NumPy or other DLPack array, not tuple": {"out": (OUT, LSE)},
    "with `return_lse`, `out` must be a pair": {"out": OUT, "return_lse": True},
    "`scale` must be None, or a finite number that f32 holds, not nan": {"scale": np.nan},
    "`scale` must be None, or a finite number that f32 holds, not array(": {"scale": np.ones(4, f32)},
    "`window` must be a pair (before, after), each an int or None, not 4": {"window": 4},
    "`window` must be a pair (before, after), each an int or None, not ()": {"window": ()},
    "a finite number that f32 holds, not 1e+39": {"scale": 1e39},
    "`causal` is an array, and must be False, True or 'top_left'; pass a mask as `bias`": {"causal": np.ones(4, bool)},
    "`window` must be a pair (before, after), each an int or None, not (1.5, 0)": {"window": (1.5, 0)},
    "`window` must be a pair (before, after), each an int or None, not (1, 2, 3)": {"window": (1, 2, 3)},
}


@pytest.mark.parametrize("message", [*VALUES, *TYPES])
def test_a_refusal(message):
    with (
        patch.object(simulator, "simulate", side_effect=AssertionError("it was launched")),
        pytest.raises(ValueError if message in VALUES else TypeError, match=re.escape(message)),
    ):
        call(**(VALUES | TYPES)[message])


@pytest.mark.parametrize(("cc", "message"), [(75, "needs sm_80 or newer"), (89, "`k` is fp8, .* only on Hopper")])
def test_what_a_card_lacks_is_refused(cc, message):
    with ws.simulator(), pytest.raises((TypeError, ValueError), match=f"{message}, and this is sm_{cc}"):
        simulator.settings.set(simulator.Simulator(arch=Arch(cc)))
        call(**FP8)


def test_a_result_may_overlap_nothing_even_on_a_warm_call():
    memory = np.concatenate([Q, Q])
    q, rows = memory[:2], memory.view(f32).ravel()[-LSE.size :].reshape(LSE.shape)
    assert_close(call(q=q, out=(memory[2:], LSE), return_lse=True), expected(Q, K, V))
    for message, out in [
        ("`out` overlaps `q`", (q, LSE)),
        ("`out` overlaps `q`", (memory[1:3], LSE)),
        ("`lse` overlaps `out`", (memory[2:], rows)),
    ]:
        with pytest.raises(ValueError, match=message):
            call(q=q, out=out, return_lse=True)
    np.testing.assert_array_equal(q, Q)


def test_the_manuals_first_program_runs():
    page = (ROOT / "docs" / "attention.md").read_text(encoding="utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})


def test_numbers_of_other_kinds():
    results = call(causal=np.True_, scale=np.float32(0.25), window=[np.int64(3), 10**30], return_lse=1)
    assert_close(results, expected(Q, K, V, causal=True, scale=0.25, window=(3, None)))


def test_reversed_and_broadcast_arrays():
    arrays = Q[::-1, :, ::-1], np.broadcast_to(K[:1, :1], K.shape), V[..., ::-1]
    assert_close(ws.attention(*arrays, return_lse=True), expected(*arrays))


@pytest.mark.parametrize("cc", [90, 80])
def test_few_kernels_serve_all_lengths(cc):
    lengths, kinds = [1, 2, 3, 7, 16, 63, 64, 100, 129, 333, 1000, 4096, 30001], set()

    def record(kernel, targets, *arguments):
        kinds.add((kernel, *arguments))

    with ws.simulator(), patch.dict(warm.CALLS, clear=True), patch.object(plans, "_program", record):
        simulator.settings.set(simulator.Simulator(132, None, arch=Arch(cc)))
        with patch.object(plans.Launches, "plan"):
            q, k = np.empty((1, 30001, 8, 128), bf16).swapaxes(1, 2), np.empty((1, 2, 30001, 128), bf16)
            for queries, keys in ((m, n) for m in lengths for n in lengths if m <= n):
                ws.attention(q[:, :, :queries], k[:, :, :keys], k[:, :, :keys], causal=True)
    assert 2 < len(kinds) <= 16


@pytest.mark.slow
@pytest.mark.parametrize(("cc", "storage"), [(90, "paged"), (90, "packed"), (80, "paged")])
def test_tables_of_garbage_reach_nothing_outside_the_arrays(device, cc, storage):
    """Around each operand lies NaN, and values of one make every right result zero or one."""
    frames, usual = Frames(draw := Draw(0, 0, is_large=False, turn=0), device), attention_menu.configs
    draw.is_tidy = True
    garbage = [-(2**63), -(2**31), -1, 0, 3, 8, 19, 500, 2**31 - 1, 2**32 + 1, 2**63 - 1]
    shapes = {"q_offsets": 4, "kv_lengths": 3} | ({"page_table": (3, 2)} if storage == "paged" else {"kv_offsets": 4})
    k = normal(*(3, 1, 8) if storage == "paged" else (24, 1), 32)
    arrays = [frames.input(name, x) for name, x in zip("qkv", (normal(20, 1, 32), k, np.ones_like(k)), strict=True)]
    with (
        patch.dict(warm.CALLS, clear=True),
        patch.object(attention_menu, "configs", lambda x, _, *rest: usual(x, cc, *rest)),
    ):
        for _ in range(50 if device.is_gpu else 3):
            tables = {name: frames.input(name, draw.random.choice(garbage, shape)) for name, shape in shapes.items()}
            zeros = np.zeros((20, 1, 32), bf16)
            ws.attention(*arrays, **tables, causal=True, out=frames.output("out", zeros, zeros + 1.01))
    frames.check()
