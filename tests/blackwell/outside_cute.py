"""One stage of a GEMM in CuTe DSL, with the layouts that its own helpers choose. It is compiled, and never run."""

from tempfile import TemporaryDirectory

import cutlass
from cutlass import cute
from cutlass.cute.nvgpu import OperandMajorMode, tcgen05
from cutlass.utils import blackwell_helpers as helpers
from cutlass.utils import blockscaled_layout as scale_layouts

TYPES = {
    "f16": cutlass.Float16,
    "bf16": cutlass.BFloat16,
    "tf32": cutlass.TFloat32,
    "e4m3": cutlass.Float8E4M3FN,
    "e5m2": cutlass.Float8E5M2,
    "s8": cutlass.Int8,
    "u8": cutlass.Uint8,
    "e2m1": cutlass.Float4E2M1FN,
    "ue8m0": cutlass.Float8E8M0FNU,
    "ue4m3": cutlass.Float8E4M3FN,
}
MAJORS = {"k": OperandMajorMode.K, "mn": OperandMajorMode.MN}


def shared(dtype, layout, address):
    pointer = cute.make_ptr(dtype, address, cutlass.AddressSpace.smem, assumed_align=1024)
    if isinstance(layout, cute.ComposedLayout):
        return cute.make_tensor(cute.recast_ptr(pointer, layout.inner, dtype), layout.outer)
    return cute.make_tensor(pointer, layout)


def in_tensor_memory(dtype, layout, column):
    pointer = cute.make_ptr(cutlass.Float32, column, cutlass.AddressSpace.tmem, assumed_align=16)
    return cute.make_tensor(cute.recast_ptr(pointer, dtype=dtype), layout)


def copied_scales(tile, mma, group, layouts, address, column):
    dtype, shape = TYPES[tile.scale], (tile.m, tile.n, tile.k)
    staged = layouts[0](mma, shape, tile.block, 1)
    scales = in_tensor_memory(
        dtype, layouts[1](mma, shape, tile.block, cute.slice_(staged, (None, None, None, 0))), column
    )
    source, target = cute.filter_zeros(shared(dtype, staged, address)), cute.filter_zeros(scales)
    copy = tcgen05.make_s2t_copy(cute.make_copy_atom(tcgen05.Cp4x32x128bOp(group), dtype), target)
    descriptors = tcgen05.get_s2t_smem_desc_tensor(copy, copy.get_slice(0).partition_S(source))
    cute.copy(copy, descriptors[None, None, None, None, 0], copy.get_slice(0).partition_D(target))
    return scales


def multiply(tile):
    types = TYPES[tile.a], TYPES[tile.b]
    majors = MAJORS[tile.a_major], MAJORS[tile.b_major]
    group = tcgen05.CtaGroup.TWO if tile.group == 2 else tcgen05.CtaGroup.ONE
    sums = cutlass.Int32 if tile.a in ("s8", "u8") else cutlass.Float32
    shape = tile.m, tile.n, tile.k
    if tile.scale:
        mma = helpers.make_blockscaled_trivial_tiled_mma(
            *types, *majors, TYPES[tile.scale], tile.block, group, shape[:2]
        )
        a_layouts = scale_layouts.make_smem_layout_sfa, scale_layouts.make_tmem_layout_sfa
        b_layouts = scale_layouts.make_smem_layout_sfb, scale_layouts.make_tmem_layout_sfb
        a_scales = copied_scales(tile, mma, group, a_layouts, 0x20000, 256)
        b_scales = copied_scales(tile, mma, group, b_layouts, 0x28000, 384)
    else:
        mma = helpers.make_trivial_tiled_mma(*types, *majors, sums, group, shape[:2])
    a = mma.make_fragment_A(shared(types[0], helpers.make_smem_layout_a(mma, shape, types[0], 1), 0x8000))
    b = mma.make_fragment_B(shared(types[1], helpers.make_smem_layout_b(mma, shape, types[1], 1), 0x10000))
    d = in_tensor_memory(sums, mma.make_fragment_C(mma.partition_shape_C(shape[:2])).layout, 0)
    for step in range(cute.size(a, mode=[2])):
        if tile.scale:
            mma.set(tcgen05.Field.SFA, a_scales[None, None, step].iterator)
            mma.set(tcgen05.Field.SFB, b_scales[None, None, step].iterator)
        cute.gemm(mma, d, a[None, None, step, 0], b[None, None, step, 0], d)


@cute.kernel
def kernel(tile: cutlass.Constexpr):
    multiply(tile)


@cute.jit
def launch(tile: cutlass.Constexpr):
    kernel(tile).launch(grid=(2, 1, 1), block=(32, 1, 1), cluster=(2, 1, 1))


def ptx(tile):
    with TemporaryDirectory() as folder:
        return cute.compile(launch, tile, options=f"--gpu-arch sm_100a --keep-ptx --dump-dir {folder}").__ptx__


def layouts():
    """Where each bit of a scale's row, and of its block, moves it, in bytes; and where a pair's odd block begins."""
    found = {}

    def trace():
        fp4, major, shape = TYPES["e2m1"], MAJORS["k"], (256, 256, 64)
        mma = helpers.make_blockscaled_trivial_tiled_mma(
            fp4, fp4, major, major, TYPES["ue4m3"], 16, tcgen05.CtaGroup.TWO, shape[:2]
        )
        staged = cute.slice_(scale_layouts.make_smem_layout_sfa(mma, shape, 16, 1), (None, None, None, 0))
        held = scale_layouts.make_tmem_layout_sfa(mma, shape, 16, staged)
        for name, layout in ("shared_scales", staged), ("tensor_memory_scales", held):
            found[name] = {
                "rows": [cute.crd2idx(((1 << bit, 0), 0, 0), layout) for bit in range(7)],
                "blocks": [cute.crd2idx(((0, 16 << bit), 0, 0), layout) for bit in range(2)],
            }
        halves = {"a": mma.tv_layout_A, "b": mma.tv_layout_B}
        found["odd_block_of_256"] = {side: cute.crd2idx((1, 0), layout) for side, layout in halves.items()}

    cute.compile(traced, trace, options="--gpu-arch sm_100a")
    return found


@cute.jit
def traced(function: cutlass.Constexpr):
    function()
