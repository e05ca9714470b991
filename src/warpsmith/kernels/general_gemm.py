"""The GEMM for any card and any type: threads load a ring of stages, and warps multiply by mma.sync or by FMA."""

from collections.abc import Mapping
from typing import Any, Literal

from ..dtypes import DType
from ..lang import Tensor, Value, launch, wait_for_previous_kernel
from ..parts import Cluster, DequantizingLoader, Indexed, Multistage, Quantized, ThreadLoader
from ..parts.epilogue import Graph
from ..parts.gathering_loader import thread_loader
from ..parts.indexed import unwrapped
from .general_config import GeneralConfig
from .wgmma_gemm import NOTHING, Matrix


def general_gemm(
    config: GeneralConfig,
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
    """As `wgmma_gemm`, but several `lefts` are the planes of one complex matrix.

    The scheduler may be any whose blocks need not meet: a block for each tile, a persistent or a grouped one, or
    parallel split-K.
    """
    (a, *twins), n = lefts.values(), next(iter(rights.values())).shape[0]
    (m, k, batches), (tile_m, _, tile_k), tile_n = a.shape, config.tile, config.columns(len(rights))
    scheduler = config.scheduler((m, n, k, batches), (tile_m, tile_n, tile_k), Cluster(), config.band, **scheduling)
    launch(blocks=scheduler.blocks, threads=config.threads, blocks_per_sm=config.blocks_per_sm)

    def loader(matrix: Any, side: Literal["m", "n"], rows: int) -> ThreadLoader:
        if isinstance(tensor := unwrapped(matrix)[0], Quantized):
            assert config.precision.operand
            tile = config.mainloop.arrange(config.precision.operand, rows, tile_k, k_major=True)
            return DequantizingLoader(matrix, side, tile, config.threads)
        tile = config.mainloop.arrange(tensor.dtype, rows, tile_k, k_major=tensor.contiguous_mode != 0)
        if (found := thread_loader(matrix, side, tile, config.threads)).count < config.threads:
            raise ValueError(
                f"a {rows} x {tile_k} tile of {tensor.dtype.name} is too small for {config.threads} threads"
            )
        return found

    a_loader, b_loaders = loader(a, "m", tile_m), [loader(b, "n", tile_n) for b in rights.values()]
    twin_loaders = [loader(twin, "m", tile_m) for twin in twins]
    ring = Multistage(config.stages, (a_loader, *twin_loaders, *b_loaders))
    mainloop = config.mainloop(config.precision, config.warps, a_loader, b_loaders, *twin_loaders)
    width = config.fragment_width(len(rights), graph)
    epilogue = config.epilogue(graph, inputs, outputs, reduced, (m, n), width, working)
    wait_for_previous_kernel()

    for tile in scheduler.tiles():
        products = mainloop.run(ring, tile, **multiplying)
        epilogue.prefetch(products.region)
        epilogue.store(products)
