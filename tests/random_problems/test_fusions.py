"""Seeded fusions over every option, layout, method and kernel, between guard bands.

Operands are small integers, so that scores are exact, ties are common, and hidden values round alike everywhere.
"""

import numpy as np
import pytest

import warpsmith as ws
from tests import fusions
from tests.forcing import forced
from tests.fusions import unit, wide
from tests.random_problems.cases import cases
from tests.random_problems.draws import Draw
from tests.random_problems.frames import Frames
from tests.support import Gpu, Host, bf16, f16, f32

slow, gpu = pytest.mark.slow, pytest.mark.gpu


class Fusion:
    def __init__(self, draw, frames):
        self.draw, self.frames, self.named = draw, frames, {}
        self.random = np.random.default_rng(draw.between(0, 2**30))
        self.dtype = draw.pick("type", [bf16, bf16, f16, f32])
        self.out_dtype = draw.pick("result", [self.dtype, self.dtype, f32])
        self.precision = draw.pick("precision", ["f32", "tf32", "3xtf32"]) if self.dtype == f32 else None
        self.batch = draw.pick("batch", [(), (), (2,), (2, 1, 2)])
        most = (900, 1500, 2000) if draw.is_large else (150, 280, 600)
        extents = [draw.vary([draw.between(1, 20), draw.between(1, x), draw.between(1, x // 8) * 8]) for x in most]
        self.m, self.n, self.k = draw.notes["sizes"] = [max(x // (1 + bool(self.batch)), 1) for x in extents]

    def array(self, name, *shape, dtype=None, scale=1.0):
        x = (self.random.integers(-3, 4, shape) * scale).astype(dtype or self.dtype)
        self.named[name] = self.frames.input(name, x)
        return wide(x)

    def operand(self, name, *shape, scale=1.0):
        batch = self.batch if name == "a" else self.draw.pick(f"{name} batch", [self.batch, (), self.batch[-1:]])
        return self.array(name, *batch, *shape, scale=scale)

    def input(self, name, n, absent=0.0):
        shape = self.draw.pick(name, [None, "columns", "columns", "rows", "whole"])
        shapes = {"columns": (n,), "rows": (self.m, 1), "whole": (*self.batch, self.m, n)}
        dtype = self.draw.pick(f"{name} type", [self.dtype, self.dtype, f32])
        return self.array(name, *shapes[shape], dtype=dtype, scale=0.5) if shape else absent

    def scores(self):
        self.named["alpha"] = alpha = self.draw.pick("alpha", [None, 0.125, -0.5])
        product = self.operand("a", self.m, self.k) @ self.operand("b", self.k, self.n)
        return product * (alpha or 1) + self.input("bias", self.n)

    def result(self, name, x, dtype, slack=0.0):
        return self.frames.output(name, (x - slack).astype(dtype), (x + slack).astype(dtype))

    def weights(self, x):
        return self.result("out", x, self.out_dtype, x * (2 * unit(self.out_dtype) + 3e-5) + 1e-7)

    def call(self, function, *out, **options):
        function(**self.named, **options, out=out if out[1:] else out[0], precision=self.precision)


def softmax(p):
    weights, lse = fusions.softmax(p.scores())
    further = [p.result("lse", lse, f32, 1e-5 + 2e-7 * abs(lse))] if p.draw.chance("lse", 0.5) else []
    p.call(ws.matmul_softmax, p.weights(weights), *further, return_lse=bool(further))


def top_k(p):
    k = min(p.draw.pick("k", [1, 2, 3, 4, 6, 8, 12, 32]), p.n)
    weights, columns = fusions.top_k(p.scores(), k)
    indices = p.result("indices", columns, p.draw.pick("index type", [np.int32, np.int64]))
    p.call(ws.matmul_topk_softmax, p.weights(weights), indices, k=k)


def operand_sum(p):
    p.named["alpha"], of = 0.5, p.draw.pick("of", ["a", "b"])
    a, b = p.operand("a", p.m, p.k), p.operand("b", p.k, p.n)
    product = 0.5 * a @ b + p.input("bias", p.n)
    sums = np.broadcast_to(a.sum(-1) if of == "a" else b.sum(-2), (*p.batch, p.m if of == "a" else p.n))
    out = p.result("out", product, p.out_dtype), p.result("sums", sums, p.draw.pick("sums", [f32, p.dtype]))
    p.call(ws.matmul_and_sum, *out, of=of)


def norm(p):
    width, kind = p.draw.between(1, 600 if p.draw.is_large else 70), p.draw.pick("norm", ["layer", "rms"])
    product = p.operand("a", p.m, p.k) @ p.operand("b0", p.k, p.n, scale=0.125)
    hidden = (product + p.input("bias0", p.n) + p.input("residual", p.n)).astype(p.dtype)
    weight, bias = p.input("norm_weight", p.n, 1.0), p.input("norm_bias", p.n) if p.draw.chance("shift", 0.5) else 0.0
    rows, b1 = fusions.normed(hidden, kind, weight, bias), p.operand("b1", p.n, width)
    activation = p.draw.pick("activation", [None, "relu"])
    out = fusions.ACTIVATIONS[activation](rows @ b1 + p.input("bias1", width))
    # Each term is rounded once, and those errors add up as a random walk.
    rounding = 2.0**-10 if p.precision == "tf32" else max(unit(p.dtype), 2e-6)
    slack = 4 * rounding * np.sqrt((abs(rows) + abs(bias)) ** 2 @ b1**2) + 1e-4
    further = [p.result("hidden", wide(hidden), p.dtype)] if p.draw.chance("hidden", 0.5) else []
    options = {"norm": kind, "activation": activation, "return_hidden": bool(further)}
    p.call(ws.matmul_norm_matmul, p.result("out", out, p.out_dtype, slack), *further, **options)


ROTA = softmax, top_k, operand_sum, norm


def check(device, form, problem):
    draw = Draw(form, problem, is_large=device.is_gpu, turn=0)
    frames, cc = Frames(draw, device), draw.pick("card", [90, 90, 90, 90, 80, 75])

    def by_lot(posed, _):
        operator = min(fusions.fused_operators(posed, cc), key=lambda x: draw.of_form(str(x)).random())
        draw.notes["operator"] = operator.metadata.operator_name
        return operator

    try:
        with forced(by_lot), ws.simulator(sms=draw.pick("sms", [4, 5, 8]), time_limit=None):
            ROTA[form % len(ROTA)](Fusion(draw, frames))
        frames.check()
    except Exception as error:
        error.add_note(f"Problem {problem} of form {form}:\n{draw}")
        raise


@pytest.mark.timeout(90, method="thread")
@pytest.mark.parametrize(
    ("device", "form", "problems"), [*cases(Host(), range(12), 1, slow), *cases(Gpu(), range(120), 3, gpu, slow)]
)
def test_the_fusions_of_a_form(device, form, problems):
    for problem in range(problems):
        check(device, form, problem)
