"""From a convolution's arguments to its problem."""

from collections.abc import Callable
from typing import Any

from ..dtypes import DType
from ..operators import views
from ..operators.controls import GemmControls
from ..operators.conv_problem import ConvProblem, offer_of
from ..operators.geometry import with_channels_last
from ..operators.problem import shapes_of
from ..operators.scaled import ScaledOperand
from ..operators.tables import check_table_type
from ..parts import Prologue
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .described import Described
from .recipes import Recipe


class Images(Described):
    def __init__(self, recipe: Recipe, given: tuple[Any, ...]) -> None:
        self.picked: dict[str, tuple[Argument, Array]] = {}
        """By label: the table of an image that is indexed, and the array that lies in memory."""
        super().__init__(recipe, given)

    def problem(self, out_dtype: Any, controls: GemmControls) -> ConvProblem:
        recipe, geometry, (a, b) = self.recipe, self.recipe.geometry, (self.arguments[0], self.arguments[1])
        assert geometry
        shapes = geometry.shapes((a.label, a.array.shape), (b.label, b.array.shape))
        shape, self.rank = shapes.given_result(geometry.direction), len(shapes.windows)
        bias, channels = shapes_of(self.inputs).get("bias"), shape[-1 - self.rank]
        if bias not in (None, (channels,)):
            raise ValueError(f"`bias` is {bias}, and must be ({channels},): one for each channel of the result {shape}")
        factors = {recipe.labels[slot]: self.arguments[slot] for slot in range(2, self.first_input)}
        prologue = Prologue(factors.get("input_scale"), factors.get("input_bias"), geometry.input_activation)
        advice = f"A value for each channel is {(channels, *[1] * self.rank)}"
        frames = views.frames(recipe.graph, shape, shapes_of(self.inputs), advice)
        outputs = self.outputs(shape, frames, offer_of(a, b), out_dtype)
        operands = geometry.direction, shapes, (a, b), prologue if factors or prologue.activation else None
        epilogue = recipe.graph, self.inputs, outputs, recipe.merges
        return ConvProblem.pose(*operands, *epilogue, controls, self.picked, self.encodings)

    def _argument(self, label: str, slot: int, x: Any) -> Argument:
        if type(x) is list or (type(x) is ScaledOperand and slot < self.first_output):
            way_out = "stack it" if type(x) is list else "use `ws.dequantize`, or give int8's scales as `alpha`"
            raise TypeError(f"`{label}` is a {type(x).__name__}, and a convolution takes plain arrays; {way_out}")
        return super()._argument(label, slot, x)

    def _picked(self, whole: Argument, table: Argument, axis: int) -> Argument:
        check_table_type(table)
        (label, slot, array), pixels, rank = whole, table.array.shape, len(table.array.shape)
        lacks_batch = rank <= ((self.recipe.geometry and self.recipe.geometry.rank) or 1)
        if len(array.shape) != 2 or axis not in (0, -2) or lacks_batch or 1 < slot < self.first_input:
            raise ValueError(
                f"`{label}` is {array.shape}, indexed by {pixels} along axis {axis}. In a convolution only an image "
                "can be indexed: as (rows, C), along axis 0, by an (N, *spatial) table of each pixel's row"
            )
        self.picked[label] = table, array
        return whole._replace(
            array=array._replace(shape=(pixels[0], array.shape[1], *pixels[1:]), strides=(0, 1, *[2] * (rank - 1)))
        )

    def _blocked(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return super()._blocked(with_channels_last(shape, self.rank))

    def _fresh(
        self, kept: tuple[int, ...], returned: tuple[int, ...], element: DType, is_whole: bool
    ) -> tuple[tuple[int, ...], Callable[[Any], Any]]:
        if not (is_whole and self._wants_channels_last()):
            return super()._fresh(kept, returned, element, is_whole)
        array, allocator = self.framework.fresh(kept, element, channels_last_order(len(kept), self.rank))
        return array.strides, allocator

    def _wants_channels_last(self) -> bool:
        """Unless the geometry says, they come last if they do in either operand, as in torch."""
        assert self.recipe.geometry
        if (pinned := self.recipe.geometry.channels_last) is not None:
            return pinned
        operands = (self.arguments[slot].array for slot in (0, 1))
        return any(has_channels_last(x.shape, x.strides, self.rank) for x in operands)


def channels_last_order(axes: int, rank: int) -> tuple[int, ...]:
    """Slowest first, for an image or a filter with so many `axes`, of which `rank` are spatial."""
    channels = axes - 1 - rank
    return *range(channels), *range(channels + 1, axes), channels


def has_channels_last(shape: tuple[int, ...], strides: tuple[int, ...], rank: int) -> bool:
    """Where its shape leaves that open, its strides say what was meant. It takes symbolic sizes too."""
    channel, *spatial = (abs(stride) for stride in strides[-1 - rank :])
    if shape[-1 - rank] == 1 and any(n > 1 for n in shape[-rank:]):
        return channel == 1
    return any(0 < channel < stride for stride in spatial)
