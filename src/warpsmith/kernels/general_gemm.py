"""The GEMM for any card and any type: threads load a ring of stages, and warps multiply by mma.sync or by FMA."""

from collections.abc import Mapping
from typing import Literal

from ..dtypes import DType
from ..lang import Tensor, Value, launch, wait_for_previous_kernel
from ..parts import Cluster, DequantizingLoader, Multistage, Quantized, ThreadLoader
from ..parts.epilogue import Epilogue, Graph
from .general_config import GeneralConfig


def general_gemm(
    config: GeneralConfig,
    graph: Graph,
    reduced: Mapping[str, str],
    working: DType,
    a: Tensor | Quantized,
    weights: Mapping[str, Tensor | Quantized],
    inputs: Mapping[str, Tensor | Value],
    outputs: Mapping[str, Tensor | Quantized],
    scratch: Mapping[str, Tensor],
) -> None:
    """The epilogue `graph` of a @ b.T for each b in `weights`, with a as (M, K, batch) and b as (N, K, batch).

    `scratch` is the scheduler's. That may be any whose blocks need not meet: a block for each tile, a persistent one,
    or parallel split-K.
    """
    (m, k, batches), n = a.shape, next(iter(weights.values())).shape[0]
    (tile_m, _, tile_k), tile_n = config.tile, config.columns(len(weights))
    scheduler = config.scheduler((m, n, k, batches), (tile_m, tile_n, tile_k), Cluster(), config.band, **scratch)
    launch(blocks=scheduler.blocks, threads=config.threads, blocks_per_sm=config.blocks_per_sm)

    def loader(tensor: Tensor | Quantized, side: Literal["m", "n"], rows: int) -> ThreadLoader:
        if isinstance(tensor, Quantized):
            assert config.precision.operand
            tile = config.mainloop.arrange(config.precision.operand, rows, tile_k, k_major=True)
            return DequantizingLoader(tensor, side, tile, config.threads)
        tile = config.mainloop.arrange(tensor.dtype, rows, tile_k, k_major=tensor.contiguous_mode != 0)
        return ThreadLoader(tensor, side, tile, config.threads)

    a_loader, b_loaders = loader(a, "m", tile_m), [loader(b, "n", tile_n) for b in weights.values()]
    ring = Multistage(config.stages, (a_loader, *b_loaders))
    mainloop = config.mainloop(config.precision, config.warps, a_loader, b_loaders)
    epilogue = Epilogue(graph, inputs, outputs, reduced, (m, n), config.fragment_width(len(weights), graph), working)
    wait_for_previous_kernel()

    for tile in scheduler.tiles():
        products = mainloop.run(ring, tile)
        epilogue.prefetch(products.region)
        epilogue.store(products)
