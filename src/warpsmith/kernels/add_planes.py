"""The second half of a parallel split along K: add up the planes in order, and run the epilogue."""

from collections.abc import Mapping
from typing import NamedTuple

from ..dtypes import DType
from ..lang import (
    Divisor,
    Tensor,
    Value,
    Variable,
    block_index,
    ceil_div,
    join,
    lane_index,
    launch,
    loop,
    on_host,
    registers,
    shared,
    sync_block,
    unrolled,
    wait_for_previous_kernel,
    warp_index,
    when,
    where,
)
from ..parts import Accumulator, Epilogue, Region
from ..parts.epilogue import Graph
from ..parts.epilogue.sources import TensorSource
from ..parts.epilogue.summaries import Summarized
from ..parts.parallel_split_k import MAX_PLANES
from ..parts.region import WARP_ROWS

WIDTH = 8
"""Of a warp's region. The output is small, so the narrowest gives the most warps."""


class Team(NamedTuple):
    warps: int
    """Of a block."""
    sharers: int
    """The warps that take turns at one region's planes: one, or all."""
    in_flight: int
    """The planes that a warp loads at once."""

    @classmethod
    def for_planes(cls, count: int) -> "Team":
        """Each round of loads waits for L2, so many planes need many warps."""
        return cls(4, 1, 16) if count <= MAX_PLANES else cls(16, 16, 8)


def add_planes(
    team: Team,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    planes: Mapping[str, Tensor],
    inputs: Mapping[str, Tensor | Value],
    outputs: Mapping[str, Tensor | Summarized],
) -> None:
    """Each product has its `planes`, as (M, N, split and batch). The rest is as in `wgmma_gemm`."""
    first, out = next(iter(planes.values())), next(iter(outputs.values()))
    m, n, _ = first.shape
    batches = on_host(out.pieces.shape[0] // m) if isinstance(out, Summarized) else out.shape[2]
    splits, across, down = (
        on_host(first.shape[2] // batches),
        Divisor(ceil_div(n, WIDTH)),
        Divisor(ceil_div(m, WARP_ROWS)),
    )
    regions = team.warps // team.sharers
    launch(blocks=ceil_div(across.value * down.value * batches, regions), threads=32 * team.warps)
    epilogue = Epilogue(graph, inputs, outputs, reduced, (m, n), WIDTH, working)
    wait_for_previous_kernel()
    line, column = divmod(block_index() * regions + warp_index() // team.sharers, across)
    (batch, row), sharer = divmod(line, down), warp_index() % team.sharers if team.sharers > 1 else 0

    with when(batch < batches):
        region = Region(row * WARP_ROWS, column * WIDTH, batch, WIDTH)
        total = registers(first.dtype, WIDTH // 2 * len(planes), fill=0)
        for start in loop(sharer, splits, team.in_flight * team.sharers):
            loaded = registers(total.dtype, len(total) * team.in_flight)
            for i in unrolled(team.in_flight):
                split = start + i * team.sharers
                # A plane that is not there is read from below the last row, which gives zeros.
                plane = region._replace(row=where(split < splits, region.row, m), batch=batch * splits + split)
                for product, source in enumerate(map(TensorSource, planes.values())):
                    loaded[i * len(total) + product * WIDTH // 2] = source.load(plane)
            for i in unrolled(team.in_flight):
                total += loaded.chunk(i, len(total))
        if team.sharers > 1:
            _add_up_in_first_warp(total, team.warps)
        with when(sharer == 0):
            epilogue.store(Accumulator(total, region))


def _add_up_in_first_warp(total: Variable, warps: int) -> None:
    totals = shared(total.dtype, (32, len(total), warps))
    for i in range(len(total)):
        totals[lane_index(), i, warp_index()] = total[i]
    sync_block()
    with when(warp_index() == 0):
        for warp in unrolled(warps - 1):
            total += join(totals[lane_index(), i, warp + 1] for i in range(len(total)))
