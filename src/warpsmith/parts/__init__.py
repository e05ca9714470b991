"""The parts that kernels are assembled from. Each is an ordinary Python object that traces code when it is used."""

from .cluster import Cluster, Share
from .cluster_split_k import ClusterSplitKScheduler
from .conv_loaders import FilterLoader, HaloLoader, Im2colLoader
from .conversion import Conversion, ConvertingPipeline
from .dequantizing_loader import DequantizingLoader
from .epilogue import Epilogue
from .fragment_reader import FragmentReader
from .gathering_loader import GatheringLoader
from .grouped_scheduler import GroupedClusterSplitKScheduler, GroupedScheduler, Offsets, Sizes
from .indexed import Indexed
from .loaders import CopyLoader, MatrixLoader, SideBySide, TmaLoader
from .mainloop import RegisterMainloop, SteppedMainloop, WgmmaMainloop
from .mma_mainloop import MmaMainloop
from .multistage import Multistage
from .parallel_split_k import ParallelSplitKScheduler
from .phase_scheduler import PhaseScheduler
from .pipeline import Loader, Pipeline, Slot
from .producer import produce
from .prologue import Prologue
from .quantized import Quantized
from .quantized_loader import QuantizedLoader, WideningConversion
from .quantized_mainloops import PromotingMainloop, WideningMainloop
from .region import Accumulator, Fragment, Region
from .scheduler import PersistentScheduler, Tile
from .shared_tile import SharedTile
from .simt_mainloop import SimtMainloop
from .split_k import SplitKScheduler, StreamKScheduler
from .stores import DirectStore, LineStore, RowStore, Staging, TmaStore
from .teams import Cooperative, PingPong
from .thread_loader import ThreadLoader
from .tile_per_block import TilePerBlock
from .unfolded import Unfolded
from .unfolding_loader import PrologueConversion, UnfoldingLoader
from .warp_mainloop import WarpMainloop

__all__ = [
    "Accumulator", "Cluster", "ClusterSplitKScheduler", "Conversion", "ConvertingPipeline", "Cooperative", "CopyLoader",
    "DequantizingLoader", "DirectStore", "Epilogue", "FilterLoader", "Fragment", "FragmentReader", "GatheringLoader",
    "GroupedClusterSplitKScheduler", "GroupedScheduler", "HaloLoader", "Im2colLoader", "Indexed", "LineStore",
    "Loader", "MatrixLoader", "MmaMainloop", "Multistage",
    "Offsets", "ParallelSplitKScheduler", "PersistentScheduler",
    "PhaseScheduler", "PingPong", "Pipeline", "Prologue", "PrologueConversion", "PromotingMainloop", "Quantized",
    "QuantizedLoader", "Region", "RegisterMainloop", "RowStore", "Share", "SharedTile", "SideBySide", "SimtMainloop",
    "Sizes", "Slot", "SplitKScheduler", "Staging", "SteppedMainloop", "StreamKScheduler", "ThreadLoader", "Tile",
    "TilePerBlock", "TmaLoader", "TmaStore", "Unfolded", "UnfoldingLoader", "WarpMainloop", "WgmmaMainloop",
    "WideningConversion", "WideningMainloop", "produce",
]  # fmt: skip
