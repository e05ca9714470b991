"""The operators that run the tcgen05 kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

from ...arch import Arch
from ...dtypes import e2m1, e4m3, e8m0
from ...formats import FP8, Format
from ...kernels.tcgen05_config import Tcgen05Config
from ...kernels.tcgen05_gemm import tcgen05_gemm
from ...lang.tma import PaddingMap
from ...parts import SplitKScheduler
from ...parts import precision as p
from ...parts.tcgen05.accumulators import WARPS
from ...parts.tcgen05.scheduler import StealingScheduler
from ...runtime.program import Array
from ..arguments import GemmArguments
from ..builtin import BuiltinGemm, GemmDesignMetadata, described
from ..cost import Card
from ..forms import Form
from ..grouped import IndexPtrGroupedGemmArguments
from ..matrices import tma_modes
from ..menu import Choice
from ..metadata import (
    CLCDynamicPersistentTileSchedulerMetadata,
    EpilogueMetadata,
    Sm100DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
)
from ..mma import BlackwellTcgen05Mma
from ..plans import Launches, Targets
from ..problem import GemmProblem
from ..schedule import GemmLaunches
from ..symbols import divisor, maximum
from ..tables import LISTS
from ..targets import TargetSm
from ..tma_operands import arranged, by_tma, is_transposed
from . import menu
from .launches import Tcgen05Launches

_FEATURES = Arch(100, "f")
_SCALED = {(e2m1, 4, e4m3, (1, 16)), (e2m1, 4, e8m0, (1, 16)), (e2m1, 4, e8m0, (1, 32))}
_SCALED |= {(element, 8, e8m0, (1, 32)) for element in FP8}


@dataclass(unsafe_hash=True, kw_only=True)
class Tcgen05DesignMetadata(GemmDesignMetadata, Sm100DesignMetadata):
    """`tile_shape` is one MMA's, and so a pair's. Where it computes the transposed product, shapes are turned back."""

    config: Tcgen05Config
    swapped: bool


class Tcgen05Gemm(BuiltinGemm):
    """The GEMM of sm_100, sm_103 and sm_110, dense or block-scaled, with any epilogue. Not run on hardware."""

    supported_args_type: ClassVar[Any] = GemmArguments
    designed_for_min_cc = 100
    design: Tcgen05DesignMetadata
    HAS_RUN_ON_HARDWARE = False
    LAUNCHES = Tcgen05Launches

    @classmethod
    def forms(cls, args: GemmArguments | None) -> Iterator[Form]:
        return (form for form in Form.every(args) if args is not None or form == _as_read(form))

    @classmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        if cc is not None and cc not in range(100, 120):
            return []
        operators = _operators(_as_read(form), epilogue)
        return [x for x in operators if cc is None or x.metadata.supports(target_sm=TargetSm(cc=cc))]

    @property
    def config(self) -> Tcgen05Config:
        return self.design.config

    def objection(self, problem: GemmProblem) -> str | None:
        config, operands = self.config, (problem.a, *problem.weights.values())
        if len(problem.weights) > 1 and not self._holds_several_products:
            return "its tile cannot hold several products"
        if not config.fragment_widths(len(problem.weights)):
            return "its tile cannot hold whole blocks of the result"
        if problem.unfoldings or problem.summed or problem.summaries:
            return "it runs only plain products"
        if config.scale_block and (problem.size[2] == 0 or problem.is_permuted):
            return "its scales must be those of whole runs along K"
        if config.scale_block and any(x.label in problem.indices for x in operands):
            return "it cannot gather scales"
        bits = [x.bits for x in self.design.form.formats if x and x.scale]
        if len(set(bits)) > 1 and not _can_be_padded(operands[bits.index(4)].array):
            return "beside fp8, fp4 must have rows of whole runs of 128 elements, aligned to 32 bytes"
        if problem.controls.max_sms and config.scheduler is StealingScheduler:
            return "its grid has a block for each tile, and `max_sms` is set"
        return super().objection(problem)

    @property
    def _holds_several_products(self) -> bool:
        return not (self._is_transposed or self.config.group > 1 or self.config.scale_block)

    @property
    def _is_transposed(self) -> bool:
        return is_transposed(self.design.form, self.design.swapped)

    @property
    def _is_bulk(self) -> bool:
        return True

    def _seconds(self, problem: GemmProblem, card: Card) -> float:
        problem, _ = arranged(problem, self.design.form, self.design.swapped)
        each = [menu.seconds(self.config, size, len(problem.weights), card) for size in problem.likely_sizes]
        return sum(each) / len(each)

    def _launches(self, problem: GemmProblem, card: Arch, sms: int, earlier: Launches | None = None) -> GemmLaunches:
        config, (problem, modes) = self.config, arranged(problem, self.design.form, self.design.swapped)
        launches = self.LAUNCHES(problem, config, Targets(_FEATURES, card.specific), earlier)
        a, b = ((partial(by_tma, mode, config.precision is p.TF32), mode) for mode in modes)
        launches.read(a, b, may_gather=False)
        exchange = config.accumulator_registers, WARPS, maximum(sms, config.cluster.size)
        launches.multiply(
            tcgen05_gemm, launches.exchange(*exchange) if issubclass(config.scheduler, SplitKScheduler) else {}
        )
        return launches


class GroupedTcgen05Gemm(Tcgen05Gemm):
    """The same kernel, with a scheduler that walks groups. Not run on hardware."""

    supported_args_type = IndexPtrGroupedGemmArguments
    designed_for_min_cc = 100

    @classmethod
    def forms(cls, args: Any) -> Iterator[Form]:
        return Form.every_grouped(args)


def _as_read(form: Form) -> Form:
    """Only 16-bit operands are read in either order. Others are repacked if K is not contiguous."""
    return form if form.precision is p.HALF else form._replace(a="any", b="any")


def _elements(form: Form) -> tuple[p.Precision, int, int] | None:
    """What `Tcgen05Config.made_for` takes, if the MMA can multiply the form's operands as they are stored."""
    (a, b), precision = form.formats, form.precision
    if form.groups == LISTS or (form.groups == "k" and precision is not p.HALF):
        return None
    if not any(x and x.scale for x in (a, b)):
        is_direct = precision in (p.HALF, p.TF32, p.INT8, p.FP8, p.FP8_FAST)
        return (precision, form.a_dtype.width, 0) if is_direct else None
    if not (a and b and _is_scaled(a) and _is_scaled(b)) or form.groups == "n":
        return None
    return (p.BLOCK_SCALED, max(a.bits, b.bits), a.block[1]) if (a.scale, a.block) == (b.scale, b.block) else None


def _can_be_padded(packed: Array) -> bool:
    unit, row_bytes = PaddingMap.ALIGNMENT, PaddingMap.ROW // 2
    is_aligned = (
        1 in tma_modes(packed) and divisor(unit, packed.address, packed.strides[0], *packed.strides[2:]) == unit
    )
    return is_aligned and not packed.is_listed and divisor(row_bytes, packed.shape[1]) == row_bytes


def _is_scaled(form: Format) -> bool:
    return (form.element, form.bits, form.scale, form.block) in _SCALED and not form.indexed


@lru_cache(maxsize=4096)
def _operators(form: Form, epilogue: EpilogueMetadata | None) -> list[BuiltinGemm]:
    elements = _elements(form)
    return [_operator(x, elements, form, epilogue) for x in menu.choices(form, elements[2] > 0)] if elements else []


def _operator(
    choice: Choice, elements: tuple[p.Precision, int, int], form: Form, epilogue: EpilogueMetadata | None
) -> BuiltinGemm:
    assert isinstance(choice.config, Tcgen05Config)
    config = replace(choice.config.made_for(*elements), out_block=form.out_block)
    (m, n, k), way = config.tile, -1 if is_transposed(form, choice.swapped) else 1
    steals = config.scheduler is StealingScheduler
    design = Tcgen05DesignMetadata(
        mma_instruction_type=BlackwellTcgen05Mma,
        tile_shape=(*(m * config.group, n)[::way], k),
        cluster_shape=(*config.cluster[:2][::way], 1),
        fallback_cluster_shape=(*(config.group, 1)[::way], 1) if config.falls_back else None,
        num_smem_stages=config.stages,
        use_2cta_mma=config.group == 2,
        use_tma_store=not form.out_block,
        tile_scheduler=CLCDynamicPersistentTileSchedulerMetadata()
        if steals
        else StaticPersistentTileSchedulerMetadata(),
        form=form,
        scheduler=config.scheduler,
        config=config,
        swapped=choice.swapped,
    )
    family = GroupedTcgen05Gemm if form.groups else Tcgen05Gemm
    named = {"swapped": choice.swapped, "pairs": config.group == 2, "fallback": config.falls_back, "stealing": steals}
    metadata = described(
        family, "tcgen05_gemm", "100f", design, [name for name, holds in named.items() if holds], epilogue
    )
    return family(replace(metadata, supported_targets=TargetSm.get_supported_targets(design, metadata.operands)))
