"""The operators that run the wgmma kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

from ..arch import SM90A, Arch
from ..formats import Format
from ..kernels.quantized_config import QuantizedConfig
from ..kernels.wgmma_config import WgmmaConfig
from ..kernels.wgmma_gemm import wgmma_gemm
from ..parts import ParallelSplitKScheduler, PromotingMainloop, SplitKScheduler
from ..parts.conversion import written_terms
from ..parts.mainloop import SummingMainloop
from ..parts.precision import F32, F64, HALF, TF32
from . import conv_cost, cost, grouped_menu, menu, quantized_cost, quantized_menu
from .arguments import GemmArguments
from .builtin import BuiltinGemm, GemmDesignMetadata, described
from .forms import Form
from .grouped import IndexPtrGroupedGemmArguments
from .matrices import tma_modes
from .menu import Choice
from .metadata import EpilogueMetadata
from .mma import HopperWgmma
from .offers import in_mainloop
from .plans import LINE, Launches, Targets
from .problem import GemmProblem
from .schedule import GemmLaunches
from .symbols import maximum
from .tables import LISTS
from .tma_operands import are_k_major, arranged, by_tma, is_transposed


@dataclass(unsafe_hash=True, kw_only=True)
class WgmmaDesignMetadata(GemmDesignMetadata):
    """Where the kernel computes the transposed product, the shapes here are turned back."""

    choice: Choice


class WgmmaGemm(BuiltinGemm):
    """Hopper's dense GEMM, with any epilogue, in every precision that wgmma has."""

    supported_args_type: ClassVar[Any] = GemmArguments
    designed_for_min_cc = 90
    design: WgmmaDesignMetadata

    @classmethod
    def forms(cls, args: GemmArguments | None) -> Iterator[Form]:
        return Form.every(args)

    @classmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        # A step takes its scales by runs of 16 columns, where the general kernel can look up each column's.
        is_regular = not any(x and (x.indexed or x.block[1] % 16) for x in form.formats)
        if cc not in (None, SM90A.cc) or form.precision in (F32, F64) or not is_regular:
            return []
        # Quantised operands are read along K, where TMA cannot start anywhere. Nor can cp.async round to tf32.
        if (form.is_quantized and form.groups == "k") or (form.precision is TF32 and form.groups == LISTS):
            return []
        converts = any(written_terms(form.precision, form.a_dtype, k_major) for k_major in are_k_major(form))
        if form.groups:
            choices = grouped_menu.choices(form, converts, every)
        elif form.is_quantized:
            choices = quantized_menu.choices(form) + quantized_menu.wide(form)
        else:
            choices = menu.choices(converts, every)
        choices = tuple(x for x in choices if x.holds_blocks or not form.out_block)
        operators = filter(None, (operator_of(choice, form, epilogue) for choice in choices))
        return list({x.metadata.operator_name: x for x in operators}.values())  # fitting may make two alike

    def objection(self, problem: GemmProblem) -> str | None:
        if not self.design.choice.suits(len(problem.weights)):
            return "its tile cannot hold several products"
        if not self.config.fragment_widths(len(problem.weights)):
            return "its tile cannot hold whole blocks of the result"
        if problem.has_prologue and not self._has_room_for_a_prologue:
            return "it has no room for a prologue"
        if problem.summaries and is_transposed(self.design.form, self.design.choice.swapped):
            return "it computes the transposed product, so its warps do not hold runs of a row"
        if problem.summed and self.config.precision is not HALF:
            return "it sums only 16-bit operands"
        is_plain = not (problem.groups or problem.indices)
        return (None if is_plain else self._objection_to_tables(*self._arrange(problem))) or super().objection(problem)

    @property
    def config(self) -> WgmmaConfig:
        return self.design.choice.config

    @property
    def _has_room_for_a_prologue(self) -> bool:
        config = self.config
        with_one = replace(config, unfolds=True, has_prologue=True)
        return config.precision is HALF and with_one.compiles and with_one.spare_registers >= 0

    def _objection_to_tables(self, problem: GemmProblem, modes: tuple[int, int]) -> str | None:
        config, form = self.config, self.design.form
        picked = {label: index.mode for label, index in problem.indices.items()}
        if problem.members and not all(
            mode in tma_modes(x.array) for x, mode in zip((problem.a, problem.b), modes, strict=True)
        ):
            return "a list of problems is read in place, and this one is not aligned as it needs"
        if form.is_quantized and any(picked.get(label) == 1 and in_mainloop(x) for label, x in problem.kinds.items()):
            return "it cannot gather a quantised operand along K"
        if (
            problem.twins
            and config.consumers > 1
            and any(x.label in picked for x in (problem.a, *problem.twins.values()))
        ):
            return "its weights take turns in a tile, and cannot be gathered"
        columns = in_mainloop(problem.kinds[problem.b.label])
        shares_scales = config.mainloop is PromotingMainloop and columns and columns.scale and columns.block[0] != 1
        if shares_scales and (problem.ragged == "n" or any(x.label in picked for x in problem.weights.values())):
            return "its columns share scales, so its tiles must start where blocks do"
        return None

    def work(self, problem: GemmProblem) -> cost.Work:
        return self._works(problem)[0]

    def _works(self, problem: GemmProblem) -> list[cost.Work]:
        """One for each of its likely sizes."""
        key = self.design.form, self.design.choice.swapped
        return problem.remembered(key, lambda: list(self._work_out(problem)))

    def _work_out(self, problem: GemmProblem) -> Iterator[cost.Work]:
        problem, modes = self._arrange(problem)
        stored = [problem.outputs[name].array for name, _, reduction in problem.graph.outputs if not reduction]
        kinds = [problem.kinds[x.label] for x in (problem.a, problem.b)]
        a_size, b_size = (x.bits / 8 if isinstance(x, Format) else x.itemsize for x in kinds)
        lefts = 1 + len(problem.twins)
        sizes = (a_size, b_size), sum(out.dtype.itemsize for out in stored) / lefts
        a, b = (
            x.array.strides[1 - mode] * x.array.dtype.itemsize if mode in tma_modes(x.array) else LINE
            for x, mode in zip((problem.a, problem.b), modes, strict=True)
        )
        by_tma, in_rows = all(1 in tma_modes(out) for out in stored), all(out.strides[1] == 1 for out in stored)
        store: Any = "tma" if by_tma else "rows" if in_rows and problem.size[1] != 1 else "direct"
        if store == "direct" and all(0 in tma_modes(out) and out.dtype.itemsize == 2 for out in stored):
            store = "columns"
        is_scattered = any(x.label in problem.indices for x in problem.outputs.values())
        store = "direct" if problem.out_format or is_scattered else store
        is_unfolded = any(x.label in problem.unfoldings for x in problem.outputs.values())
        store = "direct" if is_unfolded and store == "rows" else store
        ragged = problem.ragged == "m", problem.ragged == "n"
        copied = (bool(problem.members) or x.label in problem.indices for x in (problem.a, problem.b))
        unfoldings = [problem.unfoldings.get(x.label) for x in (problem.a, problem.b)]
        distinct = tuple(x.distinct if x else 1.0 for x in unfoldings)
        strips = tuple(x.strip * x.dtype.itemsize if x and x.strip else LINE for x in unfoldings)
        walked = tuple(bool(x and x.is_walked) for x in unfoldings)
        traits = modes, (a, b), *sizes, store, ragged, tuple(copied), distinct, strips, walked, is_unfolded
        for m, n, k, batches in problem.likely_sizes:
            yield cost.Work(m * lefts, n, k, batches, len(problem.weights), *traits)  # type: ignore[arg-type]

    @property
    def sums_alike(self) -> bool:
        """Not where it promotes once in each step, of whatever length."""
        return self.design.form.is_quantized or not self.config.precision.promotes

    @property
    def _is_bulk(self) -> bool:
        config = self.config
        return not (config.converts or config.mainloop.CONVERTS_A or config.precision.widens)

    def _seconds(self, problem: GemmProblem, card: cost.Card) -> float:
        works = self._works(problem)
        model = quantized_cost if self.design.form.is_quantized else conv_cost if any(works[0].walked) else cost
        each: list[float] = [model.seconds(self.config, work, card) for work in works]
        return sum(each) / len(each)

    def _launches(self, problem: GemmProblem, card: Arch, sms: int, earlier: Launches | None = None) -> GemmLaunches:
        config, work, (problem, modes) = self.config, self.work(problem), self._arrange(problem)
        launches = self.LAUNCHES(problem, config, Targets(SM90A, SM90A), earlier)
        a, b = ((partial(by_tma, mode, config.precision is TF32), mode) for mode in modes)
        launches.read(a, b, may_gather=config.precision is not TF32)
        if launches.gathers or problem.members:
            launches.config = replace(config, copies=True)
        if launches.unfolds:
            launches.config = replace(config, unfolds=True, has_prologue=problem.has_prologue)
        if problem.summed:
            launches.config = replace(config, mainloop=SummingMainloop)
        if config.scheduler is ParallelSplitKScheduler:
            launches.multiply_in_planes(wgmma_gemm, cost.planes(config, work, sms))
        elif issubclass(config.scheduler, SplitKScheduler):
            blocks = maximum(sms * (config.blocks_per_sm or 1), config.cluster.size)
            launches.multiply(wgmma_gemm, launches.exchange(config.accumulator_registers, 4 * config.consumers, blocks))
        else:
            launches.multiply(wgmma_gemm, {})
        return launches

    def _arrange(self, problem: GemmProblem) -> tuple[GemmProblem, tuple[int, int]]:
        return arranged(problem, self.design.form, self.design.choice.swapped)


class GroupedWgmmaGemm(WgmmaGemm):
    """The same kernel, with a scheduler that walks groups."""

    supported_args_type = IndexPtrGroupedGemmArguments
    designed_for_min_cc = 90

    @classmethod
    def forms(cls, args: Any) -> Iterator[Form]:
        return Form.every_grouped(args)


@lru_cache(maxsize=16384)
def operator_of(choice: Choice, form: Form, epilogue: EpilogueMetadata | None) -> WgmmaGemm | None:
    transposes, (a_k_major, b_k_major) = is_transposed(form, choice.swapped), are_k_major(form)
    k_major = (b_k_major, a_k_major) if transposes else (a_k_major, b_k_major)
    config: WgmmaConfig | None
    if isinstance(choice.config, QuantizedConfig):
        config = choice.config.fitted_to(form.precision, form.formats[::-1] if transposes else form.formats)
    else:
        config = choice.config.fitted(form.precision, form.a_dtype, k_major)
    if config is None:
        return None
    config = replace(config, out_block=form.out_block) if form.out_block else config
    (m, n, k), (down, across, deep) = config.tile, config.cluster
    design = WgmmaDesignMetadata(
        mma_instruction_type=HopperWgmma,
        tile_shape=(n, m, k) if transposes else (m, n, k),
        cluster_shape=(across, down, deep) if transposes else (down, across, deep),
        num_smem_stages=config.stages,
        choice=choice._replace(config=config),
        form=form,
        scheduler=config.scheduler,
    )
    family = GroupedWgmmaGemm if form.groups else WgmmaGemm
    return family(described(family, "wgmma_gemm", "90a", design, choice.traits(), epilogue))
