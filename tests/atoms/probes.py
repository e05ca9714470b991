"""Small kernels that each show what some atoms do, as raw bits.

They fill and dump shared memory as plain words and spell descriptors by hand, so no layout of ours stands between the
hardware and the recording.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import warpsmith as ws
from tests.support import bf16, f16
from warpsmith import dtypes as t
from warpsmith.atoms import wgmma as wgmma_atoms
from warpsmith.lang import (
    Divisor,
    Mbarriers,
    block_count,
    block_index,
    cluster_rank,
    copies,
    copy_to_block,
    count_lanes,
    elect_one,
    fence_mbarrier_init,
    fence_proxy_async,
    flags,
    lane_index,
    launch,
    loop,
    math,
    maximum,
    minimum,
    prefetch_l2,
    registers,
    role,
    scan,
    scheduling_fence,
    shared,
    shuffle,
    shuffle_xor,
    stmatrix,
    sync_block,
    sync_cluster,
    sync_warp,
    sync_warpgroup,
    thread_index,
    tma,
    unrolled,
    wait_for_previous_kernel,
    warp_index,
    wgmma,
    when,
    where,
)
from warpsmith.lang.values import call
from warpsmith.layout import Layout, make_layout

PROBES = {}
"""By name: a kernel, a function that makes its arguments, and its constants. The last argument is the output."""


def probe(arguments, variants=({},)):
    def register(function):
        kernel = ws.jit(function)
        for constants in variants:
            name = "-".join([function.__name__, *(getattr(value, "name", str(value)) for value in constants.values())])
            PROBES[name] = kernel, partial(arguments, **constants), constants
        return kernel

    return register


def output(device, name):
    kernel, arguments, constants = PROBES[name]
    placed = [device.put(x) if isinstance(x, np.ndarray) else x for x in arguments()]
    if name == "tma_store_past_a_ragged_row":
        placed[1] = placed[2][:, :, :19]
    kernel(*placed, **constants)
    return np.ascontiguousarray(device.get(placed[-1])).view(np.uint8)


def noise(*shape, low=-4, high=5, dtype=np.int32):
    """RandomState's stream, unlike Generator's, is promised never to change."""
    return np.random.RandomState(sum(shape)).randint(low, high, shape, np.int64).astype(dtype)


def copy(source, destination, count, threads):
    for i in loop(thread_index(), count, threads):
        destination[i] = source[i]


@probe(lambda: [np.zeros((4, 2, 64, 10), np.int32)])
def indices(out):
    launch(blocks=(4, 2), threads=64, cluster=2)
    wait_for_previous_kernel()
    scheduling_fence()
    prefetch_l2(out, (0, 0, 0, 0))
    thread, lane = thread_index(), lane_index()
    seen = [warp_index(), lane, block_index(), block_index(1), block_count(), block_count(1), cluster_rank()]
    for i, value in enumerate([*seen, elect_one(), shuffle(thread, 3 * lane), shuffle_xor(thread, 5)]):
        out[block_index(), block_index(1), thread, i] = value


def integer_operands(dtype):
    limits = np.iinfo(dtype.numpy)
    operands = noise(2, 128, low=max(limits.min + 1, -(2**62)), high=min(limits.max, 2**62), dtype=dtype.numpy)
    operands[1, :64] = noise(64, low=1, high=99) * np.where(np.arange(64) % 2 * limits.min, -1, 1)
    return [operands, np.zeros((22, 128), dtype.numpy)]


@probe(integer_operands, [{"dtype": dtype} for dtype in (t.i32, t.u32, t.i64, t.u64)])
def integer_arithmetic(x, out, *, dtype):
    launch(blocks=1, threads=128)
    a, b = x[0, thread_index()], x[1, thread_index()]
    results = [a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, a << (b & 31), a >> (b & 31), -a, ~a, abs(a)]
    results += [minimum(a, b), maximum(a, b), where((a < b) & ~(a == b) | (b >= 77), a, b), a <= b, a > b, a != b]
    for i, value in enumerate([*results, a.to(t.i8), a.to(t.u16), (a >> 1).to(t.f32).to(dtype)]):
        out[i, thread_index()] = value


def float_operands():
    x = noise(2, 128, low=-(2**30), high=2**30).astype(np.float32) * np.float32(2.0) ** noise(128, low=-60, high=9)
    x[0, :10] = [0, -0.0, np.inf, -np.inf, 65519, 65520, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 3e-8]
    return [x.astype(np.float32), np.zeros((16, 128), np.float32)]


@probe(float_operands)
def float_arithmetic(x, out):
    launch(blocks=1, threads=128)
    a, b = x[0, thread_index()], x[1, thread_index()]
    pair = ws.lang.join([a, b])
    results = [a + b, a - b, a * b, a / b, -a, abs(a), minimum(a, b), maximum(a, b), a.to(t.i32), a.to(t.u32)]
    for i, value in enumerate([*results, a.to(t.bf16), a.to(t.f16), *pair.to(t.bf16), *pair.to(t.f16)]):
        out[i, thread_index()] = value


APPROXIMATE = [math.exp2, math.log, math.reciprocal, math.sqrt, math.rsqrt, math.tanh, math.erf, math.fast_tanh]


@probe(lambda: [noise(2, 128, low=1, high=2**20, dtype=np.float32) / 2**17, np.zeros((10, 128), np.float32)])
def special_functions(x, out):
    launch(blocks=1, threads=128)
    a, b = x[0, thread_index()], x[1, thread_index()]
    for i, value in enumerate([math.divide(a, b), math.power(a, b), *(function(a) for function in APPROXIMATE)]):
        out[i, thread_index()] = value


@probe(lambda: [noise(128, low=0, high=2**31), 1, 7, 2**31 - 1, np.zeros((6, 128), np.int32)])
def division(x, one, seven, most, out):
    launch(blocks=1, threads=128)
    for i, value in enumerate(v for by in (one, seven, most) for v in divmod(x[thread_index()], Divisor(by))):
        out[i, thread_index()] = value


@probe(
    lambda dtype, count: [noise(32 * count, low=1, high=99, dtype=dtype.numpy), np.ones(32 * count, dtype.numpy)],
    [{"dtype": d, "count": size // d.itemsize} for d in (t.u8, t.f16, t.f32, t.f64) for size in (1, 2, 4, 8, 16)
     if size >= d.itemsize],
)  # fmt: skip
def loads_and_stores(x, out, *, dtype, count):
    launch(blocks=1, threads=32)
    lane, staging = lane_index(), shared(dtype, 32 * count)
    staging.store(lane * count, x.load(lane * count, count, where=lane % 3 > 0))
    sync_warp()
    out.store(lane * count, staging.load((lane ^ 9) * count, count), where=lane % 5 > 0)


@probe(lambda: [noise(32, 8, low=0, high=2000, dtype=f16), np.zeros(256, f16)])
def store_matrix(x, out):
    launch(blocks=1, threads=32)
    staging = shared(t.f16, 256)
    stmatrix(staging, (lane_index() * 5 % 32) * 8, x.load((lane_index(), 0), 8))
    sync_block()
    copy(staging, out, 256, 32)


@probe(lambda: [noise(32, 8, low=0, high=2000, dtype=f16), np.zeros(256, f16)])
def store_transposed_matrix(x, out):
    launch(blocks=1, threads=32)
    staging = shared(t.f16, 256)
    stmatrix(staging, (lane_index() * 5 % 32) * 8, x.load((lane_index(), 0), 8), transpose=True)
    sync_block()
    copy(staging, out, 256, 32)


def one_barrier(arrivals):
    barrier = Mbarriers(1)[0]
    with when(thread_index() == 0):
        barrier.init(arrivals)
        fence_mbarrier_init()
    sync_cluster(relaxed=True)
    return barrier


SWIZZLES = [{"swizzle": swizzle} for swizzle in (0, 32, 64, 128)]


def box_of(tensor, swizzle):
    columns = (swizzle or 48) // 2
    tile = shared(t.f16, Layout((2, 16, columns), (16 * columns, columns, 1)), swizzle=swizzle)
    raw = replace(tile, layout=Layout(32 * columns), swizzle=0)
    return tma.TensorMap(tensor, (2, 16, columns), swizzle), tile, raw, 32 * columns


@probe(lambda swizzle: [noise(3, 21, 24, low=1, high=2000, dtype=f16), np.zeros((2, 2048), f16)], SWIZZLES)
def tma_load(x, out, *, swizzle):
    """A box that hangs over three edges: first for one block, then from the other block for both."""
    launch(blocks=2, threads=32, cluster=2)
    (source, tile, raw, count), barrier = box_of(x, swizzle), one_barrier(1)
    with when(elect_one()):
        source.prefetch()
        source.prefetch_l2((-1, 9, 8))
        barrier.arrive_and_expect(2 * count)
        source.load((-1, 9, 8), tile, barrier)
    barrier.wait(0)
    with when(cluster_rank() == 0):
        copy(raw, out[0, :], count, 32)
    with when(elect_one()):
        barrier.arrive_and_expect(2 * count)
    sync_cluster()
    with when(elect_one()), when(cluster_rank() == 0):
        source.load((2, -3, -8), tile, barrier, multicast=0b11)
    barrier.wait(1)
    with when(cluster_rank() == 1):
        copy(raw, out[1, :], count, 32)
    sync_cluster()


@probe(lambda swizzle: [noise(2048, low=1, high=2000, dtype=f16), np.zeros((3, 21, 24), f16)], SWIZZLES)
def tma_store(x, out, *, swizzle):
    launch(blocks=1, threads=32)
    target, tile, raw, count = box_of(out, swizzle)
    copy(x, raw, count, 32)
    fence_proxy_async()
    sync_warp()
    with when(elect_one()):
        target.store((2, 9, 8), tile)
        tma.commit()
        tma.wait_until_read()


@probe(lambda: [noise(2048, low=1, high=2000, dtype=f16), np.zeros((5, 21, 24), f16), np.zeros((5, 21, 24), f16)])
def tma_store_past_a_ragged_row(x, rows, out):
    """`output` passes the first 19 columns of `out` as `rows`."""
    tma_store.function(x, rows, swizzle=64)


@probe(lambda count: [noise(256, low=1, high=2000, dtype=f16), np.ones(256, f16)], [{"count": n} for n in (2, 4, 8)])
def cp_async(x, out, *, count):
    launch(blocks=1, threads=32)
    lane, staging = lane_index(), shared(t.f16, 32 * count)
    copies.start(staging, (lane ^ 5) * count, x, lane * count, count, valid=lane % 3 > 0)
    copies.commit()
    copies.wait()
    sync_warp()
    copy(staging, out, 32 * count, 32)


@probe(lambda: [noise(512, low=1, high=100, dtype=np.int8), np.zeros(512, np.int8)])
def cp_async_of_a_part(x, out):
    launch(blocks=1, threads=32)
    lane, staging = lane_index(), shared(t.i8, 512)
    copies.start(staging, lane * 16, x, lane * 16, 16, valid=lane % 17)
    copies.commit()
    copies.wait()
    out.store(lane * 16, staging.load(lane * 16, 16))


@probe(lambda: [noise(128, low=1, high=2000), np.zeros(128, np.int32)])
def cp_async_onto_a_barrier(x, out):
    launch(blocks=1, threads=32)
    lane, staging, barrier = lane_index(), shared(t.i32, 128), one_barrier(32)
    copies.start(staging, (lane ^ 9) * 4, x, lane * 4, 4)
    copies.arrive(barrier)
    barrier.wait(0)
    copy(staging, out, 128, 32)


@probe(lambda: [noise(32), np.zeros((3, 32), np.int32)])
def votes_and_scans(x, out):
    launch(blocks=1, threads=32)
    own = x[lane_index()]
    for i, value in enumerate([count_lanes(own > 0), scan(own), scan(own, maximum)]):
        out[i, lane_index()] = value


@probe(lambda: [noise(1, 20, 8, low=1, high=2000), np.zeros((4, 8, 8), np.int32)])
def tma_window(x, out):
    """Windows that end beyond a box, within one, at its start and before it."""
    launch(blocks=1, threads=32)
    rows = replace(x, layout=make_layout(*(x.layout[i] for i in (1, 2, 0))))
    boxes, barrier = shared(t.i32, Layout((8, 8, 4), (8, 1, 64))), one_barrier(1)
    with when(elect_one()):
        barrier.arrive_and_expect(boxes.size_bytes)
        for i, (first, end) in enumerate([(3, 20), (0, 5), (9, 9), (18, 2)]):
            tma.WindowMap(rows, (8, 8, 1)).load((first, 0, end), boxes[:, :, i], barrier)
    barrier.wait(0)
    copy(replace(boxes, layout=Layout(256)), replace(out, layout=Layout(256)), 256, 32)


@probe(lambda: [noise(2, 256, low=1, high=2000), np.zeros((2, 256), np.int32)])
def bulk_copy_across_a_cluster(x, out):
    launch(blocks=2, threads=32, cluster=2)
    rank, barrier = cluster_rank(), one_barrier(1)
    mine, theirs = shared(t.i32, 256), shared(t.i32, 256)
    copy(x[rank, :], mine, 256, 32)
    fence_proxy_async()
    sync_warp()
    with when(elect_one()):
        barrier.arrive_and_expect(theirs.size_bytes)
        copy_to_block(1 - rank, theirs, mine, barrier)
    barrier.wait(0)
    copy(theirs, out[rank, :], 256, 32)
    sync_cluster()


@probe(lambda: [np.full(4, 7, np.uint64), np.zeros(4, np.int32)])
def flags_along_a_grid(signals, out):
    """Each block adds to what the one before it left."""
    launch(blocks=4, threads=32)
    block = block_index()
    with when(lane_index() == 0):
        with when(block > 0):
            flags.take_flag(signals, block - 1)
            out[block] = out[block - 1] * 3 + block
        flags.raise_flag(signals, block)


@probe(lambda: [np.zeros((2, 5), np.int32)])
def barriers(out):
    """Two roles take turns through five phases, and the two blocks keep step by remote arrivals."""
    launch(blocks=2, cluster=2)
    written, read, mailbox = one_barrier(1), Mbarriers(2), shared(t.i32, 1)
    with when(thread_index() < 2):
        read[thread_index()].init(2)
    sync_cluster()
    with role("writer", warps=4, registers=40), when(thread_index() == 0):
        for turn in loop(5):
            mailbox[0] = turn * 10 + cluster_rank()
            written.arrive()
            read[turn % 2].wait(turn // 2 % 2)
    with role("reader", warps=8, registers=232), when(thread_index() == 200):
        for turn in loop(5):
            written.wait(turn % 2)
            out[cluster_rank(), turn] = mailbox[0]
            read[turn % 2].arrive_at(0)
            read[turn % 2].arrive_at(1)
            read[turn % 2].wait(turn // 2 % 2)


def mma_arguments(dtype, n, **_):
    return [noise(40960, dtype=bf16 if dtype is t.bf16 else f16), np.zeros((128, n // 2), np.float32)]


@probe(
    mma_arguments,
    [{"dtype": t.bf16, "n": 80, "span": span, "a_mn": a_mn, "b_mn": b_mn}
     for span in (16, 32, 64, 128) for a_mn, b_mn in ((False, False), (True, True))]
    + [{"dtype": t.f16, "n": n, "span": 128, "a_mn": n == 8, "b_mn": n == 256} for n in (8, 256)],
)  # fmt: skip
def mma(x, out, *, dtype, n, span, a_mn, b_mn):
    """Two MMAs into one accumulator. The two distances in each descriptor differ, and are no natural ones."""
    launch(blocks=1, threads=128)
    memory, accumulator = replace(shared(dtype, 40960, swizzle=128), swizzle=0), registers(t.f32, n // 2, fill=100.0)
    for i in loop(thread_index() * 8, 40960, 1024):
        memory.store(i, x.load(i, 8))
    fence_proxy_async()
    sync_block()

    def descriptor(offset, leading, stride):
        code = {128: 1, 64: 2, 32: 3, 16: 0}[span]
        return (((memory.address + offset) & 0x3FFFF) >> 4).to(t.u64) | leading << 12 | stride << 28 | code << 62

    wgmma.fence()
    for keep, offset in ((False, 0), (True, 1024 + 32 * (span > 32 and not (a_mn or b_mn)))):
        a, b = descriptor(offset, 3072, 1024), descriptor(offset + 2048, 5120, 2048)
        call(wgmma_atoms.mma(dtype, dtype, n, a_mn, b_mn), (accumulator, 0), a, b, keep)
    wgmma.commit()
    wgmma.wait()
    call(wgmma_atoms.pin(t.f32, n // 2), (accumulator, 0))
    for i in unrolled(n // 2):
        out[thread_index(), i] = accumulator[i]


def raw_operands(a, b):
    """For tf32, small whole numbers with noise in the 13 bits that must not count. Bytes take all their values."""
    if a in (t.e4m3, t.e5m2):
        both = noise(8192, dtype=a.numpy), noise(24576, dtype=b.numpy)
        return [np.concatenate([x.view(np.int32) for x in both]), np.zeros((128, 24), np.int32)]
    words = noise(8192, dtype=np.float32).view(np.int32) | noise(8192, low=0, high=2**13)
    return [words if a is t.tf32 else noise(8192, low=-(2**31), high=2**31), np.zeros((128, 24), np.int32)]


OTHER_WIDTHS = (t.tf32, t.tf32), (t.i8, t.i8), (t.i8, t.u8), (t.u8, t.i8), (t.e4m3, t.e4m3), (t.e4m3, t.e5m2)


@probe(raw_operands, [{"a": a, "b": b} for a, b in OTHER_WIDTHS])
def mma_of_other_widths(x, out, *, a, b):
    launch(blocks=1, threads=128)
    total = wgmma_atoms.accumulator_type(a)
    memory, accumulator = replace(shared(t.i32, 8192, swizzle=128), swizzle=0), registers(total, 24, fill=100)
    copy(x, memory, 8192, 128)
    fence_proxy_async()
    sync_block()
    start = ((memory.address & 0x3FFFF) >> 4).to(t.u64) | 1024 << 28 | 1 << 62
    wgmma.fence()
    for keep in (False, True):
        call(wgmma_atoms.mma(a, b, 48, False, False), (accumulator, 0), start + 2 * keep, start + 512 + 2 * keep, keep)
    wgmma.commit()
    wgmma.wait()
    call(wgmma_atoms.pin(total, 24), (accumulator, 0))
    for i in unrolled(24):
        out[thread_index(), i] = accumulator[i].reinterpret(t.i32)


@probe(
    lambda dtype: [noise(4096, dtype=dtype.numpy), np.zeros((128, 8), np.float32)],
    [{"dtype": dtype} for dtype in (t.f32, t.bf16)],
)
def mma_from_registers(x, out, *, dtype):
    launch(blocks=1, threads=128)
    memory, accumulator = replace(shared(dtype, 4096, swizzle=128), swizzle=0), registers(t.f32, 8)
    copy(x, memory, 4096, 128)
    fence_proxy_async()
    sync_warpgroup()
    operand, count = t.tf32 if dtype is t.f32 else dtype, 16 // dtype.itemsize
    a = wgmma.settled(x.load((thread_index() ^ 77) * count, count).reinterpret(operand))
    b = ((memory.address & 0x3FFFF) >> 4).to(t.u64) | 1024 << 28 | 1 << 62
    wgmma.fence()
    call(wgmma_atoms.mma(operand, operand, 16, None, False), (accumulator, 0), a, b, False)
    wgmma.commit()
    wgmma.wait()
    call(wgmma_atoms.pin(t.f32, 8), (accumulator, 0))
    for i in unrolled(8):
        out[thread_index(), i] = accumulator[i]


def awkward_floats():
    """Ties of both parities, what is not finite or overflows, and subnormals."""
    bits = noise(2, 64, low=0x3000_0000, high=0x5000_0000, dtype=np.uint32)
    bits[0, :32] = bits[0, :32] & 0xFFFF_E000 | 0x1000
    bits[1, :8] = [0x7F80_0000, 0xFF80_0000, 0x7FC0_0000, 0x7F80_0001, 0x7F7F_FFFF, 0x3000, 0x1000, 0x8000_0000]
    bits[:, 16::3] |= 0x8000_0000
    return [bits.view(np.float32), np.zeros(128, np.uint32)]


@probe(awkward_floats)
def tma_load_rounding_to_tf32(x, out):
    launch(blocks=1, threads=32)
    x.address.node.element = t.tf32
    tile, barrier = shared(t.tf32, Layout((2, 64), (64, 1))), one_barrier(1)
    with when(elect_one()):
        barrier.arrive_and_expect(512)
        tma.TensorMap(replace(x, dtype=t.tf32), (2, 64)).load((0, 0), tile, barrier)
    barrier.wait(0)
    copy(replace(tile, dtype=t.u32, layout=Layout(128)), out, 128, 32)
