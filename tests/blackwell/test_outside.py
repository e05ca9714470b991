"""What the tcgen05 GEMM passes to its instructions in the simulator, against what CuTe DSL and Triton emit.

The kernel and the simulator come from one reading of the PTX ISA, so a mistake could be in both. `outside.json` comes
from other readers, and `outside_record.py` writes it.
"""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from tests.blackwell.outside import ADDRESS, AGREED, BITS, TILES, Tile, copy_form, summary
from tests.forcing import forced
from tests.quantized import LINEAR, e2m1, e4m3, e5m2, e8m0, packed
from warpsmith.atoms.tensor_memory import Memories
from warpsmith.operators.forms import Form
from warpsmith.operators.tcgen05.operators import Tcgen05Gemm
from warpsmith.parts import Cluster, PersistentScheduler
from warpsmith.sim.interpreter import Interpreter

OUTSIDE = json.loads(AGREED.read_text())
TYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "e4m3": e4m3, "e5m2": e5m2, "s8": np.int8,
    "u8": np.uint8, "e2m1": e2m1, "ue8m0": e8m0, "ue4m3": e4m3,
}  # fmt: skip
SCALED = [tile for tile in TILES if tile.scale]


def operand(tile, name, rows, major, rng):
    """(rows, K)."""
    data = rng.integers(0, 4, (rows, tile.k)).astype(TYPES[name], order="C" if major == "k" else "F")
    if not tile.scale:
        return data
    scale = rng.integers(64, 127, (rows, tile.k // tile.block), np.uint8).view(TYPES[tile.scale])
    data, element = (packed(data.view(np.uint8), 4), e2m1) if name == "e2m1" else (data, None)
    return ws.ScaledOperand(data, scale, (1, tile.block), LINEAR, k_axis=-1, element=element)


def operator_for(tile, problem):
    """One that is on offer, with this tile in place of its own."""
    offered = next(x for x in Tcgen05Gemm.of_form(Form.of(problem, problem.stored), None, 100, False))
    parts = {"cluster": Cluster(tile.group), "group": tile.group, "scheduler": PersistentScheduler}
    config = replace(offered.config, tile=(128, tile.n, 0), falls_back=False, **parts)
    config = config.made_for(config.precision, BITS[tile.a], tile.block)
    return Tcgen05Gemm(replace(offered.metadata, design=replace(offered.design, config=config, swapped=False)))


@cache
def run(tile):
    """Of a product of one tile and one stage: the operands, the result, and each tcgen05 instruction by its name."""
    rng, calls, arguments = np.random.default_rng(0), defaultdict(list), Interpreter.arguments
    a, b = operand(tile, tile.a, tile.m, tile.a_major, rng), operand(tile, tile.b, tile.n, tile.b_major, rng)

    def noting(interpreter, call, operands):
        values, warp, opcode = arguments(interpreter, call, operands), interpreter.warp, call.atom.ptx.split(" ")[0]
        if opcode.startswith("tcgen05"):
            lane = warp.active.argmax()
            own = {name: int(np.broadcast_to(x, 32)[lane]) for name, x in zip(call.atom.operands, values, strict=True)}
            loaded = call.atom.meaning(warp, *values) if opcode.startswith("tcgen05.ld") else None
            calls[opcode.split(".")[1]].append(SimpleNamespace(opcode=opcode, warp=warp, loaded=loaded, **own))
        return values

    with ws.simulator(cc=100, checks=False), forced(lambda problem, _: operator_for(tile, problem)):
        with patch.object(Interpreter, "arguments", noting):
            out = np.empty((tile.m, tile.n), np.int32 if tile.a in ("s8", "u8") else np.float32)
            ws.matmul(a, b.T, out=out, precision="tf32" if tile.a == "tf32" else None)
    return SimpleNamespace(a=a, b=b, out=out, **calls)


def shared_bytes(call, descriptor, rank, count):
    return call.warp.cluster.shared.bytes.reshape(call.warp.cluster.size, -1)[rank, (descriptor & ADDRESS) << 4 :][
        :count
    ]


def spanned(bases):
    """For each index, the sum of the bases of its bits."""
    return (np.arange(1 << len(bases))[:, None] >> np.arange(len(bases)) & 1) @ np.array(bases)


def scale_offsets(layout):
    """By (row, block)."""
    return spanned(OUTSIDE[layout]["rows"])[:, None] + spanned(OUTSIDE[layout]["blocks"])


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_descriptors(tile):
    names = "opcode", "a", "b", "instruction", *(("a_scales", "b_scales") if tile.scale else ())
    ours = summary(tile, [[getattr(call, name) for name in names] for call in run(tile).mma])
    assert ours == {key: OUTSIDE[str(tile)][key] for key in ours}


@pytest.mark.parametrize("tile", SCALED, ids=str)
def test_scales_lie_where_the_compilers_put_them(tile):
    """In each block of a pair: those of its own rows of A, and of all of B."""
    seen, theirs = run(tile), OUTSIDE[str(tile)]
    copies = {call.destination: call for call in seen.cp}
    assert {copy_form(call.opcode, call.source) for call in seen.cp} == {theirs["copy"]}
    assert len(seen.cp) == len(theirs["a_copies"] + theirs["b_copies"])
    lanes, in_lane = np.divmod(scale_offsets("tensor_memory_scales"), 4 << 16)
    for rank in range(tile.group):
        for side, scales in ("a", seen.a.arrays()["scale"][128 * rank :]), ("b", seen.b.arrays()["scale"]):
            first = getattr(seen.mma[0], f"{side}_scales")
            assert first % 4 == 0
            for column, down, along in theirs[f"{side}_copies"]:
                call, wanted = copies[first + column], scales.view(np.uint8)[128 * down :, 4 * along :][:128, :4]
                staged = shared_bytes(call, call.source, rank, 512)
                held = call.warp.cluster.unit(Memories)[rank].cells.view(np.uint8).reshape(4, 32, -1)
                assert (staged[scale_offsets("shared_scales")] == wanted).all()
                assert (held[:, lanes, 4 * call.destination + in_lane] == wanted).all()


def test_the_odd_block_of_a_pair_holds_the_second_halves():
    seen = run(Tile("bf16", "bf16", 256, 256))
    for side in "ab":
        first_row = shared_bytes(seen.mma[0], getattr(seen.mma[0], side), 1, 128)
        assert first_row.tobytes() == getattr(seen, side)[OUTSIDE["odd_block_of_256"][side]].tobytes()


def test_eight_warps_load_the_sums_that_tritons_do():
    seen, theirs = run(Tile("f16", "f16", 128, 32, "k", "mn")), OUTSIDE["load"]
    assert (seen.out == seen.a.astype(np.float64) @ seen.b.T).all()
    loads = {call.address - seen.mma[0].d: call for call in seen.ld}
    for warp, (address, corner) in enumerate(zip(theirs["addresses"], spanned(theirs["warps"]), strict=True)):
        call = loads[address]
        places = corner + spanned(theirs["registers"])[:, None] + spanned(theirs["lanes"])
        assert (call.opcode, call.warp.index % 4) == (theirs["opcode"], warp % 4)
        assert (call.loaded == seen.out[places[..., 0], places[..., 1]]).all()
