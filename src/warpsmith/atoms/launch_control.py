"""Cluster launch control, from sm_100 on: a running cluster cancels one that has not started, and does its work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import i32, u64
from ..ir import Registers
from . import mbarrier
from .machine import SHARED, Array, Cells, Fault, Warp, atom, each_lane, some

ANSWER_BYTES = 16
_MARK = 0xC1C
"""An answer is opaque. Here its first half is the block, or -1, and its second half this."""


class Refusals(set[int]):
    """The ranks of a cluster's blocks that have seen a request fail."""


@atom(
    "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128"
    " [$answer], [$barrier];",
    answer=SHARED,
    barrier=SHARED,
)
def try_cancel(warp: Warp, *operands: Any) -> None:
    """The answer and its bytes reach the same offsets in every block of the cluster."""
    for lane, answer, barrier in each_lane(warp, *operands):
        if warp.block.rank in warp.cluster.unit(Refusals):
            raise Fault("a block that has seen a request to cancel fail may not make another")
        if warp.block.grid[1:] != (1, 1):
            raise Fault("the simulator cancels clusters only in a grid of one axis")
        first = next(warp.cluster.cancelled, -1)
        for shift in mbarrier.shifts_to(warp, (1 << warp.cluster.size) - 1):
            hold, landed = mbarrier.find(warp, barrier + shift, lane).copy(warp, lane, "a try_cancel", ANSWER_BYTES)
            cells = warp.writing("shared", np.array([answer + shift]), ANSWER_BYTES, [lane], hold)
            cells.poison()
            warp.in_background(partial(_answer, cells, first, landed), hold)


def _answer(cells: Cells, first: int, landed: Callable[[], None]) -> None:
    cells.set(np.array([first, _MARK], np.int64))
    landed()


@atom(
    "{ .reg .b128 whole; .reg .pred cancelled; mov.b128 whole, $answer; mov.s32 $result, -1; "
    "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, whole; "
    "@cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 $result, whole; }",
    result=i32,
    answer=Registers(u64, 2),
)
def query_cancel(warp: Warp, answer: Array) -> Array:
    """The first block of the cluster that was cancelled, or -1."""
    if some(answer[1][warp.active] != _MARK):
        raise Fault("this is not the answer of a try_cancel; wait for its barrier before loading it")
    first: Array = answer[0].astype(np.int32)
    if some(first[warp.active] < 0):
        warp.cluster.unit(Refusals).add(warp.block.rank)
    return first
