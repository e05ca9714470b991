"""Seeded chains over every option, layout and kernel, between guard bands. Small integers make them exact."""

import numpy as np
import pytest

import warpsmith as ws
from tests import chains
from tests.forcing import forced
from tests.fusions import fused_operators
from tests.random_problems.draws import Draw
from tests.random_problems.frames import Frames, ImageFrames, stored
from tests.random_problems.test_fusions import cases
from tests.support import Gpu, Host, bf16, f16, f32

slow, gpu = pytest.mark.slow, pytest.mark.gpu


class Chain:
    def __init__(self, draw, frames):
        self.draw, self.frames, self.named = draw, frames, {}
        self.dtype = np.dtype(draw.pick("type", [bf16, bf16, bf16, f16, np.int8, np.int8, f32]))
        self.out_dtype = draw.pick("result", [self.dtype, self.dtype, np.int32 if self.dtype == np.int8 else f32])
        widest = draw.pick("widest", [32, 64, 64, 128, 128, 192, 256, 384, 512, 600])
        grain = draw.pick("grain", [1, 8, 16, 16])
        self.n = draw.notes["n"] = max(draw.between(widest // 2, widest) // grain, 1) * grain
        self.p = draw.size("p", 200, may_be_empty=False)

    def array(self, name, *shape):
        is_operand = not name.startswith(("alpha", "bias", "c"))
        dtype = self.dtype if is_operand else self.draw.pick(f"{name} type", [bf16, f16, f32])
        self.named[name] = self.draw.integers(shape, dtype)

    def epilogues(self, out, factors, biases):
        """`factors` and `biases` have the shapes that those may take in each product."""
        draw = self.draw
        for i in (0, 1):
            if activation := draw.pick(f"activation{i}", [None, "relu"]):
                self.named[f"activation{i}"] = activation
            if draw.chance(f"bias{i}", 0.6):
                self.array(f"bias{i}", *draw.of_form(f"bias{i} shape").choice(biases[i]))
            if draw.chance(f"alpha{i} array", 0.2):
                self.array(f"alpha{i}", *draw.of_form(f"alpha{i} shape").choice(factors[i]))
            elif draw.chance(f"alpha{i}", 0.6):
                self.named[f"alpha{i}"] = 0.25
        if draw.chance("c", 0.5):
            self.array("c", *out)
            self.named |= {"beta": -2.0} if draw.chance("beta", 0.5) else {}

    def run(self, function, reference, operands):
        expected = reference(*(self.named[name] for name in operands), **self.others(operands))
        written = ~np.isnan(expected)
        out = self.frames.output("out", stored(np.nan_to_num(expected), self.out_dtype), written=written)
        placed = {name: self.frames.input(name, x) for name, x in self.named.items() if isinstance(x, np.ndarray)}
        function(**self.named | placed, out=out)

    def others(self, operands):
        return {name: x for name, x in self.named.items() if name not in operands}


def plain(x):
    batch = x.draw.pick("batch", [(), (), (), (3,), (2, 1, 2)])
    m, k = x.draw.size("m", 100 if batch else 600), x.draw.size("k", 150)
    x.array("a", *batch, m, k)
    for name, shape in (("b0", (k, x.n)), ("b1", (x.n, x.p))):
        x.array(name, *x.draw.pick(f"{name} batch", [(), (), batch, batch[-1:]]), *shape)
    shapes = [[(n,), (n,), (m, 1), (*batch, m, n)] for n in (x.n, x.p)]
    x.epilogues((*batch, m, x.p), shapes, shapes)
    x.run(ws.chained_matmul, chains.reference, ("a", "b0", "b1"))


def grouped(x):
    count, m, k = x.draw.between(2, 40 if x.draw.is_large else 5), x.draw.size("m", 400), x.draw.size("k", 150)
    x.array("a", m, k)
    x.array("b0", count, k, x.n)
    x.array("b1", count, x.n, x.p)
    ends = np.sort([x.draw.vary([0, m // 2, x.draw.between(0, m), x.draw.between(0, m), m + 5]) for _ in range(count)])
    x.named["offsets"] = x.draw.notes["ends"] = ends.astype(x.draw.pick("offsets", [np.int32, np.int64]))
    x.epilogues((m, x.p), [[(count,)]] * 2, [[(n,), (count, n)] for n in (x.n, x.p)])
    x.run(ws.chained_matmul, chains.grouped_reference, ("a", "b0", "b1"))


def convolution(x):
    draw, taps = x.draw, x.draw.pick("taps", [(3, 3), (3, 3), (3, 3), (1, 1), (2, 5)])
    steps = {"stride": [1, 1, 1, 2, (2, 1)], "padding": [0, 1, 1, (2, 1)], "dilation": [1, 1, 1, 2]}
    x.named |= {name: draw.pick(name, options) for name, options in steps.items()}
    batch, channels = draw.pick("batch", [(), (2,), (2,)]), draw.pick("channels", [3, 16, 40, 64, 64])
    image = [draw.between(9, 70 if draw.is_large else 14) for _ in taps]
    if draw.chance("groups", 0.15):
        x.named["groups"], x.n = channels, channels * draw.pick("multiplier", [1, 2])
    x.array("input", *batch, channels, *image)
    x.array("weight0", x.n, channels // x.named.get("groups", 1), *taps)
    x.array("weight1", x.p, x.n, 1, 1)
    operands = "input", "weight0", "weight1"
    out = chains.conv_reference(*(x.named[name] for name in operands), **x.others(operands)).shape
    x.epilogues(out, [[(n, 1, 1), out[-2:]] for n in (x.n, x.p)], [[(x.n,)], [(x.p,)]])
    x.run(ws.chained_conv2d, chains.conv_reference, operands)


ROTA = plain, grouped, convolution


def check(device, form, problem):
    draw, operation = Draw(form, problem, is_large=device.is_gpu, turn=0), ROTA[form % len(ROTA)]
    frames = (ImageFrames if operation is convolution else Frames)(draw, device)
    cc, method = draw.pick("card", [90, 90, 90, 80]), draw.pick("method", ["on_chip"] * 5 + ["apart"])

    def by_lot(posed, _):
        operators = fused_operators(posed, cc)
        operator = min(operators, key=lambda x: (x.design.method != method, draw.of_form(str(x)).random()))
        draw.notes["operator"] = operator.metadata.operator_name
        return operator

    try:
        with forced(by_lot), ws.simulator(sms=draw.pick("sms", [2, 4, 5]), time_limit=None):
            operation(Chain(draw, frames))
        frames.check()
    except Exception as error:
        error.add_note(f"Problem {problem} of form {form}:\n{draw}")
        raise


@pytest.mark.timeout(90, method="thread")
@pytest.mark.parametrize(
    ("device", "form", "problems"), [*cases(Host(), range(9, 15), 1, slow), *cases(Gpu(), range(150), 3, gpu, slow)]
)
def test_the_chains_of_a_form(device, form, problems):
    for problem in range(problems):
        check(device, form, problem)
