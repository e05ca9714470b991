"""Hopper's GEMM: persistent and warp-specialised, with TMA feeding wgmma through a ring of stages."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from ..dtypes import DType
from ..lang import Tensor, Value, elect_one, launch, role, wait_for_previous_kernel, warp_index, wgmma, when
from ..parts import Accumulator, ConvertingPipeline, Indexed, Loader, Pipeline, Quantized, SideBySide, Staging, produce
from ..parts.epilogue import Graph
from .wgmma_config import WgmmaConfig

Matrix = Tensor | Quantized | Indexed
NOTHING: Mapping[str, Any] = MappingProxyType({})


def wgmma_gemm(
    config: WgmmaConfig,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    lefts: Mapping[str, Matrix],
    rights: Mapping[str, Matrix],
    inputs: Mapping[str, Tensor | Indexed | Value],
    outputs: Mapping[str, Matrix],
    scheduling: Mapping[str, Any],
    multiplying: Mapping[str, Any] = NOTHING,
) -> None:
    """The epilogue `graph` of each a @ b.T, with a as (M, K, batch) and b as (N, K, batch).

    Either `lefts` or `rights` may have several, as in gating. `scheduling` has the scheduler's own arguments, and
    `multiplying` the mainloop's.
    """
    (m, k, batches), (n, _, _) = (next(iter(side.values())).shape for side in (lefts, rights))
    tile_m, tile_n, cluster = config.tile[0] // len(lefts), config.columns(len(rights)), config.cluster
    shapes = (m, n, k, batches), (tile_m, tile_n, config.tile[2])
    scheduler = config.scheduler(*shapes, cluster, config.band, **scheduling)
    launch(blocks=scheduler.blocks, cluster=cluster.size, blocks_per_sm=config.blocks_per_sm)

    ragged, a_rows = scheduler.ragged, tile_m if len(lefts) == 1 else wgmma.ROWS
    a_loaders = [config.loader(a, "m", a_rows, cluster.sharing_a(), ragged) for a in lefts.values()]
    a_loader: Loader = SideBySide(a_loaders, tile_m // a_rows) if len(lefts) > 1 else a_loaders[0]
    b_loader = SideBySide([config.loader(b, "n", tile_n, cluster.sharing_b(), ragged) for b in rights.values()])
    width, staging = config.fragment_width(len(rights), graph), Staging(config.staging)
    epilogue = config.epilogue(graph, inputs, outputs, reduced, (m, n), width, working, staging, ragged)
    with when(warp_index() == 1), when(elect_one()):
        for tensor_map in (*a_loader.maps, *b_loader.maps, *epilogue.maps):
            tensor_map.prefetch()
    team, precision = config.team(config.consumers), config.precision
    around = config.stages, (a_loader, b_loader), team.per_tile(config.consumers), cluster
    conversions, by_warp = config.conversions(a_loader, b_loader), config.mainloop.READS_STAGES
    ring = ConvertingPipeline(*around, conversions, by_warp) if conversions else Pipeline(*around, by_warp)

    # Registers change hands by the warpgroup, so even one producer thread comes with 127 that only give theirs up.
    trades, reads_early = config.trades_registers, config.has_scales or ragged
    with role("producer", warps=4, registers=config.producer_registers if trades else None):
        produce(ring, (a_loader, b_loader), scheduler)

    if isinstance(ring, ConvertingPipeline):
        with role("converter", warps=4, registers=config.converter_registers):
            if reads_early:
                wait_for_previous_kernel()
            for tile in scheduler.tiles():
                ring.convert(tile)

    with role("consumer", warps=4 * config.consumers, registers=config.consumer_registers if trades else None) as warps:
        consumer = (warp_index() - warps.start) // 4
        mainloop = config.mainloop(
            ring, a_loader, b_loader, team.place(consumer), config.rows, precision, **multiplying
        )
        if reads_early:
            wait_for_previous_kernel()
        with staging.held_by(warps):
            for tile in mainloop.busy_tiles(team.tiles(scheduler.tiles(), ring, consumer)):
                region = mainloop.region(tile, tile_n)
                epilogue.prefetch(region)
                with team.turn(consumer):
                    products = mainloop.start(tile)
                epilogue.preload(region, config.spare_registers)
                mainloop.finish()
                with scheduler.combined(products, tile, warps):
                    epilogue.store(Accumulator(products, region))
