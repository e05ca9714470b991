"""Which epilogue an operator has fused."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from ...dtypes import DType
from ..scaled import ScaledOperand
from ..status import Status
from ..tensors import TensorWrapper, is_tensor

if TYPE_CHECKING:
    from ..epilogue_arguments import EpilogueArguments


class TensorOutline(NamedTuple):
    """A tensor without its memory."""

    dtype: DType
    shape: tuple[int, ...]
    stride: tuple[int, ...]


def outline(value: Any) -> Any:
    """A number stays as it is."""
    if isinstance(value, ScaledOperand):
        return TensorOutline(*value.elements()[1:])
    if not is_tensor(value):
        return value
    tensor = value if isinstance(value, TensorWrapper) else TensorWrapper(value)
    return TensorOutline(tensor.dtype, tensor.shape, tensor.stride)


class EpilogueMetadata:
    """Two are equal when they compute the same thing. Operators are cached, so this holds only outlines of tensors."""

    def __init__(self, epilogue_args: EpilogueArguments) -> None:
        self.graph: Hashable = epilogue_args.graph
        self.epilogue_fn = epilogue_args.epilogue_fn
        self.tensors = {name: outline(value) for name, value in epilogue_args.tensors.items()}

    @classmethod
    def from_args(cls, epilogue_args: EpilogueArguments) -> EpilogueMetadata:
        return cls(epilogue_args)

    @property
    def parameters(self) -> list[Any]:
        return list(self.tensors.values())

    @property
    def parameter_names(self) -> list[str]:
        return list(self.tensors)

    def supports(self, args: Any) -> Status:
        """`args` is an operation's arguments, or just their epilogue."""
        epilogue = args if hasattr(args, "graph") else getattr(args, "epilogue", None)
        if epilogue is None:
            return Status.fail("the operator has a fused epilogue, and the arguments have none")
        if epilogue.graph != self.graph:
            return Status.fail(
                "the operator was made for a different epilogue; call `get_operators` with these arguments"
            )
        return Status.success()

    def __eq__(self, other: object) -> bool:
        return self.graph == other.graph if isinstance(other, EpilogueMetadata) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.graph)

    def __repr__(self) -> str:
        return f"EpilogueMetadata({', '.join(self.tensors)})"
