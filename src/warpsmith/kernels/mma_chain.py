"""Two products in a row by mma.sync, from sm_80 on. A warp takes whole rows, and keeps them in its registers."""

from collections.abc import Mapping
from typing import Any

from ..dtypes import DType
from ..lang import Tensor, ceil_div, launch, maximum, on_host, unrolled, wait_for_previous_kernel
from ..parts import Cluster, MmaMainloop, Multistage
from ..parts.chained_mainloops import HiddenMmaMainloop
from ..parts.epilogue import Epilogue, Graph
from ..parts.gathering_loader import thread_loader
from ..parts.hidden import Hidden, hidden_epilogue
from ..parts.region import WARP_ROWS
from .chain_config import ChainConfig
from .general_config import GeneralConfig
from .wgmma_chain import Inputs


def mma_chain(
    config: ChainConfig[GeneralConfig],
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
    """As `wgmma_chain`, but that `b1` is (N, P, batch). Where N is its contiguous mode, it must be whole vectors."""
    first, second, arrange = config.first, config.second, MmaMainloop.arrange
    (m, k, batches), (n, p, _), (tile_m, tile_n, tile_k), tile_p = a.shape, b1.shape, first.tile, second.tile[1]
    shapes = (m, n, k, batches), (tile_m, config.hidden, tile_k)
    scheduler = first.scheduler(*shapes, Cluster(), first.band, **scheduling)
    launch(blocks=scheduler.blocks, threads=first.threads, blocks_per_sm=first.blocks_per_sm)

    a_loader = thread_loader(a, "m", arrange(a.dtype, tile_m, tile_k, a.contiguous_mode != 0), first.threads)
    b0_loader = thread_loader(b0, "n", arrange(a.dtype, tile_n, tile_k, b0.contiguous_mode != 0), first.threads)
    b1_tile = arrange(a.dtype, tile_p, config.hidden, k_major=b1.contiguous_mode == 0)
    b1_loader = thread_loader(b1, "n", b1_tile.transposed(), first.threads)
    ring0 = Multistage(first.stages, (a_loader, b0_loader))
    ring1 = Multistage(second.stages, [b1_loader], within=ring0)
    mainloop0 = MmaMainloop(first.precision, first.warps, a_loader, [b0_loader])
    mainloop1 = HiddenMmaMainloop(mainloop0, b1_loader)
    epilogue0 = hidden_epilogue(graphs[0], inputs0, a.dtype, first.fragment_width(1, graphs[0]))
    epilogue1 = Epilogue(graphs[1], inputs1, outputs, {}, (m, p), second.fragment_width(1, graphs[1]), working)
    wait_for_previous_kernel()

    steps = on_host(ceil_div(p, tile_p))
    for rows in scheduler.tiles():
        hidden = Hidden(a.dtype, mainloop0.rows // WARP_ROWS, config.hidden, n)
        for i in unrolled(config.passes):
            hidden.keep(epilogue0, mainloop0.run(ring0, rows._replace(n=i * tile_n)), i * tile_n)
        epilogue1.prefetch(mainloop1.region(rows, (steps - 1) * tile_p))
        for products in mainloop1.products(ring1, hidden, rows._replace(k_end=steps)):
            epilogue1.prefetch(mainloop1.region(rows, maximum(products.region.column - tile_p, 0)))
            epilogue1.store(products)
