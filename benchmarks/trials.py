"""A short race of every configuration that could win at one shape."""

from functools import cache, partial
from operator import attrgetter

import torch

from warpsmith.dtypes import bf16
from warpsmith.formats import FORMATS
from warpsmith.functions import conv, posing
from warpsmith.functions.matmul import request
from warpsmith.functions.placeholders import Placeholder, operand, packed
from warpsmith.operators import selection
from warpsmith.runtime import timing
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.program import Array, row_major
from warpsmith.tuning.bench import ScratchPool
from warpsmith.tuning.compiling import compile_all


class Pool:
    """Each call takes the next part, so that none finds its operands in L2."""

    def __init__(self):
        self.memory, self.used = torch.randn(2**30, device="cuda", dtype=torch.bfloat16), 0

    def take(self, count):
        start = self.used if self.used + count <= len(self.memory) else 0
        self.used = start + count + -count % 256
        return self.memory.data_ptr() + 2 * start


@cache
def _pools():
    return Pool(), Pool()


_scratch = cache(ScratchPool)
_slot = attrgetter("slot")
DENSE = "bf16", "bf16"


def posed(m, n, k, device, formats=DENSE):
    """On arrays that have no memory."""
    a_kind, b_kind = (FORMATS.get(name, bf16) for name in formats)
    a, b = operand(a_kind, (m, k), -1, device), operand(b_kind, (k, n), -2, device, major="c")
    return posing.pose(*request(a, b, packed(bf16, (m, n), device)), (None,))


def posed_layer(direction, layer, device):
    """The same for a `conv.Layer`."""
    x, weight, y = (
        Placeholder(Array(0, bf16, shape, row_major(shape, (0, 2, 3, 1))), device) for shape in layer.shapes
    )
    named = {
        "fprop": {"input": x, "weight": weight, "out": y},
        "dgrad": {"input_size": layer.shapes[0], "weight": weight, "grad_output": y, "out": x},
        "wgrad": {"input": x, "weight_size": layer.shapes[1], "grad_output": y, "out": weight},
    }[direction]
    named |= zip(("stride", "padding", "dilation", "groups"), layer.steps, strict=True)
    unset = dict.fromkeys(("out_dtype", "c", "alpha", "beta", "activation", "epilogue", "precision", "max_sms"))
    return posing.pose(*conv.request(direction, **unset, **named))


def trial(problem, margin=1.35):
    """The seconds of each operator, but for those that the model puts `margin` times behind."""
    card, (read, written) = gpu(0), _pools()
    operators = selection.ranked(problem, card, every=True)
    expected = operators[0].seconds(problem, card)
    operators = [operator for operator in operators if operator.seconds(problem, card) < margin * expected + 2e-6]
    compile_all(program for operator in operators for program in operator.programs(problem, card))
    parts = getattr(problem, "parts", ())
    arguments = sorted((problem.a, problem.b, problem.stored, *problem.inputs.values(), *parts), key=_slot)

    def contender(operator):
        plan = operator.plan(problem, _scratch(card), card, fresh={2})
        return partial(timing.capture, card, [lambda stream: plan(stream, addresses(), stream)])

    def addresses():
        return [(written if x.slot == 2 else read).take(x.array.reach()[1] // 2 + 1) for x in arguments]

    # A large product must run long enough for the card to throttle, as it would in use.
    return timing.race(card, {x: contender(x) for x in operators}, rounds=5, window=min(100 * expected, 4e-3))


def fastest(a, b, out):
    """A function like `matmul`, that runs the winner."""
    seconds = trial(posed(*out.shape, a.shape[1], gpu(0)).problem)
    problem, framework, card, _ = posing.pose(*request(a, b, out), (None,))
    plan = min(seconds, key=seconds.get).plan(problem, framework, card, fresh=set())
    return lambda *arrays: plan(torch.cuda.current_stream().cuda_stream, [x.data_ptr() for x in arrays], a)
