"""What the fusions' operators share, whichever kernels they run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from ...runtime.simulator import settings
from ..arguments import RuntimeArguments
from ..builtin import GemmDesignMetadata
from ..builtin_operator import BuiltinOperator, verdict
from ..forms import Form
from ..metadata import GemmOperandsMetadata
from ..offers import offer_for
from ..operator import MetadataFilter, Operator
from ..status import Status
from ..targets import TargetSm
from .arguments import FusedArguments
from .problem import FUSIONS, FusedProblem


@dataclass(unsafe_hash=True)
class FusedOperandsMetadata(GemmOperandsMetadata):
    """`A` is for the first operand, `B` for the others, and `out` for the first result."""

    function: str
    is_grouped: bool

    def supports(self, args: Any) -> Status:
        if getattr(args, "function", None) != self.function:
            return Status.fail(f"the arguments must be FusedArguments for {self.function}")
        problem = args.problem()
        for x, wanted in ((problem.read[0], self.A.dtype), (problem.written[0], self.out.dtype)):
            if x.array.dtype is not wanted:
                return Status.fail(f"`{x.label}` is {x.array.dtype}, and must be {wanted}")
        if self.is_grouped != ("offsets" in problem.matrices):
            return Status.fail("it needs `offsets`" if self.is_grouped else "it takes no `offsets`")
        return Status.success()


@dataclass(unsafe_hash=True, kw_only=True)
class FusedDesignMetadata(GemmDesignMetadata):
    """Its `form` is in any layout, and has the types of the operands and of the first result."""

    function: str

    @classmethod
    def around(cls, gemm: GemmDesignMetadata, /, **own: Any) -> Self:
        """With all that the design of its first product has."""
        return cls(**{x.name: getattr(gemm, x.name) for x in fields(GemmDesignMetadata)}, **own)

    def operands(self) -> FusedOperandsMetadata:
        gemm: Any = self.form.operands()
        return FusedOperandsMetadata(
            gemm.A, gemm.B, gemm.out, gemm.accumulator_type, self.function, bool(self.form.groups)
        )

    def subject(self) -> str:
        return ".".join([self.form.types, *[f"groups_{self.form.groups}"] * bool(self.form.groups)])


class FusedOperator(BuiltinOperator[FusedProblem]):
    @staticmethod
    def _problem(args: FusedArguments) -> FusedProblem:
        return args.problem()

    @classmethod
    @abstractmethod
    def of_form(
        cls, kind: type[FusedProblem], form: Form, problem: FusedProblem | None, cc: int | None, every: bool
    ) -> Sequence[FusedOperator]:
        """Those made for a card of that compute capability, or for any. `every` adds those that are off the menu.

        With a `problem`, it may leave out those that could not be the best for it.
        """

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, FusedArguments)
        try:
            form = (problem := args.problem()).form
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        return verdict(cls.of_form(type(problem), form, None, None, every=False), form, args)

    @classmethod
    def _generate_operators(
        cls, metadata_filter: MetadataFilter, epilogue_args: Any, target_sm: TargetSm | None, args: Any
    ) -> Iterable[Operator]:
        if args is None and epilogue_args is None:
            usual = ((kind, x, offer_for({"a": x, "b": x})) for kind in FUSIONS.values() for x in kind.TYPES)
            forms = [
                (kind, Form(x, x, kind.result_types("out", x)[0], offer.precisions[0])) for kind, x, offer in usual
            ]
            return (x for asked in forms for x in cls.of_form(*asked, None, None, every=False))
        if not isinstance(args, FusedArguments):
            return []
        try:
            return cls.of_form(type(problem := args.problem()), problem.form, problem, None, every=False)
        except (TypeError, ValueError):
            return []

    @staticmethod
    def _key_and_values(args: Any) -> tuple[Hashable, list[Any]]:
        layouts = ((name, getattr(x, "key", None)) for name, x in args.given.items())
        return (args.function, args.options, args.performance, settings.get(), *layouts), [*args.given.values()]

    @staticmethod
    def _written(args: Any) -> Sequence[str]:
        return [x.label for x in args.problem().written]

    @staticmethod
    def _check(problem: FusedProblem) -> None:
        if problem.controls.batch_invariant:
            raise ValueError(f"{problem.FUNCTION} has no `batch_invariant` form; leave that out")
