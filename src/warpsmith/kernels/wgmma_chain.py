"""Hopper's two products in a row. A block takes whole rows, and what lies between the two stays in its registers."""

from collections.abc import Mapping
from typing import Any

from ..dtypes import DType
from ..lang import (
    Tensor,
    Value,
    ceil_div,
    constant,
    elect_one,
    launch,
    loop,
    on_host,
    role,
    unrolled,
    wait_for_previous_kernel,
    warp_index,
    wgmma,
    when,
)
from ..parts import Accumulator, Share, Staging, Tile, produce
from ..parts.chained_mainloops import ChainedMainloop, HiddenMainloop
from ..parts.epilogue import Epilogue, Graph
from ..parts.hidden import Hidden, hidden_epilogue
from ..parts.overlaid import overlaid
from ..parts.producer import fill
from .chain_config import ChainConfig
from .wgmma_config import WgmmaConfig

Inputs = Mapping[str, Tensor | Value]


def wgmma_chain(
    config: ChainConfig[WgmmaConfig],
    graphs: tuple[Graph, Graph],
    working: DType,
    a: Tensor,
    b0: Tensor,
    b1: Tensor,
    inputs0: Inputs,
    inputs1: Inputs,
    outputs: Mapping[str, Tensor],
    scheduling: Mapping[str, Any],
) -> None:
    """The second graph of hidden @ b1.T, for the first graph of a @ b0.T as hidden. See `wgmma_gemm`."""
    first, second, cluster, precision = config.first, config.second, config.first.cluster, config.first.precision
    (m, k, batches), n, p = a.shape, b0.shape[0], b1.shape[0]
    (tile_m, tile_n, tile_k), (_, tile_p, depth) = first.tile, second.tile
    scheduler = first.scheduler((m, n, k, batches), (tile_m, config.hidden, tile_k), cluster, first.band, **scheduling)
    launch(blocks=scheduler.blocks, cluster=cluster.size, blocks_per_sm=first.blocks_per_sm)

    ragged, staging, second_steps = scheduler.ragged, Staging(first.staging), config.hidden // depth
    loaders0 = first.loader(a, "m", tile_m, Share(), ragged), first.loader(b0, "n", tile_n, cluster.sharing_b(), ragged)
    loader1 = second.loader(b1, "n", tile_p, cluster.sharing_b(), ragged)
    width0, width1 = first.fragment_width(1, graphs[0]), second.fragment_width(1, graphs[1])
    epilogue0 = hidden_epilogue(graphs[0], inputs0, a.dtype, width0)
    epilogue1 = Epilogue(graphs[1], inputs1, outputs, {}, (m, p), width1, working, staging, ragged)
    with when(warp_index() == 1), when(elect_one()):
        for tensor_map in (*loaders0[0].maps, *loaders0[1].maps, *loader1.maps, *epilogue1.maps):
            tensor_map.prefetch()
    ring0, ring1 = overlaid(first.stages, (loaders0, [loader1]), first.consumers, cluster)

    def first_tile(rows: Tile, column: Value) -> Tile:
        return rows._replace(n=column, k_end=scheduler.steps)

    def second_tile(rows: Tile, column: Value) -> Tile:
        return rows._replace(n=column, k_end=constant(second_steps))

    def fill_for(rows: Tile) -> None:
        for column in loop(0, config.hidden, tile_n):
            fill(ring0, loaders0, first_tile(rows, column))
        for column in loop(0, p, tile_p):
            fill(ring1, [loader1], second_tile(rows, column))

    trades = first.trades_registers
    with role("producer", warps=4, registers=first.producer_registers if trades else None):
        produce(ring0, loaders0, scheduler, fill_for)

    with role("consumer", warps=4 * first.consumers, registers=first.consumer_registers if trades else None) as warps:
        consumer = (warp_index() - warps.start) // 4
        stages = on_host(config.passes * scheduler.steps + ceil_div(p, tile_p) * second_steps)
        mainloop0 = ChainedMainloop(ring0, *loaders0, consumer, first.rows, precision)
        if ragged:
            wait_for_previous_kernel()
        with staging.held_by(warps):
            # A warpgroup that passes up its rows lets go of both products' stages.
            for rows in mainloop0.busy_tiles(tile._replace(k_end=stages) for tile in scheduler.tiles()):
                hidden = Hidden(a.dtype, first.rows // wgmma.ROWS, config.hidden, n)
                mainloop1 = HiddenMainloop(ring1, hidden, loader1, consumer, precision)
                epilogue1.prefetch(mainloop1.region(rows, tile_p))
                for i in unrolled(config.passes):
                    region = mainloop0.region(tile := first_tile(rows, i * tile_n), tile_n)
                    products = mainloop0.start(tile)
                    epilogue0.preload(region, first.spare_registers)
                    mainloop0.finish()
                    hidden.keep(epilogue0, Accumulator(products, region), i * tile_n)
                hidden.words.set(wgmma.settled(hidden.words))

                for column in loop(0, p, tile_p):
                    region = mainloop1.region(tile := second_tile(rows, column), tile_p)
                    # A tile ahead, as this one's MMAs are too few to cover the way from memory.
                    epilogue1.prefetch(region._replace(column=column + tile_p))
                    products = mainloop1.start(tile)
                    epilogue1.preload(region, second.spare_registers)
                    mainloop1.finish()
                    epilogue1.store(Accumulator(products, region))
