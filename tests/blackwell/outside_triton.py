"""One stage of a GEMM in Triton's Gluon. It is compiled, and never run."""

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell

TYPES = {
    "f16": gl.float16,
    "bf16": gl.bfloat16,
    "tf32": gl.float32,
    "e4m3": gl.float8e4nv,
    "e5m2": gl.float8e5,
    "s8": gl.int8,
    "u8": gl.uint8,
    "e2m1": gl.uint8,
    "ue8m0": gl.uint8,
    "ue4m3": gl.float8e4nv,
}


@gluon.jit
def copied_scales(
    dtype: gl.constexpr, rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr, held: gl.constexpr
):
    atoms = gl.allocate_shared_memory(dtype, [1, rows // 128, columns // 4, 2, 256], layout)
    matrix = atoms.reshape((rows // 128, columns // 4, 32, 4, 4)).permute((0, 3, 2, 1, 4)).reshape((rows, columns))
    scales = blackwell.allocate_tensor_memory(dtype, [rows, columns], held)
    blackwell.tcgen05_copy(matrix, scales)
    return scales


@gluon.jit
def kernel(a: gl.constexpr, b: gl.constexpr, d: gl.constexpr, scales: gl.constexpr):
    a_shared = gl.allocate_shared_memory(a[0], a[1], a[2])
    b_shared = gl.allocate_shared_memory(b[0], b[1], b[2]).permute((1, 0))
    sums = blackwell.allocate_tensor_memory(d[0], d[1], d[2])
    if scales is None:
        blackwell.tcgen05_mma(a_shared, b_shared, sums)
    else:
        a_scales = copied_scales(*scales[0])
        b_scales = copied_scales(*scales[1])
        blackwell.tcgen05_mma_scaled(a_shared, b_shared, sums, a_scales, b_scales, scales[2], scales[3])


def takes(tile):
    """Its shapes are powers of two, its integers are all signed, and it cannot be told that blocks of 16 have ue8m0."""
    return tile.n.bit_count() == 1 and tile.a != "u8" and (tile.scale, tile.block) != ("ue8m0", 16)


def ptx(tile):
    pair = tile.group == 2
    halves, whole = ([[1, 0]], [[0, 0]]) if pair else ([], [])

    def operand(name, rows, major):
        shape = rows, tile.k // 2 if name == "e2m1" else tile.k
        layout = gl.NVMMASharedLayout.get_default_for(list(shape), TYPES[name], major == "mn", cga_layout=halves)
        return TYPES[name], shape, layout

    def scales(rows, split):
        layout = gl.NVMMASharedLayout(0, 8, rank=5, cga_layout=[[0, each[0], 0, 0, 0] for each in split])
        return TYPES[tile.scale], rows, tile.k // tile.block, layout, blackwell.TensorMemoryScalesLayout(split)

    sums = blackwell.TensorMemoryLayout((128, tile.n), 1, halves, pair)
    constants = {
        "a": operand(tile.a, tile.m, tile.a_major),
        "b": operand(tile.b, tile.n, tile.b_major),
        "d": (gl.int32 if tile.a in ("s8", "u8") else gl.float32, (tile.m, tile.n), sums),
        "scales": (scales(tile.m, halves), scales(tile.n, whole), tile.a, tile.b) if tile.scale else None,
    }
    source = GluonASTSource(kernel, dict.fromkeys(constants, "constexpr"), constants)
    return triton.compile(source, GPUTarget("cuda", 100, 32), {"num_ctas": 1 + pair}).asm["ptx"]


@gluon.jit
def loading_kernel(out, held: gl.constexpr, layout: gl.constexpr):
    rows, columns = gl.arange(0, 128, gl.SliceLayout(1, layout)), gl.arange(0, 32, gl.SliceLayout(0, layout))
    sums = blackwell.allocate_tensor_memory(gl.float32, [128, 32], held)
    gl.store(out + rows[:, None] * 32 + columns[None, :], sums.load(layout))


def load():
    """Eight warps load 32 columns: their PTX, and the row and column that each bit of an index adds."""
    held = blackwell.TensorMemoryLayout((128, 32), 1)
    layout = blackwell.tensor_memory_descriptor_type(gl.float32, [128, 32], held, [128, 32]).get_reg_layout(
        8, "16x256b"
    )
    signature = {"out": "*fp32", "held": "constexpr", "layout": "constexpr"}
    source = GluonASTSource(loading_kernel, signature, {"held": held, "layout": layout})
    bases = {"registers": layout.reg_bases, "lanes": layout.lane_bases, "warps": layout.warp_bases}
    return triton.compile(source, GPUTarget("cuda", 100, 32), {"num_warps": 8}).asm["ptx"], bases
