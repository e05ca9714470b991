"""What the built-in convolution operators share, whichever kernel they run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..runtime.overlap import Argument
from ..runtime.simulator import settings
from .arguments import RuntimeArguments
from .builtin import GemmDesignMetadata
from .builtin_operator import BuiltinOperator, verdict
from .conv_arguments import ConvArguments
from .conv_problem import ConvProblem
from .forms import Form
from .geometry import DIRECTIONS, Direction
from .limits import check_conv
from .metadata import ConvOperandsMetadata, EpilogueMetadata
from .operand import DenseTensor
from .operator import MetadataFilter, Operator
from .quantized_outputs import format_of
from .scaled import ScaledOperand
from .slots import conv_problem, conv_slots, slot_values
from .status import Status
from .targets import TargetSm


@dataclass(unsafe_hash=True, kw_only=True)
class ConvDesignMetadata(GemmDesignMetadata):
    """Its `form` is in any layout, and has the types of a `ConvProblem`'s `a` and `b`."""

    direction: Direction

    def operands(self) -> ConvOperandsMetadata:
        gemm: Any = self.form.operands()
        a, b = (gemm.B, gemm.A) if self.direction == "wgrad" else (gemm.A, gemm.B)
        return ConvOperandsMetadata(a, b, gemm.out, gemm.accumulator_type, self.direction)

    def subject(self) -> str:
        return f"{self.direction}.{self.form.types}"


class BuiltinConv(BuiltinOperator[ConvProblem]):
    _problem = staticmethod(conv_problem)
    _check = staticmethod(check_conv)

    @classmethod
    @abstractmethod
    def of_form(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> list[BuiltinConv]:
        """Those made for a card of that compute capability, or for any. `every` adds those that are off the menu."""

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, ConvArguments)
        try:
            form = _form_asked(args)
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        epilogue = None if args.epilogue is None else EpilogueMetadata(args.epilogue)
        return verdict(cls.of_form(form, args.direction, epilogue, None, every=False), form, args)

    @classmethod
    def _generate_operators(
        cls, metadata_filter: MetadataFilter, epilogue_args: Any, target_sm: TargetSm | None, args: Any
    ) -> Iterable[Operator]:
        epilogue = None if epilogue_args is None else EpilogueMetadata(epilogue_args)
        return (x for asked in _forms(args) for x in cls.of_form(*asked, epilogue, None, every=False))

    @staticmethod
    def _key_and_values(args: Any) -> tuple[Hashable, list[Any]]:
        epilogue, geometry = args.epilogue, (args.direction, args.stride, args.padding, args.dilation, args.groups)
        tensors = [x and x.key for x in (args.A, args.B, args.out, args.input_scale, args.input_bias, epilogue)]
        others = args.input_activation, args.accumulator_type, args.performance, settings.get()
        key: Any = type(args), *geometry, *tensors, *others
        return key, slot_values(conv_slots(args))


def form_of(problem: ConvProblem, out: Argument | None) -> Form:
    """Raises TypeError or ValueError if no operator takes it."""
    return Form.of_kinds(problem.kinds, out, problem.out_format, problem.controls.precision)


def _form_asked(args: ConvArguments) -> Form:
    for name, kinds in (("A", DenseTensor), ("B", DenseTensor), ("out", DenseTensor | ScaledOperand)):
        if not isinstance(operand := getattr(args, name), kinds):
            raise TypeError(f"`{name}` is a {type(operand).__name__}, and a convolution takes a dense tensor there")
    problem, out_format = conv_problem(args), format_of(args.out) if isinstance(args.out, ScaledOperand) else None
    out = Argument("out", 2, args.out.tensor.array)
    return Form.of_kinds(problem.kinds, out, out_format, problem.controls.precision)


def _forms(args: object) -> Iterable[tuple[Form, Direction]]:
    """With `args`, only the one that might take them."""
    if args is None:
        return product((form for form in Form.every(None, ["any"]) if form.has_layouts), DIRECTIONS)
    try:
        return [(_form_asked(args), args.direction)] if isinstance(args, ConvArguments) else []
    except (TypeError, ValueError):
        return []
