"""Hopper's GEMM: persistent and warp-specialised, with TMA feeding wgmma through a ring of stages."""

from collections.abc import Mapping

from ..dtypes import DType
from ..lang import Tensor, Value, elect_one, launch, loop, role, variable, wait_for_previous_kernel, warp_index, when
from ..parts import Accumulator, ConvertingPipeline, Pipeline, Quantized, SideBySide, Staging
from ..parts.epilogue import Epilogue, Graph
from .wgmma_config import WgmmaConfig


def wgmma_gemm(
    config: WgmmaConfig,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    a: Tensor | Quantized,
    weights: Mapping[str, Tensor | Quantized],
    inputs: Mapping[str, Tensor | Value],
    outputs: Mapping[str, Tensor | Quantized],
    scratch: Mapping[str, Tensor],
) -> None:
    """The epilogue `graph` of a @ b.T for each b in `weights`, with a as (M, K, batch) and b as (N, K, batch)."""
    (m, k, batches), n = a.shape, next(iter(weights.values())).shape[0]
    (tile_m, _, tile_k), tile_n, cluster = config.tile, config.columns(len(weights)), config.cluster
    scheduler = config.scheduler((m, n, k, batches), (tile_m, tile_n, tile_k), cluster, config.band, **scratch)
    launch(blocks=scheduler.blocks, cluster=cluster.size, blocks_per_sm=config.blocks_per_sm)

    a_loader = config.loader(a, "m", tile_m, cluster.sharing_a())
    b_loader = SideBySide([config.loader(b, "n", tile_n, cluster.sharing_b()) for b in weights.values()])
    width, staging = config.fragment_width(len(weights), graph), Staging(config.staging)
    epilogue = Epilogue(graph, inputs, outputs, reduced, (m, n), width, working, staging)
    with when(warp_index() == 1), when(elect_one()):
        for tensor_map in (a_loader.map, *b_loader.maps, *epilogue.maps):
            tensor_map.prefetch()
    team, precision = config.team(config.consumers), config.precision
    around = config.stages, (a_loader, b_loader), team.per_tile(config.consumers), cluster
    conversions, by_warp = config.conversions(a_loader, b_loader), config.mainloop.READS_STAGES
    ring = ConvertingPipeline(*around, conversions, by_warp) if conversions else Pipeline(*around, by_warp)

    # Registers change hands by the warpgroup, so the one producer thread comes with 127 that only give theirs up.
    trades = config.trades_registers
    with role("producer", warps=4, registers=config.producer_registers if trades else None):
        with when(warp_index() == 1), when(elect_one()):
            # The first step comes to L2 while the previous kernel ends. Any more would delay the real loads.
            is_first = variable(True)
            for tile in scheduler.tiles():
                with when(is_first):
                    for loader in (a_loader, *b_loader.loaders):
                        loader.prefetch(tile, tile.k_begin)
                is_first.set(False)
        with when(warp_index() == 0), when(elect_one()):
            wait_for_previous_kernel()  # but for scales, the others touch global memory only after a stage has filled
            for tile in scheduler.tiles():
                for step in loop(tile.k_begin, tile.k_end):
                    with ring.fill() as slot:
                        a_loader.issue(tile, step, slot)
                        b_loader.issue(tile, step, slot)
            ring.drain()

    if isinstance(ring, ConvertingPipeline):
        with role("converter", warps=4, registers=config.converter_registers if trades else None):
            if config.has_scales:
                wait_for_previous_kernel()
            for tile in scheduler.tiles():
                ring.convert(tile)

    with role("consumer", warps=4 * config.consumers, registers=config.consumer_registers if trades else None) as warps:
        consumer = (warp_index() - warps.start) // 4
        mainloop = config.mainloop(ring, a_loader, b_loader, team.place(consumer), config.rows, precision)
        if config.has_scales:
            wait_for_previous_kernel()
        with staging.held_by(warps):
            for tile in team.tiles(scheduler.tiles(), ring, consumer):
                region = mainloop.region(tile, tile_n)
                epilogue.prefetch(region)
                with team.turn(consumer):
                    products = mainloop.start(tile)
                epilogue.preload(region, config.spare_registers)
                mainloop.finish()
                with scheduler.combined(products, tile, warps):
                    epilogue.store(Accumulator(products, region))
