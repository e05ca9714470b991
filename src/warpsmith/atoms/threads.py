"""A thread's place in the grid, and exchanges within a warp."""

from functools import cache
from typing import Any

import numpy as np

from ..dtypes import DType, boolean, i32, u32
from ..ir import Atom
from .machine import ALL_LANES, CLUSTER_RANK_SHIFT, Array, Fault, Warp, atom, converged, lanes


@atom(cuda="int(threadIdx.x)", result=i32, pure=True)
def thread_index(warp: Warp) -> Array:
    return 32 * warp.index + ALL_LANES


# The shuffle tells the compiler that the result is uniform, so what derives from it can live in uniform registers.
@atom(cuda="int(__shfl_sync(~0u, threadIdx.x / 32, 0))", result=i32, pure=True)
def warp_index(warp: Warp) -> int:
    return warp.index


@atom(cuda="int(threadIdx.x % 32)", result=i32, pure=True)
def lane_index(warp: Warp) -> Array:
    return ALL_LANES


@cache
def block_index(axis: int) -> Atom:
    @atom(cuda=f"int(blockIdx.{'xyz'[axis]})", result=i32, pure=True)
    def block_index(warp: Warp) -> int:
        return warp.block.index[axis]

    return block_index


@cache
def block_count(axis: int) -> Atom:
    @atom(cuda=f"int(gridDim.{'xyz'[axis]})", result=i32, pure=True)
    def block_count(warp: Warp) -> int:
        return warp.block.grid[axis]

    return block_count


@atom("mov.u32 $result, %%cluster_ctarank;", result=i32, pure=True)
def cluster_rank(warp: Warp) -> int:
    return warp.block.rank


@atom("mov.u32 $result, %%cluster_nctarank;", result=i32, pure=True)
def cluster_size(warp: Warp) -> int:
    return warp.cluster.size


@atom("mapa.shared::cluster.u32 $result, $address, $rank;", result=u32, address=u32, rank=i32, pure=True)
def mapa(warp: Warp, address: Any, rank: Any) -> Any:
    asked = lanes(rank)[warp.active]
    if asked.min() < 0 or asked.max() >= warp.cluster.size:
        raise Fault(f"a cluster of {warp.cluster.size} has no block of rank {max(asked.tolist(), key=abs)}")
    return address & ((1 << CLUSTER_RANK_SHIFT) - 1) | rank << CLUSTER_RANK_SHIFT


@atom("elect.sync _|$result, 0xffffffff;", result=boolean)
def elect_one(warp: Warp) -> Array:
    converged(warp)
    return np.asarray(ALL_LANES == 0)


@atom(cuda="__popc(__ballot_sync(~0u, {0}))", result=i32, condition=boolean)
def count_lanes(warp: Warp, condition: Any) -> int:
    converged(warp)
    return int(lanes(condition).sum())


@cache
def shuffle(dtype: DType) -> Atom:
    @atom(cuda="__shfl_sync(~0u, {0}, {1})", result=dtype, value=dtype, lane=i32)
    def shuffle(warp: Warp, value: Any, lane: Any) -> Any:
        converged(warp)
        return lanes(value)[lane % 32]

    return shuffle


@cache
def shuffle_xor(dtype: DType) -> Atom:
    @atom(cuda="__shfl_xor_sync(~0u, {0}, {1})", result=dtype, value=dtype, mask=i32)
    def shuffle_xor(warp: Warp, value: Any, mask: Any) -> Any:
        converged(warp)
        return lanes(value)[(ALL_LANES ^ mask) % 32]

    return shuffle_xor
