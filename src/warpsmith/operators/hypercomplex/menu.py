"""The configurations that are on offer for complex numbers and quaternions, largest tile first."""

from dataclasses import replace
from functools import partial

from ...dtypes import DType
from ...kernels.complex_config import ComplexConfig
from ...kernels.general_config import GeneralConfig
from ...parts import Cluster, Epilogue, SplitKScheduler
from ...parts.hypercomplex.epilogue import InterleavedEpilogue
from ...parts.hypercomplex.warp_mainloops import ComplexMmaMainloop, HypercomplexSimtMainloop
from ...parts.hypercomplex.wgmma_mainloops import InterleavedMainloop, PlanarMainloop
from ...parts.precision import F32, HALF, TF32, TF32X3, Precision


def for_wgmma(stored: DType, precision: Precision) -> list[ComplexConfig]:
    """For planes of 16-bit floats, and for interleaved complex64 on tensor cores."""
    if precision is HALF:
        planar = partial(ComplexConfig, mainloop=PlanarMainloop)
        return [
            planar((256, 256, 64), 2, Cluster(2, 1), stages=3),
            planar((128, 256, 64), 1, stages=4),
            planar((128, 128, 64), 1, stages=6, scheduler=SplitKScheduler),
        ]
    if stored.parts == 1 or precision not in (TF32, TF32X3):
        return []

    def interleaved(m: int, n: int, cluster: Cluster, stages: int) -> ComplexConfig:
        parts = {"mainloop": InterleavedMainloop, "precision": precision, "epilogue": InterleavedEpilogue}
        converted = precision.terms * n * 16 * stored.itemsize
        return ComplexConfig((m, n, 16), m // 64, cluster, stages, converted_bytes=converted, staging=0, **parts)

    # Promotion takes a second accumulator.
    large = interleaved(128, 64, Cluster(1, 2), 5) if precision.promotes else interleaved(128, 128, Cluster(2, 1), 4)
    return [large, replace(interleaved(64, 64, Cluster(), 6), scheduler=SplitKScheduler)]


def for_any_card(stored: DType, precision: Precision) -> list[GeneralConfig]:
    """`stored` is a whole element, or else that of each of two planes."""
    planes, epilogue = (2, Epilogue) if stored.parts == 1 else (1, InterleavedEpilogue)
    mainloop = HypercomplexSimtMainloop if precision is F32 else ComplexMmaMainloop
    line = 128 // (stored.itemsize * planes)

    def config(m: int, n: int, k: int, warps: tuple[int, int], stages: int, blocks: int) -> GeneralConfig:
        return GeneralConfig(precision, mainloop, (m, n * planes, k), warps, stages, blocks, epilogue=epilogue)

    if stored.parts == 4:
        return [config(64, 64, 8, (4, 2), 3, 1), config(32, 32, 8, (2, 1), 3, 4)]
    if precision is F32:
        return [config(64, 128, 8, (2, 2), 3, 2), config(32, 32, 8, (2, 1), 4, 4)]
    return [config(128, 64, line, (4, 2), 4, 1), config(32, 32, line, (2, 2), 4, 2)]
