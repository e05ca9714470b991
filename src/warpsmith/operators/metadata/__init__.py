"""What an operator accepts and how it is built, as plain values that a filter can read.

They compare and hash by value. They are not frozen, because a plain `@dataclass` could not then derive from them.
"""

from .constraints import DenseTensorConstraints, OperandConstraints, ScaledOperandConstraints
from .design import (
    BLASDesignMetadata,
    CLCDynamicPersistentTileSchedulerMetadata,
    DesignMetadata,
    Sm100DesignMetadata,
    Sm107DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
    TileSchedulerMetadata,
)
from .epilogue import EpilogueMetadata
from .operands import (
    ConvOperandsMetadata,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    IndexPtrGroupedGemmOperandsMetadata,
    OperandsMetadata,
)
from .operator import OperatorMetadata

__all__ = [
    "BLASDesignMetadata", "CLCDynamicPersistentTileSchedulerMetadata", "ConvOperandsMetadata", "DenseTensorConstraints",
    "DesignMetadata", "EpilogueMetadata", "GemmOperandsMetadata", "GroupedGemmOperandsMetadata",
    "IndexPtrGroupedGemmOperandsMetadata", "OperandConstraints", "OperandsMetadata", "OperatorMetadata",
    "ScaledOperandConstraints", "Sm100DesignMetadata", "Sm107DesignMetadata", "StaticPersistentTileSchedulerMetadata",
    "TileSchedulerMetadata",
]  # fmt: skip
