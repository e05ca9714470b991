"""Each check on tensor memory and launch control has a kernel that is right, and that trips it when changed."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import assert_exact, f16, integers, product
from warpsmith import dtypes as t
from warpsmith.lang import (
    Mbarriers,
    as_long_as,
    block_index,
    elect_one,
    fence_mbarrier_init,
    fence_proxy_async,
    lane_index,
    launch,
    launch_control,
    loop,
    shared,
    sync_block,
    tcgen05,
    thread_index,
    unrolled,
    variable,
    warp_index,
    wgmma,
    when,
)

A, B = integers(128, 16, dtype=f16), integers(16, 16, dtype=f16, seed=1)


def barrier():
    barriers = Mbarriers(1)
    with when(thread_index() == 0):
        barriers[0].init(1)
        fence_mbarrier_init()
    sync_block()
    return barriers[0]


def staged(matrix, rows):
    layout, swizzle = wgmma.operand_layout(t.f16, rows, 16, k_major=True)
    tile = shared(t.f16, layout, swizzle=swizzle)
    with when(thread_index() < rows):
        for k in loop(16):
            tile[thread_index(), k] = matrix[thread_index(), k]
    return tile


@ws.jit
def one_mma(a, b, out, *, fault=None):
    launch(blocks=1, threads=128)
    left, right, address, columns = staged(a, 128), staged(b, 16), shared(t.u32, 1), 32
    if fault != "no proxy fence":
        fence_proxy_async()
    with when(warp_index() == 0):
        tcgen05.allocate(columns, address, 1 + (fault == "a pair of one"))
        if fault == "a second allocation":
            tcgen05.allocate(columns, address)
    done = barrier()
    sums = address[0] + 24 * (fault == "beyond the allocation")
    with when(warp_index() == 0), when(elect_one()):
        tcgen05.mma(sums, left, right, keep=False)
        if fault == "a stage rewritten":
            left[0, 0] = a[0, 0]
        tcgen05.commit(done)
    if fault != "no wait":
        done.wait(0)
    if fault != "no fence after":
        tcgen05.fence_after_sync()
    for half in unrolled(2):
        first = (warp_index() ^ (fault == "another warp's lanes")) * 32 + half * 16
        values = tcgen05.load(sums, first, 16)
        for i in unrolled(8):
            out[first + lane_index() // 4 + i // 2 % 2 * 8, i // 4 * 8 + lane_index() % 4 * 2 + i % 2] = values[i]
    if fault != "no fence before":
        tcgen05.fence_before_sync()
    sync_block()
    with when((warp_index() == 0) & (fault != "no free")):
        tcgen05.fence_after_sync()
        tcgen05.free(sums, columns << (fault == "a wrong free"))


def multiplied(fault=None, cc=100):
    with ws.simulator(cc=cc):
        one_mma(A, B, out := np.zeros((128, 16), np.float32), fault=fault)
    return out


def test_one_mma():
    assert_exact(multiplied(), product(A, B.T))
    with ws.simulator(cc=100):
        assert "tcgen05.mma" in one_mma.program(A, B, np.zeros((128, 16), np.float32)).ptx


@pytest.mark.parametrize(
    ("fault", "report"),
    {
        "no proxy fence": "missing proxy fence on .*a tcgen05.mma reads",
        "a pair of one": "a cluster of an even size",
        "a second allocation": "has relinquished",
        "beyond the allocation": "columns 504 to 519 are not allocated",
        "a stage rewritten": "race on .*a tcgen05.mma may still be reading",
        "no wait": "race on tensor memory: .*columns 480 to 495",
        "no fence after": r"missing tcgen05.fence_after_sync\(\): a tcgen05.ld",
        "another warp's lanes": "can load tensor memory from lane",
        "no fence before": "a tcgen05.dealloc writes .*fence_before_sync",
        "no free": "no tcgen05.dealloc has freed",
        "a wrong free": "not one allocation",
    }.items(),
)
def test_each_fault_is_reported(fault, report):
    with pytest.raises(ws.SimulationError, match=report):
        multiplied(fault)


@pytest.mark.parametrize("cc", [90, 120])
def test_a_card_without_tensor_memory_says_so(cc):
    with pytest.raises(ws.TraceError, match=f"sm_{cc}a has no tensor memory"):
        multiplied(cc=cc)


@ws.jit
def stealing(owners, *, fault=None):
    launch(blocks=owners.shape[0], threads=32)
    answer, answered, block, has_work, parity = (
        shared(t.u64, 2),
        barrier(),
        variable(block_index()),
        variable(True),
        variable(0),
    )
    for _ in as_long_as(has_work):
        owners[block] = block_index()
        with when(elect_one()):
            answered.arrive_and_expect(launch_control.ANSWER_BYTES)
            launch_control.try_cancel(answer, answered)
        if fault != "no wait":
            answered.wait(parity)
        block.set(launch_control.cancelled_block(answer))
        fence_proxy_async()
        sync_block()
        has_work.set(block >= 0)
        parity ^= 1
    with when(elect_one() & (fault == "once too often")):
        launch_control.try_cancel(answer, answered)


def test_the_blocks_that_run_take_over_the_others():
    with ws.simulator(cc=100, sms=3):
        stealing(owners := np.full(8, -1, np.int32))
    assert owners.tolist() == [0, 1, 2, 2, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("fault", "report"), [("no wait", "a try_cancel may still be writing"), ("once too often", "may not make another")]
)
def test_each_fault_of_launch_control_is_reported(fault, report):
    with ws.simulator(cc=100), pytest.raises(ws.SimulationError, match=report):
        stealing(np.zeros(8, np.int32), fault=fault)


@pytest.mark.parametrize(("cc", "fallback", "report"), [(90, 2, "needs sm_100"), (100, 3, "proper divisor of 4")])
def test_a_fallback_must_divide_its_cluster_on_a_card_that_has_them(cc, fallback, report):
    kernel = ws.jit(lambda x: launch(blocks=4, threads=32, cluster=4, fallback_cluster=fallback))
    with ws.simulator(cc=cc), pytest.raises(ws.TraceError, match=report):
        kernel(A)
