"""What happens to a convolution's input between memory and the multiplication."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..dtypes import f32, f64
from ..lang import Bundle, Tensor, Value, join
from .epilogue.functions import FUNCTIONS
from .unfolded import Index


@dataclass(frozen=True)
class Prologue(Bundle):
    """`activation(x * scale + bias)`, rounded to the input's type. Each of the three may be None."""

    scale: Any
    bias: Any
    """Both are (channel, group)."""
    activation: str | None

    def fetch(self, channel: Index, group: Index, count: int, wanted: Value | bool) -> Callable[[Value], Value]:
        """Start the loads for `count` channels. The function that it returns transforms their elements."""
        scale, bias = (x and channel_run(x, (channel, group), count, wanted) for x in (self.scale, self.bias))

        def transformed(stored: Value) -> Value:
            working = f64 if stored.dtype is f64 else f32
            values = stored.to(working)
            values = values if scale is None else values * scale.to(working)
            values = values if bias is None else values + bias.to(working)
            if self.activation:
                function = FUNCTIONS[self.activation]
                values = ((working is f64 and function.for_f64) or function.device)(values)
            return values.to(stored.dtype)

        return transformed


def channel_run(tensor: Tensor, first: tuple[Index, ...], count: int, wanted: Value | bool) -> Value:
    """So many elements along its first mode, in the widest loads that it promises. Beyond its end there are zeros."""
    line, width = tensor.at(tensor.layout[0], tensor.layout(first)), min(tensor.vector, count)
    return join(line.load(i, width, (first[0] + i < tensor.shape[0]) & wanted) for i in range(0, count, width))
