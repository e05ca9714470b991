"""What the tcgen05 kernels compile to."""

import re
from itertools import cycle

import pytest

import warpsmith as ws
from tests.blackwell.cards import GROUPED, PLAIN, aligned, kind, tcgen05
from tests.exact_operands import operand
from tests.forcing import watched
from tests.groups import operands
from tests.kernels.test_wgmma_gemm import X, assert_compiles_cleanly
from tests.support import sass
from warpsmith.arch import Arch
from warpsmith.parts.tcgen05.scheduler import StealingScheduler

TYPES = {
    ("nvfp4+", "nvfp4", None): "UTCOMMA",
    ("bf16", "bf16", None): "UTCHMMA",
    ("mxfp8+", "mxfp4+", None): "UTCQMMA",
    ("i8", "u8", None): "UTCIMMA",
    ("f32", "f32", "tf32"): "UTCHMMA",
    ("mxfp4+", "mxfp4+", None): "UTCOMMA",
    ("mxfp8+", "mxfp8+", None): "UTCQMMA",
    ("e4m3", "e5m2", None): "UTCQMMA",
    ("f16", "f16", None): "UTCHMMA",
}
EPILOGUES = {
    "plain": {},
    "gelu": {"bias": X[0], "activation": "gelu"},
    "residual": {"c": X, "alpha": 2, "beta": 2},
    "reductions": {"c": X, "bias": X[0], "epilogue": lambda y: (y / X, y.sum(0), y.max())},
    "fp4": {"out_dtype": "mxfp4"},
}
CARDS = Arch(100), Arch(100, "f"), Arch(103), Arch(110)
CONFIGS = [(name, False) for name in PLAIN] + [(name, True) for name in GROUPED]


def is_offered(config, types, epilogue, card):
    is_scaled, is_integer = "fp" in types[0], types[0] == "i8"
    if config[0] == "swapped" and (is_scaled or epilogue == "fp4"):
        return False
    return not is_integer or card in (Arch(100), Arch(110))


def cases(rounds):
    """Types, epilogues and targets take turns, and each round pairs them anew."""
    turns = zip(CONFIGS * rounds, cycle(TYPES), cycle(EPILOGUES), cycle(CARDS + CARDS[:3]))
    for i, (config, types, epilogue, card) in enumerate(x for x in turns if is_offered(*x)):
        name = "-".join([config[0], *["grouped"] * config[1], *types[:2], epilogue, card.specific.name])
        yield pytest.param(config, types, epilogue, card, marks=[pytest.mark.slow] * (i > 1), id=name)


@pytest.mark.parametrize(("config", "types", "epilogue", "card"), list(cases(rounds=3)))
def test_it_assembles_with_no_spill_to_the_intended_instructions(config, types, epilogue, card, tmp_path):
    (name, is_grouped), kinds, options = config, tuple(map(kind, types[:2])), EPILOGUES[epilogue]
    with tcgen05(name, GROUPED if is_grouped else PLAIN), watched(runs=False) as seen:
        if is_grouped:
            a, b, offsets = operands("m", [56, 200], n=256, k=256, kinds=kinds)
            ws.grouped_matmul(aligned(a), aligned(b.mT).mT, offsets, precision=types[2], **options)
        else:
            a, w = (aligned(operand(x, 256, 256)) for x in kinds)
            ws.matmul(a, w.T, precision=types[2], **options)
    own, programs = seen[0].operator.config, seen[0].operator._programs(seen[0].problem, card, 148)
    for program in programs:
        assert program.kernel.arch == card.specific
        assert_compiles_cleanly(program)

    code = sass(next(x for x in programs if x.kernel.name == "tcgen05_gemm"), tmp_path)
    found = re.findall(r"(\w+MMA)(\S*)", code)
    assert [(x, "2CTA" in suffix) for x, suffix in found] == [(TYPES[types], own.group == 2)] * 4
    assert all(x in code for x in ("UTMALDG", "LDTM", "UTCBAR", "USETMAXREG")) and own.stages >= 3
    assert ("UTCCP" in code, "UGETNEXTWORKID" in code) == (own.scale_block > 0, own.scheduler is StealingScheduler)
