"""What all the built-in operators share: arguments pose a problem, and a plan of launches solves it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from ..arch import Arch
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device, Framework, common, wait
from ..runtime.overlap import Guard
from ..runtime.program import Program
from . import bands, cost, verified
from .controls import GemmControls
from .forms import Form
from .limits import phrase
from .metadata import OperatorMetadata
from .operator import CompiledArtifact, Operator, raw_stream
from .plans import Launches, Plan
from .schedule import GemmLaunches
from .status import Status
from .symbols import minimum
from .targets import TargetSm, check_target
from .tensors import TensorWrapper
from .workspace import Workspace

_MAX_PLANS = 1024


class AnyProblem(Protocol):
    """Each kind also registers with `limits.phrase`, `selection.able` and `tuned.key`."""

    @property
    def controls(self) -> GemmControls: ...

    @property
    def is_empty(self) -> bool: ...

    def guard(self, fresh: set[int]) -> Guard: ...

    def remembered(self, key: Hashable, work_out: Any) -> Any: ...


Problem = TypeVar("Problem", bound=AnyProblem)


class BuiltinOperator(Operator, Generic[Problem]):
    """The functions pose problems of their own, and call the methods that take one."""

    HAS_RUN_ON_HARDWARE: ClassVar[bool] = True
    """If not, no card runs it unasked until `warpsmith doctor --verify` has checked it there."""

    def __init__(self, metadata: OperatorMetadata) -> None:
        super().__init__(metadata)
        self.design: Any = metadata.design

    def __repr__(self) -> str:
        return super().__repr__() if self.HAS_RUN_ON_HARDWARE else f"{super().__repr__()[:-1]}, {verified.NOT_RUN}>"

    # For each kind of problem

    @staticmethod
    @abstractmethod
    def _problem(args: Any) -> Problem: ...

    @staticmethod
    @abstractmethod
    def _key_and_values(args: Any) -> tuple[Hashable, list[Any]]:
        """All that a plan depends on, and the tensor or number in each slot. Every run pays for this."""

    @staticmethod
    @abstractmethod
    def _check(problem: Problem) -> None:
        """Raises TypeError or ValueError for what no operator takes, and no metadata says."""

    @staticmethod
    def _written(args: Any) -> Sequence[str]:
        """The names of the tensors that a run writes."""
        return ["out"] if args.epilogue is None else args.epilogue.outputs

    # For each kernel

    def objection(self, problem: Problem) -> str | None:
        """Why it cannot run a problem of its form."""
        blocks = prod(self.design.cluster_shape)
        if blocks > (problem.controls.max_sms or blocks):
            return f"its clusters take {blocks} SMs, which is more than `max_sms`"
        return None

    def partners(self, problem: Problem) -> Sequence[BuiltinOperator[Problem]]:
        """Those that take its place at other sizes, and so are exported beside it."""
        return ()

    @abstractmethod
    def _seconds(self, problem: Problem, card: cost.Card) -> float: ...

    @abstractmethod
    def _simulated_seconds(self, problem: Problem) -> float: ...

    @abstractmethod
    def _launches(self, problem: Problem, card: Arch, sms: int) -> Launches: ...

    def _bands(self, problem: Problem, card: Arch, sms: int) -> list[bands.Band]:
        return [bands.Band(self._launches(problem, card, sms), [])]

    # On a problem

    def seconds(self, problem: Problem, device: Device | None) -> float:
        card = cost.Card(device.sms, device.bandwidth) if isinstance(device, CudaDevice) else cost.H100
        return self._seconds(problem, card._replace(sms=usable_sms(problem, card.sms)))

    def programs(self, problem: Problem, device: Device) -> list[Program]:
        """What its plan launches, in order: traced, but not yet compiled."""
        return self._programs(problem, device.arch, device.sms)

    def outline(self, problem: Problem, arch: Arch, card: cost.Card) -> tuple[Launches, float]:
        """For a problem and a card of symbols: its launches, and their seconds.

        These count repacking, as exported code compares plans that repack with plans that do not.
        """
        self._check(problem)
        assert not self.objection(problem)
        card = card._replace(sms=usable_sms(problem, card.sms))
        launches = self._launches(problem, arch, card.sms)
        repacked = launches.repacked_bytes if isinstance(launches, GemmLaunches) else 0
        repacking = 2 * repacked / card.bandwidth / 1e9 if repacked != 0 else 0.0
        return launches, self._seconds(problem, card) + repacking

    def plan(self, problem: Problem, framework: Framework, device: Device, fresh: set[int]) -> Plan:
        if problem.is_empty:
            return lambda stream, values, like: None
        if reason := verified.refusal(self, problem, device):
            raise ValueError(f"{self.metadata.operator_name} is refused: {reason}")
        device.admit(phrase(problem), self._simulated_seconds(problem))
        guard, cap = problem.guard(fresh), problem.controls.max_sms
        parts = self._bands(problem, device.arch, usable_sms(problem, device.sms))
        if len(parts) == 1:
            return parts[0].launches.plan(framework, device, guard, cap)
        unguarded = Guard((), (), ())
        return bands.in_turn([(x.launches.plan(framework, device, unguarded, cap), x.sources) for x in parts], guard)

    def _programs(self, problem: Problem, card: Arch, sms: int) -> list[Program]:
        parts = [] if problem.is_empty else self._bands(problem, card, usable_sms(problem, sms))
        return [step.program for part in parts for step in part.launches.steps]

    # On arguments

    def estimate(self, args: Any) -> float:
        problem, tensor = self._own_problem(args), next(iter(args.named_tensors().values()))
        return self.seconds(problem, None if tensor.is_fake else tensor.device)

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
            key, given = self._key_and_values(args)
            plan, framework, device, current_stream = self._plans[key]
        except (KeyError, AttributeError, TypeError):
            planned = plan, framework, device, current_stream = self._plan_for(args)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = planned
        if compiled_artifact is not None and getattr(compiled_artifact, "operator_obj", None) is not self:
            self.require_own(compiled_artifact)
        address = framework.address
        values = [address(x.runtime_tensor) if type(x) is TensorWrapper else x for x in given]
        plan(current_stream() if stream is None else raw_stream(stream), values, given[0].runtime_tensor)
        if stream is None and not framework.shares_stream:
            wait(device, current_stream())

    def _supports(self, args: Any, target_sm: TargetSm | None) -> Status:
        try:
            self._check(problem := self._problem(args))
            problem.remembered("guard", lambda: problem.guard(fresh=set()))  # it refuses an output that overlaps itself
            reason = self.objection(problem) or self._refusal(args, problem, target_sm)
        except (TypeError, ValueError) as error:
            return Status.fail(str(error))
        return Status.fail(reason) if reason else Status.success()

    def _refusal(self, args: Any, problem: Problem, target_sm: TargetSm | None) -> str | None:
        """Why the arguments' own device may not run it. A card that cannot is no bar to asking about another."""
        if self.HAS_RUN_ON_HARDWARE:
            return None
        tensor = next(iter(args.named_tensors().values()))
        if (own := args.device_target()) is None:
            return None
        if runs := check_target(own, self.metadata.supported_targets):
            return verified.refusal(self, problem, tensor.device)
        return None if target_sm and target_sm.cc != own.cc else str(runs.error)

    def _compile(self, args: Any, target_sm: TargetSm) -> tuple[Program, ...]:
        """The programs that a run launches, in order."""
        check_target(target_sm, self.metadata.supported_targets).raise_on_error()
        programs = self._programs(self._own_problem(args), Arch(target_sm.cc), cost.H100.sms)
        for program in programs:
            program.binary  # noqa: B018 (it compiles)
        return tuple(programs)

    def _own_problem(self, args: Any) -> Problem:
        if not isinstance(args, self.supported_args_type):
            raise TypeError(f"`args` must be {self.supported_args_type.__name__}, not {type(args).__name__}")
        return self._problem(args)

    def _run(self, args: Any, compiled_artifact: CompiledArtifact, stream: int, workspace: Workspace | None) -> None:
        self.run(args, compiled_artifact, stream, workspace)

    @cached_property
    def _plans(self) -> dict[Any, tuple[Plan, Framework, Device, Any]]:
        return {}

    def _plan_for(self, args: Any) -> tuple[Plan, Framework, Device, Any]:
        self.require_support(args)
        epilogue = getattr(args, "epilogue", None)
        tensors = args.named_tensors() | ({} if epilogue is None else epilogue.named_tensors())
        framework, device = common({name: tensor.runtime_tensor for name, tensor in tensors.items()})
        self.require_support(args, args.device_target())
        for output in self._written(args):
            for name in tensors.keys() & {output, f"{output}.quantized", f"{output}.scale"}:
                framework.require_writable(tensors[name].runtime_tensor, name)
        plan = self.plan(self._problem(args), framework, device, fresh=set())
        return plan, framework, device, framework.stream_getter(next(iter(tensors.values())).runtime_tensor)


def verdict(operators: Sequence[Operator], form: Form, args: Any) -> Status:
    """For `why_not`, from a family's operators of the form that suits `args`."""
    if not (statuses := [operator.supports(args) for operator in operators]):
        return Status.fail(f"it has no kernel that multiplies in {form.precision.name}")
    return next(filter(None, statuses), statuses[0])


def usable_sms(problem: AnyProblem, sms: int) -> int:
    return sms if problem.controls.max_sms is None else minimum(sms, problem.controls.max_sms)
