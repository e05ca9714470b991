"""The configurations that are on offer for complex numbers and quaternions, largest tile first.

`stored` is the type of a whole element, or else that of each of two planes.
"""

from dataclasses import replace
from functools import partial

from ...dtypes import DType
from ...kernels.complex_config import ComplexConfig
from ...kernels.general_config import GeneralConfig
from ...parts import Cluster, Epilogue, GroupedScheduler, SplitKScheduler, TilePerBlock
from ...parts.hypercomplex.epilogue import InterleavedEpilogue
from ...parts.hypercomplex.warp_mainloops import ComplexMmaMainloop, HypercomplexSimtMainloop
from ...parts.hypercomplex.wgmma_mainloops import InterleavedMainloop, PlanarMainloop
from ...parts.precision import F32, HALF, TF32, TF32X3, Precision

_planar = partial(ComplexConfig, mainloop=PlanarMainloop)
_interleaved = partial(ComplexConfig, mainloop=InterleavedMainloop, staging=0, epilogue=InterleavedEpilogue)

_WGMMA = {
    HALF: (
        _planar((256, 256, 64), 2, Cluster(2, 1), stages=3),
        _planar((128, 256, 64), 1, stages=4),
        _planar((128, 128, 64), 1, stages=6, scheduler=SplitKScheduler),
    ),
    TF32: (
        _interleaved((128, 128, 16), 2, Cluster(2, 1), stages=4),
        _interleaved((64, 64, 16), 1, stages=6, scheduler=SplitKScheduler),
    ),
    TF32X3: (
        _interleaved((128, 64, 16), 2, Cluster(1, 2), stages=5),
        _interleaved((64, 64, 16), 1, stages=6, scheduler=SplitKScheduler),
    ),
}


def for_wgmma(stored: DType, precision: Precision, is_list: bool) -> list[ComplexConfig]:
    """For planes of 16-bit floats, and for interleaved complex64 on tensor cores."""
    configs = _WGMMA.get(precision, ()) if precision is HALF or stored.parts > 1 else ()
    converted = (stored.parts > 1) * precision.terms * stored.itemsize
    fitted = [replace(x, precision=precision, converted_bytes=converted * x.tile[1] * x.tile[2]) for x in configs]
    return [replace(x, scheduler=GroupedScheduler, cluster=Cluster(), copies=True) if is_list else x for x in fitted]


def for_any_card(stored: DType, precision: Precision, is_list: bool) -> list[GeneralConfig]:
    planes, epilogue = (2, Epilogue) if stored.parts == 1 else (1, InterleavedEpilogue)
    mainloop = HypercomplexSimtMainloop if precision is F32 else ComplexMmaMainloop
    line, scheduler = 128 // (stored.itemsize * planes), GroupedScheduler if is_list else TilePerBlock

    def config(m: int, n: int, k: int, warps: tuple[int, int], stages: int, blocks: int) -> GeneralConfig:
        tile = m, n * planes, k
        return GeneralConfig(precision, mainloop, tile, warps, stages, blocks, scheduler=scheduler, epilogue=epilogue)

    if stored.parts == 4:
        return [config(32, 64, 8, (2, 2), 3, 3), config(32, 32, 8, (2, 1), 3, 4)]
    if precision is F32:
        return [config(64, 128, 8, (2, 2), 3, 2), config(32, 32, 8, (2, 1), 4, 4)]
    # Terms, and a list's layouts, take the room that a warp's 32 x 32 sums would need.
    is_crowded = precision.terms > 1 or is_list
    large = config(64, 64, line, (4, 2), 4, 1) if is_crowded else config(64, 64, line, (2, 2), 3, 2)
    return [large, config(32, 32, line, (2, 2), 4, 2)]
