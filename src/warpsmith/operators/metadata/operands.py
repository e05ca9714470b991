"""What an operator asks of all its operands together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from ...dtypes import DType
from ..arguments import GemmArguments
from ..conv_arguments import ConvArguments
from ..grouped import IndexPtrGroupedGemmArguments
from ..scaled import ScaledOperand
from ..status import Status
from ..tensors import to_cutlass_type


class OperandsMetadata(ABC):
    @abstractmethod
    def supports(self, args: Any) -> Status: ...


@dataclass(unsafe_hash=True)
class GemmOperandsMetadata(OperandsMetadata):
    """`A`, `B` and `out` are `OperandConstraints`."""

    A: Any
    B: Any
    out: Any
    accumulator_type: DType

    def __post_init__(self) -> None:
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")

    def supports(self, args: Any) -> Status:
        if not isinstance(args, GemmArguments):
            return Status.fail(f"the arguments must be GemmArguments, not {type(args).__name__}")
        status = check_operands(self, args, ("A", "B", "out"))
        for name, operand, k_axis in (("A", args.A, -1), ("B", args.B, -2)):
            if status and isinstance(operand, ScaledOperand):
                status = operand.check_scale_count(name, k_axis)
        return status


@dataclass(unsafe_hash=True)
class IndexPtrGroupedGemmOperandsMetadata(OperandsMetadata):
    """`A`, `B`, `out` and `offsets` are `OperandConstraints`."""

    A: Any
    B: Any
    out: Any
    offsets: Any
    offsets_along: str
    accumulator_type: DType

    def __post_init__(self) -> None:
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")

    def supports(self, args: Any) -> Status:
        if not isinstance(args, IndexPtrGroupedGemmArguments):
            return Status.fail(f"the arguments must be IndexPtrGroupedGemmArguments, not {type(args).__name__}")
        if args.offsets_along != self.offsets_along:
            return Status.fail(f"`offsets_along` is {args.offsets_along!r}, and must be {self.offsets_along!r}")
        return check_operands(self, args, ("A", "B", "out", "offsets"))


@dataclass(unsafe_hash=True)
class GroupedGemmOperandsMetadata(IndexPtrGroupedGemmOperandsMetadata):
    """Groups along M."""

    offsets_along: str = field(default="m", init=False)


@dataclass(unsafe_hash=True)
class ConvOperandsMetadata(OperandsMetadata):
    """`A`, `B` and `out` are `OperandConstraints`."""

    A: Any
    B: Any
    out: Any
    accumulator_type: DType
    direction: str

    def __post_init__(self) -> None:
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")

    def supports(self, args: Any) -> Status:
        if not isinstance(args, ConvArguments):
            return Status.fail(f"the arguments must be ConvArguments, not {type(args).__name__}")
        if args.direction != self.direction:
            return Status.fail(f"`direction` is {args.direction!r}, and must be {self.direction!r}")
        return check_operands(self, args, ("A", "B", "out"))


def check_operands(metadata: Any, args: Any, names: tuple[str, ...]) -> Status:
    for name in names:
        if not (status := getattr(metadata, name).supports(getattr(args, name))):
            return Status.fail(f"`{name}` {status.error}")
    if args.accumulator_type is not metadata.accumulator_type:
        return Status.fail(f"`accumulator_type` is {args.accumulator_type}, and must be {metadata.accumulator_type}")
    return Status.success()
