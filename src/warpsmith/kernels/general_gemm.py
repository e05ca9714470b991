"""The GEMM for any card and any type: threads load a ring of stages, and warps multiply by mma.sync or by FMA."""

from collections.abc import Mapping
from typing import Any

from ..dtypes import DType
from ..lang import Tensor, Value, launch, wait_for_previous_kernel
from ..parts import Cluster, Indexed, Multistage, WarpMainloop
from ..parts.epilogue import Graph
from ..parts.passes import Passes, RingOfPasses, in_each_pass
from .general_config import GeneralConfig
from .wgmma_gemm import NOTHING, Matrix


def general_gemm(
    config: GeneralConfig,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    lefts: Mapping[str, Matrix | Passes],
    rights: Mapping[str, Matrix],
    inputs: Mapping[str, Tensor | Indexed | Value],
    outputs: Mapping[str, Matrix],
    scheduling: Mapping[str, Any],
    multiplying: Mapping[str, Any] = NOTHING,
) -> None:
    """As `wgmma_gemm`, but several `lefts` are the planes of one complex matrix.

    The scheduler may be any whose blocks need not meet: a block for each tile, a persistent or a grouped one, or
    parallel split-K.
    """
    (a, *twins), n = lefts.values(), next(iter(rights.values())).shape[0]
    (m, k, batches), (tile_m, _, tile_k), tile_n = a.shape, config.tile, config.columns(len(rights))
    scheduler = config.scheduler((m, n, k, batches), (tile_m, tile_n, tile_k), Cluster(), config.band, **scheduling)
    launch(blocks=scheduler.blocks, threads=config.threads, blocks_per_sm=config.blocks_per_sm)

    def mainloop_of(left: Any, *weights: Any) -> WarpMainloop:
        a_loader, b_loaders = config.loader(left, "m", tile_m), [config.loader(b, "n", tile_n) for b in weights]
        return config.mainloop(config.precision, config.warps, a_loader, b_loaders, *twin_loaders)

    twin_loaders = [config.loader(twin, "m", tile_m) for twin in twins]
    mainloop, *_ = mainloops = [mainloop_of(*matrices) for matrices in in_each_pass(a, *rights.values())]
    if isinstance(a, Passes):
        ring: Multistage = RingOfPasses(config.stages, a, mainloops)
    else:
        ring = Multistage(config.stages, (mainloop.a, *twin_loaders, *mainloop.weights))
    width = config.fragment_width(len(rights), graph)
    epilogue = config.epilogue(graph, inputs, outputs, reduced, (m, n), width, working)
    wait_for_previous_kernel()

    for tile in scheduler.tiles():
        products = mainloop.run(ring, tile, **multiplying)
        epilogue.prefetch(products.region)
        epilogue.store(products)
