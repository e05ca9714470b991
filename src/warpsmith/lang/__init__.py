"""The kernel language: Python that is traced into IR.

Python's own `if` and `for` run while tracing, and are the template language. Run-time control flow is spelled `when`
and `loop`, and run-time state changes only by a store to a `variable`.
"""

from . import copies, flags, launch_control, math, mma, narrow, packed, tcgen05, tma, wgmma
from .barriers import Mbarrier, Mbarriers, fence_mbarrier_init
from .control import as_long_as, loop, otherwise, role, unrolled, when
from .copies import copy_to_block
from .fragments import fragments
from .grid import (
    block_count,
    block_index,
    cluster_rank,
    cluster_size,
    elect_one,
    fence_proxy_async,
    lane_index,
    launch,
    resident_blocks,
    scheduling_fence,
    shuffle,
    shuffle_xor,
    sync_block,
    sync_cluster,
    sync_warp,
    sync_warpgroup,
    target,
    thread_index,
    wait_for_previous_kernel,
    warp_index,
)
from .host import Divisor, on_host
from .kernel import Bundle, ScalarType, TensorType, trace
from .printing import print
from .scans import count_lanes, scan
from .tensor import Tensor, TensorSpec, prefetch_l2, shared, stmatrix
from .values import Value, Variable, ceil_div, constant, join, maximum, minimum, registers, variable, where

__all__ = [
    "Bundle", "Divisor", "Mbarrier", "Mbarriers", "ScalarType", "Tensor", "TensorSpec", "TensorType", "Value",
    "Variable", "as_long_as", "block_count", "block_index", "ceil_div", "cluster_rank", "cluster_size", "constant",
    "copies", "copy_to_block", "count_lanes", "elect_one", "fence_mbarrier_init", "fence_proxy_async", "flags",
    "fragments", "join", "lane_index", "launch", "launch_control", "loop", "math", "maximum", "minimum", "mma",
    "narrow", "on_host", "otherwise", "packed", "prefetch_l2", "print", "registers", "resident_blocks", "role", "scan",
    "scheduling_fence", "shared", "shuffle", "shuffle_xor", "stmatrix", "sync_block", "sync_cluster", "sync_warp",
    "sync_warpgroup", "target", "tcgen05", "thread_index", "tma", "trace", "unrolled", "variable",
    "wait_for_previous_kernel", "warp_index", "wgmma", "when", "where",
]  # fmt: skip
