"""Attention through the operator API."""

import pickle
import re

import numpy as np
import pytest
import torch
from ml_dtypes import float8_e4m3fn

import warpsmith as ws
from tests.attentions import assert_close, expected, operands
from tests.support import bf16, f32
from warpsmith.operators.attention_operators import BuiltinAttention
from warpsmith.tuning import requests
from warpsmith.tuning.workload import matching, name_of

Q, K, V = operands(2, 4, 3, 70, 32, 2)
OUT = np.zeros_like(Q)


def arguments(**changes):
    return ws.AttentionArguments(**{"q": Q, "k": K, "v": V, "out": OUT} | changes)


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def test_names_keep_their_meaning():
    """Never edit these: tuning files hold them."""
    listed = ws.get_operators(metadata_filter=lambda x: issubclass(x.operator_class, BuiltinAttention))
    named = matching(listed, None)
    assert len(named) == len(listed) and pickle.loads(pickle.dumps(listed)) == listed
    for name, tile, splits in [
        ("wgmma_attention.bf16_bf16_bf16.tile192x80", (192, 80, 128), None),
        ("wgmma_attention.f16_e4m3_f16.tile128x64.split", (128, 64, 192), "any"),
        ("mma_attention.f16_f16_f16.tile64x32.slice128", (64, 32, 576), None),
    ]:
        design = named[f"warpsmith.{name}"].metadata.design
        assert (design.tile_shape, design.splits) == (tile, splits)


@pytest.mark.parametrize(
    "pattern",
    [
        "wgmma*tile64x64.split",
        pytest.param(".mma*tile64x64", marks=pytest.mark.slow),
        pytest.param("", marks=pytest.mark.gpu),
    ],
)
def test_an_operator_runs_with_new_numbers_and_masks(device, pattern):
    out, lse, lengths = device.put(OUT), device.put(np.zeros(Q.shape[:3], f32)), np.int32([70, 2])
    args = ws.AttentionArguments(*map(device.put, (Q, K, V)), out, "f32", lse=lse, kv_lengths=device.put(lengths))
    operators = list(matching(ws.get_operators(args), pattern).values())
    for operator in operators[: None if device.is_gpu else 1]:
        for options in ({"scale": 0.5, "causal": False}, {"scale": 0.25, "causal": True}):
            vars(args).update(options)
            operator.run(args)
            assert_close((device.get(out), device.get(lse)), expected(Q, K, V, kv_lengths=lengths, **options))
    assert operators


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "size"),
    [(4, 4096, 4096, 128), (1, 1, 65536, 128), (32, 1, 900, 64), (2, 300, 300, 256)],
)
def test_discovery_puts_the_functions_choice_first(batch, queries, keys, size):
    q, k = meta(batch, 32, queries, size), meta(batch, 8, keys, size)
    with ws.simulator(sms=132):
        chosen = requests.workload(ws.attention, q, k, k, causal=True).chosen()
    assert ws.get_operators(ws.AttentionArguments(q, k, k, q, causal=True))[0] == chosen


def test_it_compiles_for_another_card_from_fake_tensors():
    args = ws.AttentionArguments(meta(1, 8, 1, 32), *[meta(1, 1, 9000, 32)] * 2, meta(1, 8, 1, 32))
    programs = ws.get_operators(args, target_sm="86")[0].compile(args, "86").programs
    assert [(x.kernel.name, x.kernel.arch.cc) for x in programs] == [("mma_attention", 86), ("merge_splits", 86)]


def test_an_empty_call_and_one_with_no_keys():
    empty, keyless = (
        arguments(q=Q[:0], k=K[:0], v=V[:0], out=OUT[:0]),
        arguments(k=K[:, :, :0], v=V[:, :, :0], out=Q + 1),
    )
    ws.get_operators(empty)[0].run(empty)
    ws.get_operators(keyless)[0].run(keyless)
    assert not keyless.out.tensor.runtime_tensor.any()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"out": OUT[:1]}, "`out` is (1, 4, 3, 32), and must be (2, 4, 3, 32)"),
        ({"lse": np.zeros((2, 4), f32)}, "`lse` is (2, 4), and must be (2, 4, 3)"),
        ({"v": None}, "`v` must be a tensor"),
        ({"k": K.astype(f32)}, "`k` is f32, and must be bf16 or e4m3"),
        ({"dropout": 0.5}, "`dropout` needs a `seed`"),
        ({"scale": np.inf}, "`scale` must be None, or a finite number"),
        ({"window": 3}, "`window` must be a pair"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(changes, said):
    with pytest.raises((TypeError, ValueError), match=re.escape(said)):
        arguments(**changes)


@pytest.mark.parametrize(
    ("changes", "target", "said"),
    [
        ({"accumulator_type": "f16"}, "90", "`accumulator_type` is Float16, and must be Float32"),
        ({"performance": ws.GemmControls(batch_invariant=True)}, "90", "no `batch_invariant`"),
        ({"k": K.astype(float8_e4m3fn), "v": V.astype(float8_e4m3fn)}, "89", "`k` is fp8, which attention takes only"),
        ({"out": np.lib.stride_tricks.as_strided(OUT, strides=(0, 0, 64, 2))}, "80", "elements share memory"),
        ({}, "75", "it needs sm_80 or later"),
    ],
)
def test_explain_says_why_there_is_no_operator(changes, target, said):
    args = arguments(**changes)
    assert not ws.get_operators(args, target_sm=target)
    assert said in str(ws.explain(args, target_sm=target)["MmaAttention"].error)


def test_a_run_is_refused_before_any_launch():
    smallest = next(x for x in ws.get_operators(arguments()) if name_of(x).endswith("tile256x64"))
    with pytest.raises(ValueError, match="no room for these heads: it takes up to 64 in `k`"):
        smallest.run(arguments(bias=np.zeros(70, bf16)))
    with pytest.raises(ValueError, match="`out` overlaps `q`"):
        smallest.run(arguments(out=Q))
    with pytest.raises(ValueError, match="`lse` is read-only"):
        (lse := np.zeros(Q.shape[:3], f32)).flags.writeable = False
        smallest.run(arguments(lse=lse))
