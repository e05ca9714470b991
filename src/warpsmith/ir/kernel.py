"""A whole kernel: its body, and all that a launch must know.

Launch logic is part of the same trace. The grid, the tensor maps and any value marked for the host are pure
expressions of the arguments, which `evaluate` works out before the launch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..arch import Arch
from ..dtypes import DType, i32, u32, u64
from .messages import Message
from .statements import Block, Compute
from .values import Constant, Value


class Buffer(Value):
    """The address of an allocation in shared memory."""

    def __init__(self, size: int, alignment: int, name: str | None = None) -> None:
        super().__init__(u32, name=name)
        self.size = size
        self.alignment = alignment
        self.offset = 0
        """From the start of the block's shared memory; set when the trace ends."""
        self.origin = self


class TensorArgument(Value):
    """The address of a tensor in global memory, with the values that receive its shape and strides."""

    def __init__(self, name: str, element: DType, shape: tuple[Value, ...], strides: tuple[Value, ...]) -> None:
        super().__init__(u64, name=name)
        self.element = element
        self.shape = shape
        self.strides = strides
        self.origin = self


class Walk(NamedTuple):
    """In im2col mode: the pixels that a copy passes through, along each axis between the channels and the images."""

    lower: tuple[int, ...]
    """The first coordinate."""
    upper: tuple[Any, ...]
    """How far the last lies beyond the tensor's last."""
    steps: tuple[int, ...]


class TensorMapFields(NamedTuple):
    """A tensor map for one launch, as the driver's encoder and the simulator take it. Axis 0 is contiguous."""

    address: int
    element: DType
    """With e2m1, extents count those, and each 16 of them are padded to 16 bytes as they land."""
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    box: tuple[int, ...]
    """With a `walk`, its channels and its pixels."""
    swizzle: int
    walk: Walk | None = None


class TensorMap(Value):
    """The address of a TMA descriptor, which the host builds and passes by value."""

    def __init__(
        self,
        tensor: TensorArgument,
        shape: tuple[Value, ...],
        strides: tuple[Value, ...],
        box: tuple[int, ...],
        swizzle: int,
        walk: Walk | None = None,
        element: DType | None = None,
    ) -> None:
        super().__init__(u64, name=f"{tensor.name}_map")
        self.tensor = tensor
        self.element = element or tensor.element
        self.shape = shape
        self.strides = strides
        self.box = box
        self.swizzle = swizzle
        self.walk = walk
        self.origin = tensor

    def fields(self, arguments: Mapping[Value, Any]) -> TensorMapFields:
        element = self.element
        shape = tuple(evaluate(extent, arguments) for extent in self.shape)
        strides = tuple(evaluate(stride, arguments) * element.itemsize for stride in self.strides)
        walk = self.walk and self.walk._replace(upper=tuple(evaluate(x, arguments) for x in self.walk.upper))
        return TensorMapFields(arguments[self.tensor], element, shape, strides, self.box, self.swizzle, walk)


@dataclass(eq=False)
class Kernel:
    name: str
    arch: Arch
    arguments: list[Value] = field(default_factory=list)
    """What the caller passes, in order: tensors and scalars."""
    parameters: list[Value] = field(default_factory=list)
    """What the host hands to the device: only the values that the body uses."""
    buffers: list[Buffer] = field(default_factory=list)
    body: Block = field(default_factory=list)
    grid: tuple[Value, ...] = ()
    threads: int = 0
    cluster: int = 1
    fallback_cluster: int | None = None
    """With one, `cluster` is only preferred: the device may run any cluster's blocks as several of this size."""
    blocks_per_sm: int | None = None
    """How many an SM's registers must have room for."""
    cooperative: bool = False
    """All its blocks run at once, so any may wait for any other."""
    resident_blocks: Value = field(default_factory=lambda: Value(i32, name="resident_blocks"))
    """How many blocks of this kernel the device holds at once. The device provides it."""
    overlaps_launch: bool = False
    """It waits for the previous kernel by itself, and so may start before that one ends."""
    fixes_registers: bool = False
    """Its roles trade registers, which needs the whole register file of an SM."""
    messages: list[Message] = field(default_factory=list)
    """One for each `print` that was traced."""
    log: Value = field(default_factory=lambda: Value(u64, name="print_log"))
    """Where its messages go. The device provides it at each launch, and only a kernel that prints takes it."""

    @property
    def shared_bytes(self) -> int:
        return max((buffer.offset + buffer.size for buffer in self.buffers), default=0)


def evaluate(value: Value, arguments: Mapping[Value, Any]) -> Any:
    """Work out on the host a value that depends on nothing but `arguments`."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value.definition, Compute):
        operands = (evaluate(operand, arguments) for operand in value.definition.operands)
        return value.definition.operation.meaning(*operands)
    return arguments[value]
