"""The GEMM of Blackwell's data-centre cards, which has never run on one.

One thread fills a ring of stages by TMA, and another has tcgen05 multiply them into tensor memory. Eight warps empty
that and run the epilogue, under the next tile's MMAs.
"""

from collections.abc import Mapping
from typing import Any

from ..dtypes import DType
from ..lang import Tensor, Value, elect_one, launch, role, wait_for_previous_kernel, warp_index, when
from ..parts import Accumulator, Indexed, Quantized, SideBySide, Staging, produce
from ..parts.epilogue import Graph
from ..parts.tcgen05.accumulators import WARPS, Accumulators
from ..parts.tcgen05.groups import MmaGroups
from ..parts.tcgen05.loaders import BlockScaled, OperandLoader, ScaleLoader
from ..parts.tcgen05.mainloops import ScaledTcgen05Mainloop, Tcgen05Mainloop
from ..parts.tcgen05.pipeline import CommittingPipeline
from ..parts.tcgen05.scheduler import StealingScheduler
from .tcgen05_config import Tcgen05Config
from .wgmma_gemm import NOTHING


def tcgen05_gemm(
    config: Tcgen05Config,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    lefts: Mapping[str, Tensor | BlockScaled],
    rights: Mapping[str, Tensor | BlockScaled],
    inputs: Mapping[str, Tensor | Indexed | Value],
    outputs: Mapping[str, Tensor | Indexed | Quantized],
    scheduling: Mapping[str, Any],
    multiplying: Mapping[str, Any] = NOTHING,
) -> None:
    """Its arguments are `wgmma_gemm`'s. Only `rights` may have several, and only without pairs or scales."""
    (a,), (b, *_), cluster = lefts.values(), rights.values(), config.cluster
    (m, k, batches), (n, _, _) = a.shape, b.shape
    tile_m, tile_n, tile_k = config.tile[0], config.columns(len(rights)), config.tile[2]
    walkers = {"walkers": 2 + WARPS} if config.scheduler is StealingScheduler else {}
    scheduler = config.scheduler(
        (m, n, k, batches), (tile_m, tile_n, tile_k), cluster, config.band, **scheduling, **walkers
    )
    launch(blocks=scheduler.blocks, cluster=cluster.size, fallback_cluster=config.group if config.falls_back else None)

    groups, ragged = MmaGroups(cluster, config.group, config.falls_back), scheduler.ragged
    a_loader = OperandLoader(a, "m", tile_m, tile_k, groups.sharing_a(), ragged)
    own_half = tile_n // groups.size, tile_k, groups.sharing_b(), ragged, groups.half
    b_loader = SideBySide([OperandLoader(x, "n", *own_half) for x in rights.values()])
    scales = []
    if isinstance(a, BlockScaled) and isinstance(b, BlockScaled):
        scales = [ScaleLoader(a, "m", tile_m, tile_k), ScaleLoader(b, "n", tile_n, tile_k)]
    loaders = a_loader, b_loader, *scales
    width, staging = config.fragment_width(len(rights), graph), Staging(config.staging)
    epilogue = config.epilogue(graph, inputs, outputs, reduced, (m, n), width, working, staging, ragged)
    with when(warp_index() == 1), when(elect_one()):
        for tensor_map in (*(x for loader in loaders for x in loader.maps), *epilogue.maps):
            tensor_map.prefetch()
    sums = config.precision.accumulator, config.tile[1], config.accumulators
    accumulators = Accumulators(*sums, config.scale_columns * config.stages, groups)
    ring = CommittingPipeline(config.stages, loaders, groups)
    accumulators.allocate()

    with role("producer", warps=4, registers=config.producer_registers) as warps, accumulators.held_by(warps) as spare:
        produce(ring, loaders, scheduler)  # in warps 0 and 1
        with when(warp_index() == 2):
            wait_for_previous_kernel()
            operands = ring, a_loader, b_loader
            mainloop = ScaledTcgen05Mainloop(*operands, scales, spare) if scales else Tcgen05Mainloop(*operands)
            for tile in scheduler.tiles():
                with when(groups.is_leader), when(elect_one()), accumulators.fill() as accumulator:
                    mainloop.multiply(tile, accumulator)
        if isinstance(scheduler, StealingScheduler):
            with when(warp_index() == 3):
                wait_for_previous_kernel()  # or it would hoard tiles while the other SMs still run that one
                scheduler.serve()

    with role("consumer", warps=WARPS, registers=config.consumer_registers) as warps, accumulators.held_by(warps):
        wait_for_previous_kernel()
        with staging.held_by(warps):
            for tile in scheduler.tiles():
                region = accumulators.region(tile, tile_n)
                epilogue.prefetch(region)
                epilogue.preload(region, config.spare_registers)
                products = accumulators.take()
                with scheduler.combined(products, tile, warps):
                    epilogue.store(Accumulator(products, region))
