"""What the built-in GEMM operators share, whichever kernel they run."""

from __future__ import annotations

import hashlib
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from ..arch import Arch
from ..kernels import add_planes
from ..parts import ParallelSplitKScheduler, PersistentScheduler
from ..parts.epilogue import Graph
from ..runtime.overlap import Argument
from ..runtime.simulator import settings
from . import bands, cost
from .arguments import GemmArguments, RuntimeArguments
from .builtin_operator import BuiltinOperator, verdict
from .controls import GemmControls
from .forms import Form
from .grouped import IndexPtrGroupedGemmArguments
from .limits import check
from .matrices import batched
from .metadata import BLASDesignMetadata, EpilogueMetadata, OperandsMetadata, OperatorMetadata
from .operand import DenseTensor
from .operator import MetadataFilter, Operator
from .plans import Launches
from .problem import GemmProblem
from .scaled import ScaledOperand
from .schedule import Config, GemmLaunches
from .slots import gemm_problem, gemm_values
from .status import Status
from .targets import TargetSm

_MAX_PLANE = 2**21
"""Elements. Two products of f64 then take 32 MiB."""


@dataclass(unsafe_hash=True, kw_only=True)
class GemmDesignMetadata(BLASDesignMetadata):
    form: Form
    scheduler: type[PersistentScheduler]

    def supports(self, args: Any) -> Status:
        if not isinstance(args.performance, GemmControls | None):
            return Status.fail(f"`performance` must be GemmControls or None, not {type(args.performance).__name__}")
        asked, own = args.performance and args.performance.precision, self.form.precision.name
        if asked == own or (asked is None and self.form.is_default):
            return Status.success()
        return Status.fail(f"it multiplies in {own}; ask for that with `performance=GemmControls(precision={own!r})`")

    def operands(self) -> OperandsMetadata:
        return self.form.operands()

    def subject(self) -> str:
        """What it computes, as its operator's name says it."""
        return str(self.form)


class BuiltinGemm(BuiltinOperator[GemmProblem]):
    _problem = staticmethod(gemm_problem)
    _check = staticmethod(check)
    LAUNCHES: ClassVar[type[GemmLaunches]] = GemmLaunches

    @classmethod
    @abstractmethod
    def forms(cls, args: GemmArguments | None) -> Iterator[Form]:
        """Those that the family tells apart."""

    @classmethod
    @abstractmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        """Those made for a card of that compute capability, or for any. `every` adds those that are off the menu."""

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, GemmArguments | IndexPtrGroupedGemmArguments)
        for name in ("A", "B", "out"):
            operand = getattr(args, name)
            if not isinstance(operand, DenseTensor | ScaledOperand):
                return Status.fail(f"`{name}` must be a dense tensor or a ScaledOperand, not {type(operand).__name__}")
        matrix = batched("out", out := args.out.tensor.array, out.shape[:-2], out.shape[-2:])
        try:
            form = Form.of(gemm_problem(args), Argument("out", 2, matrix))
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        epilogue = None if args.epilogue is None else EpilogueMetadata(args.epilogue)
        return verdict(cls.of_form(form, epilogue, None, every=False), form, args)

    @classmethod
    def _generate_operators(
        cls, metadata_filter: MetadataFilter, epilogue_args: Any, target_sm: TargetSm | None, args: Any
    ) -> Iterable[Operator]:
        epilogue = None if epilogue_args is None else EpilogueMetadata(epilogue_args)
        return (operator for form in cls.forms(args) for operator in cls.of_form(form, epilogue, None, every=False))

    @staticmethod
    def _key_and_values(args: Any) -> tuple[Hashable, list[Any]]:
        a, b, out, epilogue = args.A, args.B, args.out, args.epilogue
        if type(args) is GemmArguments and type(a) is type(b) is type(out) is DenseTensor:
            a, b, out = given = [a.tensor, b.tensor, out.tensor]
            if epilogue is not None:
                given += epilogue.tensors.values()
        else:
            given = gemm_values(args)
        key: Any = type(args), a.key, b.key, out.key, args.accumulator_type, args.performance, settings.get()
        if isinstance(args, IndexPtrGroupedGemmArguments):
            key += args.offsets.key, args.offsets_along
        return key if epilogue is None else (*key, epilogue.key), given

    def objection(self, problem: GemmProblem) -> str | None:
        if reason := super().objection(problem):
            return reason
        (m, n, _, batches), controls = problem.size, problem.controls
        if problem.out_format not in (None, self.design.form.out_kind):
            return f"the epilogue's `D` is {problem.out_format}, and `out` is not; pass one ScaledOperand as both"
        if controls.batch_invariant and self.design.scheduler.SPLITS_K:
            return "it splits K, and `batch_invariant` is set"
        if problem.taps and self.design.scheduler.SPLITS_K:
            return "it splits K, which differs from phase to phase"
        if self.design.scheduler is ParallelSplitKScheduler and (m + 3) * (n + 3) * batches > _MAX_PLANE:
            return "it is for small outputs, of which it keeps several copies"
        return None

    @property
    @abstractmethod
    def config(self) -> Config: ...

    def fragment_width(self, graph: Graph) -> int:
        """In which it runs that epilogue on one product."""
        in_planes = self.design.scheduler is ParallelSplitKScheduler
        return add_planes.WIDTH if in_planes else self.config.fragment_width(1, graph)

    @abstractmethod
    def _launches(
        self, problem: GemmProblem, card: Arch, sms: int, earlier: Launches | None = None
    ) -> GemmLaunches: ...

    @property
    def _is_bulk(self) -> bool:
        """Whether no thread touches an operand, which the simulator would have to follow access by access."""
        return False

    @property
    def sums_alike(self) -> bool:
        """Whether it adds up in the same order as the others of its family, whatever their tiles."""
        return False

    def _bands(self, problem: GemmProblem, card: Arch, sms: int) -> list[bands.Band]:
        return bands.split(problem, lambda part: self._launches(part, card, sms))

    def _simulated_seconds(self, problem: GemmProblem) -> float:
        m, n, k, batches = problem.likely_sizes[-1]
        depth = (
            k
            * (self.design.form.precision.operand or problem.a.array.dtype).itemsize
            // 2
            * len(self.design.form.precision.products)
        )
        return cost.simulated_seconds(m, n * len(problem.weights), depth, batches) * (1 if self._is_bulk else 20)


def first_able(problem: GemmProblem, menus: Iterable[Iterable[BuiltinGemm]]) -> list[BuiltinGemm]:
    """Those that can run it, from the first menu that has any. `batch_invariant` may allow only one."""
    offers = ([x for x in menu if not x.objection(problem)] for menu in menus)
    operators = next(filter(None, offers), [])
    is_free = not problem.controls.batch_invariant or all(x.sums_alike and not problem.graph.reduces for x in operators)
    return operators if is_free else operators[:1]


def described(
    family: type[Operator],
    kernel: str,
    target: str,
    design: GemmDesignMetadata,
    traits: list[str],
    epilogue: EpilogueMetadata | None,
) -> OperatorMetadata:
    """Tuning files hold these names, so a name must go on meaning the same configuration."""
    cluster = design.cluster_shape[: 2 + (design.cluster_shape[2] > 1)]
    shapes = ("tile" + "x".join(map(str, design.tile_shape)), "cluster" + "x".join(map(str, cluster)))
    words = [
        "warpsmith",
        kernel,
        design.subject(),
        *shapes,
        *traits,
        *[design.scheduler.NAME] * design.scheduler.SPLITS_K,
    ]
    if epilogue is not None:
        words.append(f"epilogue_{hashlib.sha256(repr(epilogue.graph).encode()).hexdigest()[:8]}")
    return OperatorMetadata(".".join(words), family, [TargetSm(target)], design.operands(), design, epilogue)
