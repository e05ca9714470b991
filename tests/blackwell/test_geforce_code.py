"""What sm_120's block-scaled kernels compile to, and how they use shared memory."""

import linecache
import re
from itertools import cycle

import pytest

import warpsmith as ws
from tests.blackwell.cards import LARGE, MEDIUM, SMALL, SPLIT, geforce, instruction, kind
from tests.exact_operands import operand
from tests.forcing import watched
from tests.groups import operands
from tests.support import sass
from warpsmith.arch import PORTABLE_SHARED_BYTES, Arch
from warpsmith.operators import selection
from warpsmith.parts.block_scaled_mainloop import scaled_form

PAIRS = [("nvfp4+", "nvfp4+"), ("mxfp4", "mxfp4+"), ("mxfp8+", "mxfp6"), ("mxfp8", "mxfp4"), ("mxfp4+", "mxfp8_e5m2+")]
"""One for each instruction, and for each way to read its operands."""
CARDS = Arch(120), Arch(120, "f"), Arch(121)
CONFIGS = {
    "large": (LARGE, False, "bf16"),
    "medium": (MEDIUM, False, "bf16"),
    "small": (SMALL, False, "f32"),
    "split": (SPLIT, False, "bf16"),
    "wide blocks": (LARGE, False, "fp8_1x128"),
    "large groups": (LARGE, True, "nvfp4"),
    "medium groups": (MEDIUM, True, "bf16"),
    "small groups": (SMALL, True, "bf16"),
    "groups in wide blocks": (LARGE, True, "fp8_1x128"),
}


def cases():
    """Pairs and targets take turns."""
    for i, (config, pair, card) in enumerate(zip(CONFIGS, cycle(PAIRS), cycle(CARDS))):
        name = "-".join([config, *pair, card.specific.name])
        yield pytest.param(config, pair, card, marks=[pytest.mark.slow] * (i > 0), id=name)


@pytest.mark.parametrize(("config", "pair", "card"), list(cases()))
def test_it_assembles_with_no_spill_to_the_intended_instructions(config, pair, card, tmp_path):
    (position, is_grouped, out), (a, w) = CONFIGS[config], map(kind, pair)
    with ws.simulator(cc=card.cc), watched(runs=False) as seen:
        if is_grouped:
            ws.grouped_matmul(*operands("m", [3, 5], n=128, k=128, kinds=(a, w)), out_dtype=out)
        else:
            ws.matmul(operand(a, 8, 128), operand(w, 128, 128).T, out_dtype=out)
    operator = selection.able(seen[0].problem, seen[0].device, False)[position]
    program, own, form = operator._programs(seen[0].problem, card, 4)[0], operator.config, scaled_form(a, w)

    assert program.kernel.arch == card.specific and "warning" not in program.binary.log.lower()
    assert (program.resources.local_bytes, program.resources.spilled_bytes) == (0, 0)
    assert own.stages >= 3 and own.blocks_per_sm * (program.kernel.shared_bytes + 1024) <= PORTABLE_SHARED_BYTES + 1024
    code, in_a_step = sass(program, tmp_path), own.accumulator_registers // 4 * own.tile[2] // form.k
    found = re.findall(r"\wMMA\S+", code)
    assert set(found) == {instruction(form)} and len(found) % in_a_step == 0
    assert "LDGSTS" in code and ("LDSM" in code) == (a.bits == w.bits)


@pytest.mark.slow
@pytest.mark.parametrize(("pair", "position"), [(PAIRS[0], LARGE), *((pair, SMALL) for pair in PAIRS)], ids=str)
def test_a_stage_has_no_bank_conflicts(pair, position):
    with geforce(position), ws.memory_report() as report:
        ws.matmul(operand(kind(pair[0]), 8, 128), operand(kind(pair[1]), 8, 128).T)
    lines = [line for line in report.lines if line.space == "shared"]
    assert lines and not [linecache.getline(x.file, x.line) for x in lines if x.cost > x.ideal]
