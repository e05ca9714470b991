"""Convolutions in the tuning file, in warming up and in tuning."""

import inspect

import numpy as np

import warpsmith as ws
from tests.convolutions import Case, stored
from tests.support import assert_exact, bf16, f32
from warpsmith.functions.conv import CONVOLUTIONS
from warpsmith.functions.posing import pose
from warpsmith.functions.requests import by_name
from warpsmith.operators import tuned
from warpsmith.tuning import store


def empty(*shape, dtype=bf16, layout="last"):
    return stored(np.zeros(shape, dtype), layout) if len(shape) > 2 else np.zeros(shape, dtype)


X, W, Y = empty(2, 16, 6, 6), empty(8, 16, 3, 3), empty(2, 8, 4, 4)


def key(function, *arguments, **options):
    return tuned.key(pose(*CONVOLUTIONS[inspect.unwrap(function)](**by_name(function, arguments, options))).problem)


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
    images = [X[:1], X[..., :5], empty(2, 32, 6, 6)[:, :16], X[..., ::-1], empty(*X.shape, layout="first")]
    images.append(ws.Indexed(empty(9, 16), np.zeros((2, 6, 6), np.int32), 0))
    keys = [key(ws.conv2d, X, W, **options) for options in changes] + [key(ws.conv2d, x, W) for x in images]
    keys += key(ws.conv2d, X, W[:, :8], groups=2), key(ws.conv_dgrad, X.shape, W, Y), key(ws.conv_wgrad, X, W.shape, Y)
    assert len(set(keys)) == len(keys)


def test_keys_ignore_what_cannot():
    assert key(ws.conv_transpose2d, Y, W) == key(ws.conv_dgrad, X.shape, W, Y)
    assert key(ws.conv2d, X, W, padding="same") == key(ws.conv2d, X, W, None, (1, 1), [1, 1], out=empty(2, 8, 6, 6))
    assert key(ws.conv2d, X[0], W) == key(ws.conv2d, X[:1], W)


def test_a_convolution_runs_beside_the_winners_of_other_problems(fake):
    store.save(tuned.card(fake), "gemm m=1 n=1 k=1", {"operator": "x"})
    case = Case(1, 16, 8, (5,), (2,))
    a, b = case.operands("fprop", layout="first")
    assert_exact(case.run("fprop", fake.put(a), fake.put(b), out_dtype=f32).numpy(), case.expected("fprop", a, b))
