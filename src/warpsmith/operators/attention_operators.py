"""The operators that run an attention. Each is a tile, and a way to split the keys."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple

from ..arch import SM90A, Arch
from ..dtypes import DType, bf16, e4m3, f16, f32
from ..kernels.attention_config import AttentionConfig, WgmmaAttentionConfig
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device
from ..runtime.simulator import settings
from . import attention_launches, cost
from . import attention_menu as menu
from .arguments import RuntimeArguments
from .attention_arguments import AttentionArguments, attention_problem, attention_slots
from .attention_problem import MAX_HEAD_SIZE, RESULTS, AttentionProblem, check_lengths, number_values, span_of
from .builtin_operator import BuiltinOperator, usable_sms
from .controls import GemmControls
from .metadata import BLASDesignMetadata, DenseTensorConstraints, OperandsMetadata, OperatorMetadata
from .metadata.operands import check_operands
from .mma import AmpereMma, HopperWgmma, MmaInstruction
from .operator import MetadataFilter, Operator
from .plans import Launches
from .status import Status
from .targets import TargetSm

Splits = int | Literal["any"] | None
"""So many, or as many as the model finds best. With None, the keys are not split, and no second kernel runs."""

_TUNED_SPLITS = 2, 4, 8, 16, 32
_SIMULATED_SECONDS = 1e-7
"""For each score."""


class Types(NamedTuple):
    q: DType
    kv: DType
    out: DType

    @classmethod
    def of(cls, problem: AttentionProblem) -> Types:
        return cls(problem.q.array.dtype, problem.k.array.dtype, problem.out.array.dtype)


_HALVES = [Types(x, x, x) for x in (bf16, f16)]
_FP8 = [Types(q, e4m3, out) for out in (bf16, f16) for q in (out, e4m3)]


@dataclass(unsafe_hash=True)
class AttentionOperandsMetadata(OperandsMetadata):
    q: DenseTensorConstraints
    k: DenseTensorConstraints
    v: DenseTensorConstraints
    out: DenseTensorConstraints
    accumulator_type: DType

    # The first product's, so that one filter can read any built-in operator.
    A = property(attrgetter("q"))
    B = property(attrgetter("k"))

    def supports(self, args: Any) -> Status:
        if not isinstance(args, AttentionArguments):
            return Status.fail(f"the arguments must be AttentionArguments, not {type(args).__name__}")
        return check_operands(self, args, ("q", "k", "v", "out"))


@dataclass(unsafe_hash=True, kw_only=True)
class AttentionDesignMetadata(BLASDesignMetadata):
    """The `tile_shape` has a block's queries, a step's keys, and the largest size of a key that there is room for."""

    choice: menu.Choice
    splits: Splits

    def supports(self, args: Any) -> Status:
        if not isinstance(controls := args.performance, GemmControls | None):
            return Status.fail(f"`performance` must be GemmControls or None, not {type(controls).__name__}")
        if controls and (controls.precision or controls.batch_invariant):
            return Status.fail("attention has no `precision` and no `batch_invariant`; set only `max_sms`")
        return Status.success()


class BuiltinAttention(BuiltinOperator[AttentionProblem]):
    KERNEL: ClassVar[str]
    MMA: ClassVar[type[MmaInstruction]]
    design: AttentionDesignMetadata

    _problem = staticmethod(attention_problem)

    @staticmethod
    @abstractmethod
    def types() -> Sequence[Types]: ...

    @classmethod
    def why_not(cls, args: RuntimeArguments) -> Status:
        assert isinstance(args, AttentionArguments)
        if not (statuses := [x.supports(args) for x in cls._generate_operators(bool, None, None, args)]):
            return Status.fail("`k` is fp8, which attention takes only on Hopper")
        return next(filter(None, statuses), statuses[-1])

    @classmethod
    def _generate_operators(
        cls, metadata_filter: MetadataFilter, epilogue_args: Any, target_sm: TargetSm | None, args: Any
    ) -> Iterable[Operator]:
        wanted = Types.of(attention_problem(args)) if isinstance(args, AttentionArguments) else None
        return (
            _operator(cls, types, choice, splits)
            for types in cls.types()
            if epilogue_args is None and wanted in (None, types)
            for choice in menu.choices(cls.designed_for_min_cc, types.kv is e4m3)
            for splits in (None, "any")
        )

    @staticmethod
    def _key_and_values(args: Any) -> tuple[Hashable, list[Any]]:
        tensors, span, scale = attention_slots(args), span_of(args.causal, args.window), args.scale
        others = span, scale is None or scale > 0, args.accumulator_type, args.performance, settings.get()
        key: Any = type(args), *tensors, *(x.key for x in tensors.values()), *others
        return key, [*tensors.values(), *number_values(tensors["k"].shape, span, scale, args.dropout)]

    @staticmethod
    def _check(problem: AttentionProblem) -> None:
        check_lengths(problem.given)

    @staticmethod
    def _written(args: Any) -> Sequence[str]:
        return RESULTS

    def objection(self, problem: AttentionProblem) -> str | None:
        splits, (key, value) = self.design.splits, self.design.choice.largest
        if not self._config(problem):
            return (
                f"it has no room for these heads: it takes up to {key} in `k` and {value} in `v`, where a bias counts "
                f"as {MAX_HEAD_SIZE} and dropout as {MAX_HEAD_SIZE // 2}"
            )
        if splits and menu.most_splits(problem) < (2 if splits == "any" else splits):
            return "it is for small results, of which it keeps several copies"
        return None

    def seconds(self, problem: AttentionProblem, device: Device | None) -> float:
        """The simulator counts with its own few SMs, or else a small call would never fill a tile there."""
        card = cost.Card(device.sms, device.bandwidth) if isinstance(device, CudaDevice) else cost.H100
        return self._seconds(problem, card._replace(sms=usable_sms(problem, (device or card).sms)))

    def partners(self, problem: AttentionProblem) -> Sequence[BuiltinAttention]:
        others = (_operator(type(self), Types.of(problem), self.design.choice, x) for x in (None, "any"))
        return [x for x in others if x is not self and not x.objection(problem)]

    def _config(self, problem: AttentionProblem) -> Any:
        return menu.config(problem, self.design.choice, self.designed_for_min_cc)

    def _splits(self, problem: AttentionProblem, sms: int) -> int | None:
        splits = self.design.splits
        return menu.splits(problem, self._config(problem).tiling, sms) if splits == "any" else splits

    def _seconds(self, problem: AttentionProblem, card: cost.Card) -> float:
        splits = self._splits(problem, card.sms)
        return menu.seconds(problem, self.design.choice, self.designed_for_min_cc, card, splits)

    def _simulated_seconds(self, problem: AttentionProblem) -> float:
        length, _, *others = problem.q.array.shape
        return length * prod(others) * problem.usual_lengths[1] * _SIMULATED_SECONDS

    def _launches(self, problem: AttentionProblem, card: Arch, sms: int) -> Launches:
        return attention_launches.forward(problem, self._config(problem), self._splits(problem, sms), card)


class WgmmaAttention(BuiltinAttention):
    """Hopper's attention, whose softmax runs under its MMAs."""

    supported_args_type = AttentionArguments
    designed_for_min_cc = SM90A.cc
    KERNEL, MMA = "wgmma_attention", HopperWgmma

    @staticmethod
    def types() -> Sequence[Types]:
        return _HALVES + _FP8


class MmaAttention(BuiltinAttention):
    """Attention by mma.sync, in 16 bits."""

    supported_args_type = AttentionArguments
    designed_for_min_cc = 80
    KERNEL, MMA = "mma_attention", AmpereMma

    @staticmethod
    def types() -> Sequence[Types]:
        return _HALVES


def able_to_attend(problem: AttentionProblem, device: Device, every: bool) -> list[BuiltinAttention]:
    """For `selection.able`. The menu has each tile once, with its keys split if the model finds that quicker."""
    arch, types, sms = device.arch, Types.of(problem), usable_sms(problem, device.sms)
    if arch.cc < MmaAttention.designed_for_min_cc:
        raise ValueError(f"attention needs sm_80 or newer, and this is {arch.name}")
    if arch.cc != SM90A.cc and types.kv is e4m3:
        raise TypeError(f"`k` is fp8, which attention takes only on Hopper, and this is {arch.name}; convert it")
    return [
        _operator(WgmmaAttention if isinstance(config, WgmmaAttentionConfig) else MmaAttention, types, choice, splits)
        for config, choice in menu.configs(problem, arch.cc, sms).items()
        for splits in _ways_to_split(problem, config, sms, every)
    ]


def _ways_to_split(problem: AttentionProblem, config: AttentionConfig, sms: int, every: bool) -> list[Splits]:
    best = menu.splits(problem, config.tiling, sms)
    usual: list[Splits] = ["any", None] if best > 1 else [None]
    if not (every and menu.leaves_sms_idle(problem, config.tiling, sms)):
        return usual[:1]
    most = min(menu.most_splits(problem), problem.usual_lengths[1] // config.tiling.keys)
    return usual + [count for count in _TUNED_SPLITS if best != count <= most]


@cache
def _operator(family: type[BuiltinAttention], types: Types, choice: menu.Choice, splits: Splits) -> BuiltinAttention:
    """Tuning files hold these names, so a name must go on meaning the same configuration."""
    design = AttentionDesignMetadata(
        mma_instruction_type=family.MMA,
        tile_shape=(choice.rows, choice.keys, choice.largest[0]),
        cluster_shape=(1, 1, 1),
        choice=choice,
        splits=splits,
    )
    words = ["warpsmith", family.KERNEL, "_".join(x.name for x in types), f"tile{choice.rows}x{choice.keys}"]
    words += [f"slice{choice.slice}"] * (choice.slice < MAX_HEAD_SIZE)
    words += [f"split{splits}".removesuffix("any")] * bool(splits)
    q, kv, out = (DenseTensorConstraints(x, None, 1) for x in types)
    operands = AttentionOperandsMetadata(q, kv, kv, out, f32)
    return family(OperatorMetadata(".".join(words), family, family.MMA.supported_targets(), operands, design))
