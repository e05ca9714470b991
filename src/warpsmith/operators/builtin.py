"""What the built-in GEMM operators share, whichever kernel they run."""

from __future__ import annotations

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from ..arch import Arch
from ..atoms.convert import CUDA_TYPES
from ..dtypes import e8m0
from ..parts import ParallelSplitKScheduler, PersistentScheduler
from ..parts.epilogue.graph import PLAIN, Graph
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device, Framework, common, wait
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Program
from ..runtime.simulator import settings
from . import bands, cost
from .arguments import GemmArguments, RuntimeArguments
from .controls import GemmControls
from .encodings import Encoding, describe
from .forms import Form
from .grouped import IndexPtrGroupedGemmArguments
from .matrices import batched
from .metadata import BLASDesignMetadata, EpilogueMetadata, OperatorMetadata
from .operand import DenseTensor
from .operator import CompiledArtifact, MetadataFilter, Operator, raw_stream
from .plans import Launches, Plan
from .problem import GemmProblem
from .quantized_outputs import describe_output
from .scaled import ScaledOperand
from .schedule import GemmLaunches
from .status import Status
from .symbols import maximum, minimum
from .tables import Groups
from .targets import TargetSm, check_target
from .tensors import TensorWrapper
from .workspace import Workspace

_MAX_PLANS = 1024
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


class BuiltinGemm(Operator):
    def __init__(self, metadata: OperatorMetadata) -> None:
        super().__init__(metadata)
        self.design: Any = metadata.design

    @classmethod
    @abstractmethod
    def forms(cls, args: GemmArguments | None) -> Iterator[Form]:
        """Those that the family tells apart."""

    @classmethod
    @abstractmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        """Those made for a card of that compute capability, or for any. `every` adds those that are off the menu."""

    def objection(self, problem: GemmProblem) -> str | None:
        """Why it cannot run a problem of its form."""
        (m, n, _, batches), controls, blocks = problem.size, problem.controls, prod(self.design.cluster_shape)
        if blocks > (controls.max_sms or blocks):
            return f"its clusters take {blocks} SMs, which is more than `max_sms`"
        if problem.out_format not in (None, self.design.form.out_kind):
            return f"the epilogue's `D` is {problem.out_format}, and `out` is not; pass one ScaledOperand as both"
        if controls.batch_invariant and self.design.scheduler.SPLITS_K:
            return "it splits K, and `batch_invariant` is set"
        if problem.taps and self.design.scheduler.SPLITS_K:
            return "it splits K, which differs from phase to phase"
        if self.design.scheduler is ParallelSplitKScheduler and (m + 3) * (n + 3) * batches > _MAX_PLANE:
            return "it is for small outputs, of which it keeps several copies"
        return None

    @abstractmethod
    def _seconds(self, problem: GemmProblem, card: cost.Card) -> float: ...

    @abstractmethod
    def _launches(self, problem: GemmProblem, card: Arch, sms: int) -> GemmLaunches: ...

    @property
    def _is_bulk(self) -> bool:
        """Whether no thread touches an operand, which the simulator would have to follow access by access."""
        return False

    def seconds(self, problem: GemmProblem, device: Device | None) -> float:
        card = cost.Card(device.sms, device.bandwidth) if isinstance(device, CudaDevice) else cost.H100
        return self._seconds(problem, card._replace(sms=_usable(problem, card.sms)))

    def programs(self, problem: GemmProblem, device: Device) -> list[Program]:
        """What its plan launches, in order: traced, but not yet compiled."""
        return self._programs(problem, device.arch, device.sms)

    def outline(self, problem: GemmProblem, arch: Arch, card: cost.Card) -> tuple[Launches, float]:
        """For a problem and a card of symbols: its launches, and their seconds.

        These count repacking, as exported code compares plans that repack with plans that do not.
        """
        check(problem)
        assert not self.objection(problem)
        card = card._replace(sms=_usable(problem, card.sms))
        launches = self._launches(problem, arch, card.sms)
        repacking = 2 * launches.repacked_bytes / card.bandwidth / 1e9 if launches.repacked_bytes != 0 else 0.0
        return launches, self._seconds(problem, card) + repacking

    def plan(self, problem: GemmProblem, framework: Framework, device: Device, fresh: set[int]) -> Plan:
        if problem.is_empty:
            return lambda stream, values, like: None
        m, n, k, batches = problem.size
        device.admit(f"this {f'{batches} x ' * (batches > 1)}{m} x {n} x {k} product", self._simulated_seconds(problem))
        guard, cap = problem.guard(fresh), problem.controls.max_sms
        parts = self._bands(problem, device.arch, device.sms)
        if len(parts) == 1:
            return parts[0].launches.plan(framework, device, guard, cap)
        unguarded = Guard((), (), ())
        return bands.in_turn([(x.launches.plan(framework, device, unguarded, cap), x.sources) for x in parts], guard)

    def estimate(self, args: GemmArguments) -> float:
        tensor = args.A.tensor
        return self.seconds(_problem(args), None if tensor.is_fake else tensor.device)

    def run(
        self,
        args: Any,
        compiled_artifact: CompiledArtifact | None = None,
        stream: Any = None,
        workspace: Workspace | None = None,
        assume_supported_args: bool = False,
    ) -> None:
        """Every run is checked: whether arguments are supported depends only on the key that finds their plan."""
        try:
            a, b, out, epilogue = args.A, args.B, args.out, args.epilogue
            key = type(args), a.key, b.key, out.key, args.accumulator_type, args.performance, settings.get()
            if is_grouped := isinstance(args, IndexPtrGroupedGemmArguments):
                key += args.offsets.key, args.offsets_along  # type: ignore[assignment]
            if epilogue is not None:
                key += (epilogue.key,)  # type: ignore[assignment]
            plan, framework, device, current_stream = self._plans[key]
        except (KeyError, AttributeError, TypeError):
            planned = plan, framework, device, current_stream = self._plan_for(args)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = planned
        if compiled_artifact is not None and getattr(compiled_artifact, "operator_obj", None) is not self:
            self.require_own(compiled_artifact)
        address, given = framework.address, [a.tensor, b.tensor, out.tensor]
        if epilogue is not None:
            given += epilogue.tensors.values()
        if is_grouped or not (type(a) is type(b) is type(out) is DenseTensor):
            given = _with_parts(args)
        values = [address(x.runtime_tensor) if type(x) is TensorWrapper else x for x in given]
        plan(current_stream() if stream is None else raw_stream(stream), values, given[0].runtime_tensor)
        if stream is None and not framework.shares_stream:
            wait(device, current_stream())

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, GemmArguments | IndexPtrGroupedGemmArguments)
        for name in ("A", "B", "out"):
            operand = getattr(args, name)
            if not isinstance(operand, DenseTensor | ScaledOperand):
                return Status.fail(f"`{name}` must be a dense tensor or a ScaledOperand, not {type(operand).__name__}")
        matrix = batched("out", out := args.out.tensor.array, out.shape[:-2], out.shape[-2:])
        try:
            form = Form.of(_problem(args), Argument("out", 2, matrix))
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        epilogue = None if args.epilogue is None else EpilogueMetadata(args.epilogue)
        statuses = [operator.supports(args) for operator in cls.of_form(form, epilogue, None, every=False)]
        if not statuses:
            return Status.fail(f"it has no kernel that multiplies in {form.precision.name}")
        return next(filter(None, statuses), statuses[0])

    @classmethod
    def _generate_operators(
        cls, metadata_filter: MetadataFilter, epilogue_args: Any, target_sm: TargetSm | None, args: Any
    ) -> Iterable[Operator]:
        epilogue = None if epilogue_args is None else EpilogueMetadata(epilogue_args)
        return (operator for form in cls.forms(args) for operator in cls.of_form(form, epilogue, None, every=False))

    def _supports(self, args: GemmArguments, target_sm: TargetSm | None) -> Status:
        try:
            problem = _problem(args)
            check(problem)
            problem.remembered("guard", lambda: problem.guard(fresh=set()))  # it refuses an output that overlaps itself
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        return Status.fail(reason) if (reason := self.objection(problem)) else Status.success()

    def _compile(self, args: GemmArguments, target_sm: TargetSm) -> tuple[Program, ...]:
        """The programs that a run launches, in order."""
        check_target(target_sm, self.metadata.supported_targets).raise_on_error()
        programs = self._programs(_problem(args), Arch(target_sm.cc), cost.H100.sms)
        for program in programs:
            program.binary  # noqa: B018 (it compiles)
        return tuple(programs)

    def _programs(self, problem: GemmProblem, card: Arch, sms: int) -> list[Program]:
        parts = [] if problem.is_empty else self._bands(problem, card, sms)
        return [step.program for part in parts for step in part.launches.steps]

    def _bands(self, problem: GemmProblem, card: Arch, sms: int) -> list[bands.Band]:
        return bands.split(problem, lambda part: self._launches(part, card, _usable(problem, sms)))

    def _simulated_seconds(self, problem: GemmProblem) -> float:
        m, n, k, batches = problem.likely_sizes[-1]
        depth = (
            k
            * (self.design.form.precision.operand or problem.a.array.dtype).itemsize
            // 2
            * len(self.design.form.precision.products)
        )
        return cost.simulated_seconds(m, n * len(problem.weights), depth, batches) * (1 if self._is_bulk else 20)

    def _run(self, args: Any, compiled_artifact: CompiledArtifact, stream: int, workspace: Workspace | None) -> None:
        self.run(args, compiled_artifact, stream, workspace)

    @cached_property
    def _plans(self) -> dict[Any, tuple[Plan, Framework, Device, Any]]:
        return {}

    def _plan_for(self, args: Any) -> tuple[Plan, Framework, Device, Any]:
        self.require_support(args)
        tensors = args.named_tensors() | ({} if args.epilogue is None else args.epilogue.named_tensors())
        framework, device = common({name: tensor.runtime_tensor for name, tensor in tensors.items()})
        self.require_support(args, args.device_target())
        for output in ["out"] if args.epilogue is None else args.epilogue.outputs:
            for name in tensors.keys() & {output, f"{output}.quantized", f"{output}.scale"}:
                framework.require_writable(tensors[name].runtime_tensor, name)
        plan = self.plan(_problem(args), framework, device, fresh=set())
        return plan, framework, device, framework.stream_getter(args.A.tensor.runtime_tensor)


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
        str(design.form),
        *shapes,
        *traits,
        *[design.scheduler.NAME] * design.scheduler.SPLITS_K,
    ]
    if epilogue is not None:
        words.append(f"epilogue_{hashlib.sha256(repr(epilogue.graph).encode()).hexdigest()[:8]}")
    return OperatorMetadata(".".join(words), family, [TargetSm(target)], design.form.operands(), design, epilogue)


def _usable(problem: GemmProblem, sms: int) -> int:
    return sms if problem.controls.max_sms is None else minimum(sms, problem.controls.max_sms)


def _slots(args: Any) -> list[tuple[str, Any]]:
    """The first ones, with their labels. Those of the scaled operands' further tensors follow, in the same order."""
    named = {} if args.epilogue is None else args.epilogue.tensors
    offsets = [("offsets", args.offsets.tensor)] if isinstance(args, IndexPtrGroupedGemmArguments) else []
    return [("A", args.A), ("B", args.B), ("out", args.out), *named.items(), *offsets]


def _with_parts(args: GemmArguments) -> list[Any]:
    """The tensor or number in every slot."""
    given, parts = [], []
    for _, x in _slots(args):
        held = [getattr(x, name) for name in x.arrays()] if isinstance(x, ScaledOperand) else [x]
        first, *others = (each.wrapper if type(each) is DenseTensor else each for each in held)
        given.append(first)
        parts += others
    return given + parts


def _problem(args: Any) -> GemmProblem:
    controls = args.performance if isinstance(args.performance, GemmControls) else GemmControls()
    slots, arrays, encodings = _slots(args), [], {}
    first = len(slots)
    for slot, (label, x) in enumerate(slots):
        if not isinstance(x, ScaledOperand):
            arrays.append((label, getattr(x.tensor if slot < 3 else x, "array", None)))
            continue
        if slot < 2:
            elements, (form, parts) = describe(x, label, -1 - slot, slot, first)
        else:
            elements, (form, parts) = describe_output(x, label, slot, first)
        arrays.append((label, elements.array))
        first += len(parts)
        if slot != 2 or not args.epilogue:  # an epilogue writes `D` instead
            encodings[label] = form, tuple(parts.items())
    graph, along = args.epilogue.graph if args.epilogue else PLAIN, getattr(args, "offsets_along", "")
    return _posed(tuple(arrays), graph, controls, tuple(encodings.items()), along)


@lru_cache(maxsize=16)
def _posed(
    arrays: tuple[Any, ...], graph: Graph, controls: GemmControls, encodings: tuple[Any, ...], along: str
) -> GemmProblem:
    """Discovery asks every operator about the same arguments."""
    a, b, out, *others = (Argument(label, slot, array) for slot, (label, array) in enumerate(arrays))
    groups = Groups(along, others.pop()) if along else None
    shape = groups.result_shape(*out.array.shape[-2:]) if groups else out.array.shape
    given = {x.label: x if x.array else x.slot for x in others}
    outputs = {name: x for name, _, _ in graph.outputs if isinstance(x := given.get(name, out), Argument)}
    encoded = {label: Encoding(form, dict(parts)) for label, (form, parts) in encodings}
    return GemmProblem.pose(a, {"b": b}, shape, graph, given, outputs, True, controls, encoded, {}, groups)


def check(problem: GemmProblem) -> None:
    """What no metadata says."""
    m, n, k, batches = problem.size
    if problem.is_empty and any(output.reduction for output in problem.graph.outputs):
        raise ValueError(
            f"the product of `{problem.a.label}` and `{problem.b.label}` is empty; there is nothing to reduce"
        )
    _check_tables(problem)
    stacked = 1 if problem.groups else batches
    if maximum(m * stacked, n * stacked, k) >= 2**31 - 1024:
        raise ValueError(f"this {m} x {n} x {k} product, {batches} time(s), has an extent near 2^31; split it")
    others = [x for x in problem.encodings.values() if "order" not in x.parts]
    fits = len(problem.encodings) - len(others) == len(problem.weights) == 1
    if problem.is_permuted and not (fits and all(x.format.bits == 8 and not x.parts for x in others)):
        raise ValueError(
            "an operand has an `order`, so the other's columns are gathered to match. That one must be a single matrix "
            "of whole bytes, with no scales along K and no `order`; use `group_index` instead"
        )
    for argument in (*problem.inputs.values(), *problem.outputs.values()):
        if argument.array.dtype not in CUDA_TYPES:
            held = ", ".join(element.name for element in CUDA_TYPES)
            raise TypeError(f"`{argument.label}` is {argument.array.dtype.name}; an epilogue's tensors may be {held}")
    for out in (x for x in problem.outputs.values() if x.array.dtype is e8m0):
        raise TypeError(f"`{out.label}` is e8m0, which only scales are stored in; pass a ScaledOperand as the result")
    for out in (problem.outputs[name] for name, _, reduction in problem.graph.outputs if reduction):
        if out.array.is_listed:
            raise ValueError(f"`{out.label}` is a reduction, which cannot go to a list; pass one stacked array")


def _check_tables(problem: GemmProblem) -> None:
    for label, index in problem.indices.items():
        if index.extent >= 2**31 - 1024:
            raise ValueError(f"`{label}` is indexed along an axis of {index.extent}, which is near 2^31; split it")
    for name, _, reduction in problem.graph.outputs:
        if (label := problem.outputs[name].label) in problem.indices and (reduction or name in problem.out_encodings):
            raise ValueError(f"`{label}` is {'a reduction' if reduction else 'quantised'}, and cannot be scattered too")
    if problem.out_format and problem.ragged == "n":
        raise ValueError("the result is quantised in blocks along N, which groups along N would share; transpose it")
    picks_k = any(x.label in problem.indices and problem.indices[x.label].mode for x in (problem.a, problem.b))
    if problem.is_permuted and (picks_k or problem.ragged == "k"):
        raise ValueError("an operand has an `order`, so K cannot be grouped or indexed too; use `group_index` instead")
