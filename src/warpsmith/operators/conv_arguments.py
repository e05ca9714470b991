"""The arguments of a convolution, or of one of its gradients."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..parts.epilogue.functions import ACTIVATIONS
from .arguments import RuntimeArguments, bound_epilogue, shape_of
from .geometry import DIRECTIONS, Direction, Geometry, Shapes, with_channels_first
from .operand import as_dense, as_operand
from .scaled import ScaledOperand
from .tensors import NumericLike, to_cutlass_type
from .views import Shape

if TYPE_CHECKING:
    from .epilogue_arguments import EpilogueArguments

_ROLES = {"fprop": ("A", "B", "out"), "dgrad": ("out", "B", "A"), "wgrad": ("B", "out", "A")}
"""Which tensors are shaped as the forward convolution's input, filter and output."""


@dataclass
class ConvArguments(RuntimeArguments):
    """Images are (N, C, *spatial) or (C, *spatial), and filters (K, C / groups, *spatial), with any strides.

    | `direction` | `A`                   | `B`        | `out`                 |
    |-------------|-----------------------|------------|-----------------------|
    | "fprop"     | the input             | the filter | the output            |
    | "dgrad"     | the output's gradient | the filter | the input's gradient  |
    | "wgrad"     | the output's gradient | the input  | the filter's gradient |

    The other keywords are those of `conv2d`, and the geometry is the forward convolution's in every direction. A
    transposed convolution is a "dgrad". The `input_` keywords transform `A`, but in a "wgrad" `B`. `out` may be a
    `ScaledOperand`, whose shape then has the channels last.
    """

    A: Any
    B: Any
    out: Any
    accumulator_type: NumericLike
    epilogue: EpilogueArguments | None = None
    _: KW_ONLY
    direction: Direction = "fprop"
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    input_scale: Any = None
    input_bias: Any = None
    input_activation: str | None = None

    def __post_init__(self) -> None:
        self.A, self.B, self.out = as_operand(self.A, "A"), as_operand(self.B, "B"), as_operand(self.out, "out")
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")
        for name, given in self.factors.items():
            setattr(self, name, as_dense(given, name).wrapped(name))
        if type(self) is not ConvArguments:
            super().__post_init__()
        _check_name("direction", self.direction, DIRECTIONS)
        geometry = Geometry.of("fprop", self.stride, self.padding, self.dilation, self.groups)
        _, self.stride, self.padding, self.dilation, self.groups, *_ = geometry
        self._check_prologue(shapes := self.problem_size)
        if self.epilogue is not None:
            advice = f"A value for each channel is {(shapes.result(self.direction)[1], *[1] * len(shapes.windows))}"
            self.epilogue = bound_epilogue(self.epilogue, self._shape("out"), advice=advice, rank=len(shapes.windows))

    @property
    def problem_size(self) -> Shapes:
        """The forward convolution's `input`, `filter` and `output`, with a batch axis; its `windows`; its `groups`."""
        given = [self._shape(name) for name in _ROLES[self.direction]]
        return _shapes(self.direction, (self.stride, self.padding, self.dilation, self.groups), *given)

    @property
    def factors(self) -> dict[str, Any]:
        """Those of `input_scale` and `input_bias` that are given."""
        return {name: x for name in ("input_scale", "input_bias") if (x := getattr(self, name)) is not None}

    def _shape(self, name: str) -> Shape:
        """With the channels before the spatial axes, whose number a dense operand shows."""
        shape = shape_of(operand := getattr(self, name))
        if name != "out" or not isinstance(operand, ScaledOperand):
            return shape
        return with_channels_first(shape, len(shape if self.direction == "wgrad" else shape_of(self.B)) - 2)

    def _check_prologue(self, shapes: Shapes) -> None:
        if self.input_activation is not None:
            _check_name("input_activation", self.input_activation, ACTIVATIONS)
        channels, image = shapes.operands(self.direction)[0][1], "B" if self.direction == "wgrad" else "A"
        for name, x in self.factors.items():
            if x.shape != (channels,):
                raise ValueError(f"`{name}` is {x.shape}, and must be ({channels},): one for each channel of `{image}`")


def _check_name(label: str, given: object, names: tuple[str, ...]) -> None:
    if not (isinstance(given, str) and given in names):
        raise ValueError(f"`{label}` must be one of {', '.join(map(repr, names))}, not {given!r}")


@lru_cache(maxsize=1024)
def _shapes(direction: Direction, steps: tuple[Any, ...], *given: Shape) -> Shapes:
    """`steps` are the stride, padding, dilation and groups, and `given` is in the order of `_ROLES`."""
    source, weight, (label, shape) = zip(_ROLES[direction], given, strict=True)
    roles = f"In {direction}, `{source[0]}` is like the input, `{weight[0]}` the filter and `{label}` the output"
    try:
        shapes = Geometry.of("fprop", *steps).shapes(source, weight)
    except ValueError as error:
        raise ValueError(f"{error}. {roles}") from None
    if shape != (wanted := shapes.given_result("fprop")):
        _, stride, dilation, padding, _ = zip(*shapes.windows, strict=True)
        raise ValueError(
            f"`{label}` is {shape}, and must be {wanted}, since `{source[0]}` is {source[1]} and `{weight[0]}` is "
            f"{weight[1]} with {stride=}, {padding=} and {dilation=}. {roles}"
        )
    return shapes
