"""The block-scaled mma.sync, on registers that are dealt out as two other compilers deal them.

The constants come from compiling for sm_120a:

- Triton 3.9.0: `tl.dot_scaled` by one warp, with each byte followed through the PTX from memory to the instruction.
- CuTe DSL 4.9.0 (nvidia-cutlass-dsl): the layouts of its warp-level MXF4, MXF4NVF4, MXF8 and MXF8F6F4 atoms, and the
  PTX of a `cute.gemm` with each.

Both leave every selector at 0, neither takes fp6, and neither places an fp4 in its byte. Those follow the ISA alone.
"""

import re
from itertools import product

import numpy as np
import pytest

import warpsmith as ws
from tests.blackwell.cards import instruction
from tests.quantized import packed
from tests.support import assert_exact, sass
from warpsmith.arch import Arch
from warpsmith.atoms.mma import SCALED_FORMS, mma_block_scale
from warpsmith.dtypes import e2m1, e3m2, e4m3, e5m2, e8m0, f32, u32
from warpsmith.lang import TensorType, lane_index, launch, mma, trace
from warpsmith.layout import Layout, size
from warpsmith.runtime.program import Program

CUTE_A = {
    64: Layout(((4, 8), (8, 2, 2)), ((128, 1), (16, 8, 512))),
    32: Layout(((4, 8), (4, 2, 2)), ((64, 1), (16, 8, 256))),
}
CUTE_B = {64: Layout(((4, 8), (8, 2)), ((64, 1), (8, 256))), 32: Layout(((4, 8), (4, 2)), ((32, 1), (8, 128)))}
CUTE_C = Layout(((4, 8), (2, 2)), ((32, 1), (16, 8)))
"""By K: from (lane, element) to an index in the (rows, K) operand, rows fastest."""
CUTE_SCALE_ROWS = Layout((2, 2, 8), (8, 0, 1)), Layout((4, 8), (0, 1))
"""The row of A, and of B, whose scales each lane has. Both compilers put the first along K in the lowest byte."""

TRITON_ROWS = [0, 0, 0, 0, 8, 8, 8, 8, 0, 0, 0, 0, 8, 8, 8, 8], [0] * 8
TRITON_BYTES = [0, 1, 2, 3, 0, 1, 2, 3, 16, 17, 18, 19, 16, 17, 18, 19], [0, 1, 2, 3, 16, 17, 18, 19]
"""Of lane 0's bytes of A and of B, for fp4 and fp8 alike. Lane 4r + q is r rows down, and 4q bytes along."""
TRITON_SCALE_ROWS = [0, 8, 0, 8], [0, 0, 0, 0]
"""Of the first four lanes."""

NVFP4, MXFP4 = mma.scaled_form(e2m1, e2m1, e4m3, 16, bits=4), mma.scaled_form(e2m1, e2m1, e8m0, 32, bits=4)
LOWEST_BITS = {e2m1: 2}


def in_bytes(a, b):
    return mma.scaled_form(a, b, e8m0, 32, bits=8)


SPELLINGS = {
    NVFP4: "kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue4m3",  # both
    MXFP4: "kind::mxf4.block_scale.scale_vec::2X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0",  # CuTe
    in_bytes(e4m3, e2m1): "kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32.row.col.f32.e4m3.e2m1.f32.ue8m0",  # CuTe
    in_bytes(e2m1, e5m2): "kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32.row.col.f32.e2m1.e5m2.f32.ue8m0",  # CuTe
    in_bytes(e5m2, e4m3): "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e5m2.e4m3.f32.ue8m0",  # Triton
}


def named(form):
    return f"{form.kind}-{form.a.name}-{form.b.name}"


def multiply(a, b, a_scales, b_scales, c, *, forms, picks=(0, 0, 0, 0)):
    """Each array has a row of registers for each lane."""
    launch(blocks=1, threads=32)
    lane = lane_index()
    left, right, sums = a.load((lane, 0), 4), b.load((lane, 0), 2), c.load((lane, 0), 4)
    scales = mma.Scales(a_scales[lane, 0], *picks[:2]), mma.Scales(b_scales[lane, 0], *picks[2:])
    for form in forms:
        sums = mma.block_scaled(form, left, right, sums, *scales)
    c.store((lane, 0), sums)


def traced(arch, forms, **options):
    types = [TensorType(u32, "lr", "r")] * 4 + [TensorType(f32, "lr", "r")]
    return trace(lambda a, b, p, q, c: multiply(a, b, p, q, c, forms=forms, **options), *types, arch=arch, name="mma")


def dealt(matrix, layout):
    return matrix.ravel("F")[[[layout(lane, i) for i in range(size(layout[1]))] for lane in range(32)]]


def registers_for(form, picks=(0, 0, 0, 0)):
    """The kernel's arrays and its result. Every byte of scales that the `picks` pass over is a NaN."""
    random, words, scale_words, values = np.random.default_rng(0), [], [], []
    for side, (element, rows, layout) in enumerate(((form.a, 16, CUTE_A[form.k]), (form.b, 8, CUTE_B[form.k]))):
        elements = (random.integers(-12, 13, (rows, form.k)) / 2).astype(element.numpy)
        scales = (2.0 ** random.integers(-2, 3, (rows, form.k // form.block))).astype(form.scale.numpy)
        values.append(elements.astype(float) * scales.astype(float).repeat(form.block, axis=1))
        codes = dealt(elements.view(np.uint8), layout)
        words.append(packed(codes, 4) if form.k == 64 else codes << LOWEST_BITS.get(element, 0))

        (byte, thread), held = picks[2 * side :][:2], np.full((32, 4), 0xFF, np.uint8)
        for lane in (x for x in range(32) if x % 4 // (rows // 8) == thread):
            held[lane, byte : byte + scales.shape[1]] = scales.view(np.uint8)[CUTE_SCALE_ROWS[side](lane)]
        scale_words.append(held)
    c = random.integers(-9, 9, (16, 8)).astype(np.float32)
    arrays = [np.ascontiguousarray(x).view(np.uint32) for x in (*words, *scale_words)]
    return [*arrays, dealt(c, CUTE_C)], dealt(values[0] @ values[1].T + c, CUTE_C)


def run(arrays, form, **options):
    with ws.simulator(cc=120):
        ws.jit(multiply)(*arrays, forms=(form,), **options)
    return arrays[-1]


@pytest.mark.parametrize("k", [32, 64])
@pytest.mark.parametrize("side", [0, 1], ids="AB".__getitem__)
def test_the_two_compilers_agree(side, k):
    rows, per_byte, layout = (16, 8)[side], k // 32, (CUTE_A, CUTE_B)[side][k]
    row, column = (dealt(index, layout)[:, ::per_byte] for index in np.indices((rows, k)))
    down, along = np.divmod(np.arange(32)[:, None], 4)
    assert (row == down + TRITON_ROWS[side]).all() and (column == per_byte * (4 * along + TRITON_BYTES[side])).all()
    assert list(map(CUTE_SCALE_ROWS[side], range(32))) == [r + x for r in range(8) for x in TRITON_SCALE_ROWS[side]]


@pytest.mark.parametrize("form", SPELLINGS, ids=named)
def test_it_is_spelt_as_they_spell_it(form):
    """The shape and the layouts may come before the kind or after it."""
    ours, theirs = mma_block_scale(form).ptx.split()[0], f"mma.sync.aligned.{SPELLINGS[form]}"
    shape = f".m16n8k{form.k}.row.col"
    assert shape in ours and shape in theirs and ours.replace(shape, "") == theirs.replace(shape, "")


@pytest.mark.parametrize("form", SCALED_FORMS, ids=named)
def test_each_form_multiplies_their_fragments(form):
    arrays, expected = registers_for(form)
    assert_exact(run(arrays, form), expected)


@pytest.mark.parametrize("form", [NVFP4, MXFP4, in_bytes(e3m2, e2m1)], ids=named)
def test_the_selectors_pick_a_thread_and_a_byte(form):
    starts = range(0, 4, form.scales)
    for b_thread, (a_byte, b_byte) in product(range(4), zip(starts, starts[::-1], strict=True)):
        arrays, expected = registers_for(form, picks := (a_byte, b_thread // 2, b_byte, b_thread))
        assert_exact(run(arrays, form, picks=picks), expected)


@pytest.mark.parametrize(
    ("form", "array", "bit", "said"),
    [
        (in_bytes(e2m1, e4m3), 0, 1, "e2m1 must lie in bits 2 to 5"),
        (in_bytes(e4m3, e3m2), 1, 6, "e3m2 must lie in bits 0 to 5"),
        (NVFP4, 2, 7, "scales have no sign"),
    ],
)
def test_a_bit_that_the_isa_leaves_undefined_is_a_fault(form, array, bit, said):
    arrays, _ = registers_for(form)
    arrays[array][0, 0] |= 1 << bit
    with pytest.raises(ws.SimulationError, match=said):
        run(arrays, form)


@pytest.mark.parametrize(
    ("cc", "form", "picks", "said"),
    [
        (100, NVFP4, (0, 0, 0, 0), "only sm_120 and sm_121"),
        (120, None, (0, 0, 0, 0), "`form` must be one that"),
        (120, MXFP4, (1, 0, 0, 0), r"`a_scales` picks byte 1 .* one of \[0, 2\]"),
        (120, NVFP4, (0, 2, 0, 0), "`a_scales` .* from 0 to 1"),
        (120, NVFP4, (0, 0, 0, 4), "`b_scales` .* from 0 to 3"),
    ],
)
def test_a_misuse_is_refused_while_tracing(cc, form, picks, said):
    with pytest.raises(ws.TraceError, match=said):
        traced(Arch(cc, "a"), [form], picks=picks)


@pytest.mark.parametrize("target", ["120f", *(pytest.param(x, marks=pytest.mark.slow) for x in ("120a", "121a"))])
def test_every_form_is_one_instruction(target, tmp_path):
    found = re.findall(r"\wMMA\S+", sass(Program(traced(Arch.named(f"sm_{target}"), SCALED_FORMS)), tmp_path))
    assert found == list(map(instruction, SCALED_FORMS))


def test_the_plain_target_lacks_it():
    with pytest.raises(ws.CompileError, match="not supported on"):
        Program(traced(Arch(120), [NVFP4])).binary  # noqa: B018 (it compiles)
