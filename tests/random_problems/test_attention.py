"""Seeded attentions over every option, forward and backward, between guard bands.

A form settles nearly all that a kernel is compiled for, and its problems differ in their lengths, masks and values.
"""

from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest

import warpsmith as ws
from tests.attentions import backward_of, expected, expected_gradients, kept_weights
from tests.quantized import e4m3
from tests.random_problems.cases import cases
from tests.random_problems.draws import Draw
from tests.random_problems.frames import Frames
from tests.support import Gpu, Host, bf16, f16, f32
from warpsmith.functions import warm
from warpsmith.functions.attention_gradients import attention_gradients
from warpsmith.operators import attention_menu

slow, gpu = pytest.mark.slow, pytest.mark.gpu
_SIZES = [(64, 64), (128, 128), (32, 32), (192, 128), (80, 80), (256, 256), (40, 72), (13, 7), (64, 200), (576, 512)]
_MOST_DROPPED_KEYS = 256


class HeadFrames(Frames):
    """Most arrays can be read where they are, and in many the heads lie within the positions."""

    def _layout(self, form, rank, in_rows):
        if form.random() < 0.15:
            return super()._layout(form, rank, in_rows)
        order = list(range(rank))[::-1]
        order[1:3] = form.sample(order[1:3], len(order[1:3]))
        return "padded", order


class Attention:
    """Its arrays as they are stored, and where each sequence lies in them."""

    def __init__(self, draw):
        self.draw, self.dtype, self.arrays = draw, draw.pick("type", [bf16, f16]), {}
        (size, value_size), batch = _SIZES[draw.form % len(_SIZES)], draw.between(1, 4 if draw.is_large else 2)
        heads, kv_heads = draw.pick("heads", [(1, 1), (3, 3), (4, 1), (6, 2), (16, 2)][: 5 if draw.is_large else 3])
        most = draw.pick("queries", [1, 4, 60, 250, 500] if draw.is_large else [1, 4, 30])
        self.rows = self._queries(batch, heads, draw.between(most * 2 // 3 + 1, most), size)
        self.dropout = 0.2 * draw.chance("dropout", 0.25)
        most = _MOST_DROPPED_KEYS // batch if self.dropout else 700 if draw.is_large else 100
        self.keys = self._keys(batch, kv_heads, draw.between(1, most), size, value_size)
        self.result_shape = *self.arrays["q"].shape[:-1], value_size
        self.options = draw.notes["options"] = {
            "causal": draw.pick("causal", [False, True, True, "top_left"]),
            "scale": draw.pick("scale", [1, 1, 1, 0.7, -0.5]) * size**-0.5,
            "window": draw.vary([None, None, (draw.between(0, 200), None), (draw.between(0, 40), draw.between(0, 90))]),
        }
        if not self.arrays.keys() & {"q_offsets", "kv_offsets"} and draw.chance("bias", 0.5):
            self.arrays["bias"] = self._bias(batch, heads, self.arrays["q"].shape[2], self.capacity)
        if self.dropout:
            self.arrays["seed"] = draw.random.integers(-(2**63), 2**63, 1)
        self.in_fp8 = draw.pick("fp8", ["kv", "qkv", *[""] * 8]) * (size <= 256)
        for name in self.in_fp8:
            self._narrow(name, batch, kv_heads)
        self.has_gradients = size <= 256 and not self.in_fp8 and "page_table" not in self.arrays

    def normal(self, *shape):
        return self.draw.random.standard_normal(shape, f32).astype(self.dtype)

    def _table(self, name, values):
        self.arrays[name] = self.draw.notes[f"{name} holds"] = values.astype(self.draw.pick("tables", ["i4", "i8"]))
        return values

    def _packed(self, name, batch, length):
        """The tokens in all, with a few on either side of the sequences, and each sequence's."""
        ends = np.sort(self.draw.random.integers(0, batch * length + 1, batch + 1))
        ends[[0, -1]] = min(ends[0], self.draw.vary([0, 0, 2])), max(ends[-1], batch * length - self.draw.between(0, 2))
        return batch * length, [np.arange(*pair) for pair in pairwise(self._table(name, ends))]

    def _queries(self, batch, heads, length, size):
        """For each sequence, the index that gives its (positions, heads, size)."""
        if self.draw.chance("packed queries", 0.35):
            tokens, places = self._packed("q_offsets", batch, length)
            self.arrays["q"] = self.normal(tokens, heads, size)
            return [(x,) for x in places]
        self.arrays["q"] = self.normal(batch, heads, length, size)
        return [(i, slice(None), np.arange(length)) for i in range(batch)]

    def _keys(self, batch, heads, length, *sizes):
        """The same. Unless they are packed, NaN lies wherever no key does."""
        storage = self.draw.pick("keys", ["whole", "whole", "packed", "paged"])
        shape, places = (batch, heads, length), [np.arange(length)] * batch
        if storage == "packed":
            tokens, places = self._packed("kv_offsets", batch, length)
            shape = tokens, heads
        if storage == "paged" or self.draw.chance("lengths", 0.4):
            lengths = self._table("kv_lengths", self.draw.random.integers(0, length * 1.2 + 1, batch).clip(max=length))
            places = [x[:n] for x, n in zip(places, lengths, strict=True)]
        found = [(x,) if storage == "packed" else (i, slice(None), x) for i, x in enumerate(places)]
        self.capacity = length
        if storage == "paged":
            pages = -(-length // (page := self.draw.pick("page", [8, 16, 48, 256])))
            table = self._table("page_table", self.draw.random.permutation(batch * pages + 2)[2:].reshape(batch, -1))
            shape, self.capacity = (table.size + 2, heads, page), pages * page
            found = [(table[i, x // page], slice(None), x % page) for i, x in enumerate(places)]
        for name, size in zip("kv", sizes, strict=True):
            stored = self.arrays[name] = self.normal(*shape, size)
            stored[...] = stored if storage == "packed" else np.nan
            for index in found:
                stored[index] = self.normal(*stored[index].shape)
        self.key_places = places
        return found

    def _bias(self, *scores):
        shape = [1 if self.draw.chance(f"shared bias {axis}", 0.3) else n for axis, n in enumerate(scores)]
        is_seen, dtype = self.draw.random.random(shape) < 0.8, self.draw.pick("bias", [f32, self.dtype, np.bool_])
        return is_seen if dtype is np.bool_ else np.where(is_seen, self.normal(*shape), -np.inf).astype(dtype)

    def _narrow(self, name, batch, heads):
        self.arrays[name] = self.arrays[name].astype(e4m3)
        if shape := self.draw.pick(f"{name} scale", [None, (1,), (heads,), (batch, 1), (batch, heads)]):
            self.arrays[f"{name}_scale"] = self.draw.random.uniform(0.5, 1.2, shape).astype(f32)

    def _own(self, name, sequence, at):
        """Its part of an operand, scaled, as a batch of one."""
        x, scales = self.arrays[name][at].swapaxes(0, 1).astype(float), self.arrays.get(f"{name}_scale", 1)
        scales = np.broadcast_to(scales, (len(self.rows), self.arrays["k"].shape[1]))[sequence]
        return x[None] * scales.repeat(len(x) // len(scales))[:, None, None]

    def factors(self, device):
        """Dropout's. It draws by a weight's sequence and head, and by where its query and key are stored."""
        q, batch = self.arrays["q"], len(self.rows)
        shapes = (batch, q.shape[1], q.shape[2 if q.ndim == 4 else 0], 64), (batch, 1, _MOST_DROPPED_KEYS, 64)
        kept = kept_weights(device, *(np.zeros(shape, bf16) for shape in shapes), self.dropout, self.arrays["seed"])
        places = enumerate(zip(self.rows, self.key_places, strict=True))
        return [kept[i][:, rows[-1]][None, ..., keys] / (1 - self.dropout) for i, (rows, keys) in places]

    def wanted(self, d_out, d_lse, factors):
        """By name. A log-sum-exp has an axis of one element here, so that it is indexed as the result is."""
        whole = {"out": np.zeros(d_out.shape), "lse": np.full(d_lse.shape, -np.inf)}
        whole |= {f"d_{name}": np.zeros(self.arrays[name].shape) for name in "qkv"}
        bias = self.arrays.get("bias")
        of_bias = self.has_gradients and bias is not None and bias.dtype != bool
        whole |= {"d_bias": np.zeros(bias.shape)} if of_bias else {}
        for i, (rows, keys) in enumerate(zip(self.rows, self.keys, strict=True)):
            q, k, v = self._own("q", i, rows), self._own("k", i, keys), self._own("v", i, keys)
            if not (q.size and k.size):
                continue
            options = self.options | ({"factors": factors[i]} if factors else {})
            if bias is not None:
                options["bias"] = bias[i % len(bias), ..., : k.shape[2]]
            (out, lse), incoming = expected(q, k, v, **options), (x[rows].swapaxes(0, 1)[None] for x in (d_out, d_lse))
            results = [out, lse[..., None]]
            if self.has_gradients:
                results += expected_gradients(
                    q, k, v, next(incoming), next(incoming)[..., 0], of_bias=of_bias, **options
                )
            if of_bias:
                whole["d_bias"][i % len(bias), ..., : k.shape[2]] += results.pop()
            for stored, at, x in zip(whole.values(), [rows, rows, rows, keys, keys], results, strict=False):
                stored[at] = x[0].swapaxes(0, 1)
        return whole


def by_row(lse):
    return lse[..., 0] if lse.ndim == 4 else lse[..., 0].T


def check(device, draw):
    problem, frames = Attention(draw), HeadFrames(draw, device)
    has_lse_gradient = draw.chance("a gradient of the log-sum-exp", 0.5)
    d_out = problem.normal(*problem.result_shape)
    d_lse = problem.normal(*problem.result_shape[:-1], 1).astype(f32) * has_lse_gradient
    wanted = problem.wanted(d_out, d_lse, problem.dropout and problem.factors(device))
    unit = 2.0**-8 if problem.dtype == bf16 else 2.0**-11

    def output(name):
        x, dtype = (by_row(wanted[name]), f32) if name == "lse" else (wanted[name], problem.dtype)
        dtype = problem.arrays["bias"].dtype if name == "d_bias" else dtype
        slack = 2e-4 if name == "lse" else unit * (abs(x) + 3 * max(abs(x).max(), 1))
        slack += 4e-3 * ("q" in problem.in_fp8)  # tensor cores add fp8 products in fewer bits
        return frames.output(name, (x - slack).astype(dtype), (x + slack).astype(dtype))

    named = {name: frames.input(name, x) for name, x in problem.arrays.items()} | problem.options
    named["dropout"], cc = problem.dropout, 90 if problem.in_fp8 else draw.pick("card", [90, 90, 80])
    splits, usual = draw.pick("splits", [1, 1, 3]), attention_menu.configs
    with (
        patch.dict(warm.CALLS, clear=True),
        patch.object(attention_menu, "configs", lambda x, _, *rest: usual(x, cc, *rest)),
        patch.object(attention_menu, "splits", lambda *_: splits),
    ):
        out, lse = ws.attention(**named, return_lse=True, out=(output("out"), output("lse")))
    if problem.has_gradients:
        named |= {"d_out": frames.input("d_out", d_out), "d_lse": frames.input("d_lse", by_row(d_lse))}
        named |= {} if has_lse_gradient else {"d_lse": None}
        with backward_of(draw.pick("card of the gradients", [90, 90, 80, 86])):
            attention_gradients([output(name) for name in wanted if name[:2] == "d_"], out=out, lse=lse, **named)
    frames.check()


@pytest.mark.timeout(90, method="thread")
@pytest.mark.parametrize(
    ("device", "form", "problems"),
    [*cases(Host(), [0], 1), *cases(Host(), [1, 2], 1, slow), *cases(Gpu(), range(30), 2, gpu, slow)],
)
def test_the_attentions_of_a_form(device, form, problems):
    for problem in range(problems):
        draw = Draw(form, problem, is_large=device.is_gpu, turn=0)
        try:
            check(device, draw)
        except Exception as error:
            error.add_note(f"Problem {problem} of form {form}:\n{draw}")
            raise
