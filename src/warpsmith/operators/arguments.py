"""What to compute, and on which tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..runtime.frameworks import Device, Framework, common
from ..runtime.simulator import Simulator
from .operand import DenseTensor, Operand, as_operand
from .targets import TargetSm
from .tensors import NumericLike, TensorWrapper, to_cutlass_type
from .views import ADVICE

if TYPE_CHECKING:
    from .epilogue_arguments import EpilogueArguments


class PerformanceControls:
    """The base for run-time tuning knobs. The built-in operators take `GemmControls`."""


@dataclass
class RuntimeArguments:
    """In a dataclass derived from this, operands and fields annotated `TensorLike` or `NumericLike` are converted."""

    performance: PerformanceControls | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        kind: Any = type(self)
        for name, words in _annotations(kind):
            value = getattr(self, name, None)
            convert = next((_CONVERTERS[word] for word in _CONVERTERS if word in words), None)
            if isinstance(value, Operand):
                setattr(self, name, value.wrapped(name))
            # An annotation such as `TensorLike | float` or `list[TensorLike]` allows some values as they are.
            elif convert and value is not None and type(value).__name__ not in words:
                setattr(self, name, convert(value, name))

    def named_tensors(self) -> dict[str, TensorWrapper]:
        """Every tensor but the epilogue's, under a name such as "A" or "B.scale"."""
        return dict(_tensors_in(self, ""))

    def placement(self) -> tuple[Framework, Device] | None:
        """The one framework and device of the tensors, if there are any. Raises unless they could run together."""
        arrays = {name: tensor.runtime_tensor for name, tensor in self.named_tensors().items()}
        return common(arrays) if arrays else None

    def device_target(self) -> TargetSm | None:
        """What the first tensor's GPU is, or for a host tensor the simulator. None if there is no real tensor."""
        tensor = next(iter(self.named_tensors().values()), None)
        if tensor is None or tensor.is_fake:
            return None
        device = tensor.device
        return TargetSm(cc=device.arch.cc if isinstance(device, Simulator) else device.cc)


_CONVERTERS: dict[str, Callable[[Any, str], Any]] = {
    "Operand": as_operand,
    "DenseTensor": as_operand,
    "TensorLike": lambda tensor, name: TensorWrapper(tensor, name=name),
    "NumericLike": to_cutlass_type,
}


@cache
def _annotations(kind: Any) -> list[tuple[str, set[str]]]:
    """The words in each field's annotation. Evaluating it instead would fail on names that only a type checker sees."""
    return [(each.name, set(re.findall(r"\w+", str(each.type)))) for each in fields(kind)]


def _tensors_in(holder: object, prefix: str) -> Iterator[tuple[str, TensorWrapper]]:
    for name, value in vars(holder).items():
        if isinstance(value, TensorWrapper):
            yield prefix + name, value
        elif isinstance(value, DenseTensor):
            yield prefix + name, value.wrapper
        elif isinstance(value, Operand):
            yield from _tensors_in(value, f"{prefix}{name}.")


class GemmProblemSize(NamedTuple):
    M: int
    N: int
    K: int
    L: int


@dataclass
class GemmArguments(RuntimeArguments):
    """out = A @ B, for A of (M, K), B of (K, N) and out of (M, N).

    For a batch, A and out have a leading L, and so has B unless it is shared. Each is a tensor or an `Operand`.
    """

    A: Any
    B: Any
    out: Any
    accumulator_type: NumericLike
    epilogue: EpilogueArguments | None = None

    def __post_init__(self) -> None:
        # This runs on every call, so it names its fields and leaves reflection to subclasses.
        self.A, self.B, self.out = as_operand(self.A, "A"), as_operand(self.B, "B"), as_operand(self.out, "out")
        self.accumulator_type = to_cutlass_type(self.accumulator_type, "accumulator_type")
        if type(self) is not GemmArguments:
            super().__post_init__()
        a, b, out = shape_of(self.A), shape_of(self.B), shape_of(self.out)
        if not (
            2 <= len(b) <= len(a) <= 3 and a[-1] == b[-2] and out == (*a[:-1], b[-1]) and (len(b) == 2 or b[0] == a[0])
        ):
            raise ValueError(_mismatch(a, b, out))
        if self.epilogue is not None:
            self.epilogue = bound_epilogue(self.epilogue, out)

    @property
    def problem_size(self) -> GemmProblemSize:
        *batch, m, n = shape_of(self.out)
        return GemmProblemSize(m, n, shape_of(self.A)[-1], batch[0] if batch else 1)


def shape_of(operand: Any) -> tuple[int, ...]:
    """`operand.shape`, without the cost of forwarding in the usual case."""
    return operand.tensor.shape if type(operand) is DenseTensor else operand.shape  # type: ignore[no-any-return]


def bound_epilogue(
    epilogue: EpilogueArguments,
    out_shape: tuple[int, ...],
    groups: int | None = None,
    advice: str = ADVICE,
    rank: int = 0,
) -> EpilogueArguments:
    if not hasattr(epilogue, "bound"):
        raise TypeError(f"`epilogue` must be an EpilogueArguments, not {type(epilogue).__name__}; wrap it in one")
    return epilogue.bound(out_shape, groups, advice, rank)


def _mismatch(a: tuple[int, ...], b: tuple[int, ...], out: tuple[int, ...]) -> str:
    for name, shape, modes in (("A", a, "M, K"), ("B", b, "K, N"), ("out", out, "M, N")):
        if len(shape) not in (2, 3):
            return f"`{name}` must have rank 2 or 3, as ({modes}) or (L, {modes}), and has shape {shape}; reshape it"
    shapes = f"`A` is {a}, `B` is {b} and `out` is {out}"
    if len(a) != len(out) or len(b) > len(a):
        return f"the ranks differ: {shapes}. Give all three a batch axis, or none, or all but a shared `B`"
    if a[-1] != b[-2]:
        advice = "; pass the transpose of an (N, K) weight" if a[-1] == b[-1] else ""
        return f"K differs: {shapes}. `A` must be (M, K) and `B` (K, N){advice}"
    if len(b) == 3 and a[0] != b[0]:
        return f"the batch sizes differ: {shapes}. To share one `B`, leave out its batch axis"
    what = "M" if out[-2] != a[-2] else "N" if out[-1] != b[-1] else "the batch size"
    return f"{what} differs: {shapes}. `out` must be {(*a[:-1], b[-1])}"
