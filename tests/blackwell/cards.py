"""What the tests of Blackwell's kernels share."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

import warpsmith as ws
from tests import quantized
from tests.exact_operands import MORE_FORMATS
from tests.forcing import forced
from warpsmith.formats import FORMATS
from warpsmith.operators import selection
from warpsmith.operators.forms import Form
from warpsmith.operators.geforce import GeforceGemm
from warpsmith.operators.tcgen05 import menu, operators

LARGE, MEDIUM, SMALL, SPLIT = range(4)
"""Positions on sm_120's menu."""
_PLAIN = "pairs", "fallback", "stream-K", "narrow pairs", "multicast", "static", "split-K", "swapped"
PLAIN = dict(zip(_PLAIN, menu._PLAIN, strict=True))
GROUPED = dict(zip(("pairs", "multicast", "static", "swapped"), menu._GROUPED, strict=True))


@contextmanager
def geforce(position):
    """Calls run that one of the operators that an sm_120 has for them, and it must be the card's own."""

    def choose(problem, device):
        operator = selection.able(problem, device, False)[position]
        assert isinstance(operator, GeforceGemm)
        return operator

    with ws.simulator(cc=120), forced(choose):
        yield


@contextmanager
def tcgen05(name, choices=PLAIN, sms=4, **changes):
    """Calls run that configuration, with these changes, on an sm_100."""
    choice = choices[name]._replace(config=replace(choices[name].config, **changes))

    def choose(problem, device):
        form = operators._as_read(Form.of(problem, problem.stored))
        operator = operators._operator(choice, operators._elements(form), form, None)
        assert not operator.objection(problem)
        return operator

    with ws.simulator(cc=100, sms=sms), forced(choose):
        yield


def kind(name):
    """A type or a format by its name, which ends in "+" if its scales are swizzled."""
    form = (FORMATS | MORE_FORMATS).get(name.rstrip("+"))
    return replace(form, swizzled=name.endswith("+")) if form else name


def aligned(x, shift=0):
    """A quantised operand with its rows `shift` bytes past multiples of 32. NumPy promises only 16."""
    if not isinstance(x, ws.ScaledOperand):
        return x
    *rows, length = (data := x.arrays()["quantized"]).shape
    size = np.prod(rows) * (pitch := -(-length // 32) * 32)
    memory = np.ones(size + 64, np.uint8)
    placed = memory[-memory.ctypes.data % 32 + shift :][:size].view(data.dtype).reshape(*rows, pitch)[..., :length]
    placed[...] = data
    return replace(x, quantized=placed)


def with_foul_padding(x):
    """Swizzled scales get NaN, and negative numbers, wherever no element has them."""
    scale = x.arrays()["scale"]
    *batch, rows, k = x.shape
    is_padding = quantized.swizzled(np.ones((*batch, rows, -(-k // x.mode[-1])), np.uint8)) == 0
    assert is_padding.any()
    foul = np.resize(np.array([0xFF, 0xFF, 0x91], np.uint8), scale.shape)
    return replace(x, scale=np.where(is_padding, foul, scale.view(np.uint8)).view(scale.dtype))


def instruction(form):
    """As SASS has it."""
    types = f"{form.a.name}.{form.b.name}".upper()
    if form.k == 32:
        return f"QMMA.SF.16832.F32.{types}.E8"
    return f"OMMA.SF.16864.F32.{types}.{'UE4M3.4X' if form.block == 16 else 'E8'}"
