"""The operators that run the wgmma kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from ..arch import SM90A, Arch
from ..dtypes import tf32
from ..formats import Format
from ..kernels.quantized_config import QuantizedConfig
from ..kernels.wgmma_config import WgmmaConfig
from ..kernels.wgmma_gemm import wgmma_gemm
from ..lang import TensorType
from ..parts import ParallelSplitKScheduler, SplitKScheduler
from ..parts.conversion import written_terms
from ..parts.precision import F32, F64, TF32
from ..runtime.program import Array
from . import cost, menu, quantized_cost, quantized_menu
from .arguments import GemmArguments
from .builtin import BuiltinGemm, GemmDesignMetadata, described
from .forms import Form
from .matrices import matrix_type, natural_mode, tma_modes
from .menu import Choice
from .metadata import EpilogueMetadata
from .mma import HopperWgmma
from .plans import LINE, Targets
from .problem import GemmProblem
from .schedule import GemmLaunches
from .symbols import maximum, typical


@dataclass(unsafe_hash=True, kw_only=True)
class WgmmaDesignMetadata(GemmDesignMetadata):
    """Where the kernel computes the transposed product, the shapes here are turned back."""

    choice: Choice


class WgmmaGemm(BuiltinGemm):
    """Hopper's dense GEMM, with any epilogue, in every precision that wgmma has."""

    supported_args_type = GemmArguments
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
        converts = any(written_terms(form.precision, form.a_dtype, k_major) for k_major in _k_major(form))
        choices = quantized_menu.choices(form) if form.is_quantized else menu.choices(converts, every)
        if form.out_block:  # a block must lie along the rows that warps hold, and be summed in one kernel
            choices += quantized_menu.wide(form) * form.is_quantized * (form.out_block > 64)
            choices = tuple(x for x in choices if not (x.swapped or x.config.scheduler is ParallelSplitKScheduler))
        operators = filter(None, (_operator(choice, form, epilogue) for choice in choices))
        return list({x.metadata.operator_name: x for x in operators}.values())  # fitting may make two alike

    def objection(self, problem: GemmProblem) -> str | None:
        if not self.design.choice.suits(len(problem.weights)):
            return "its tile cannot hold several products"
        if not self.design.choice.config.fragment_widths(len(problem.weights)):
            return "its tile cannot hold whole blocks of the result"
        return super().objection(problem)

    def work(self, problem: GemmProblem) -> cost.Work:
        return problem.remembered((self.design.form, self.design.choice.swapped), partial(self._work, problem))

    def _work(self, problem: GemmProblem) -> cost.Work:
        problem, modes = self._arrange(problem)
        stored = [problem.outputs[name].array for name, _, reduction in problem.graph.outputs if not reduction]
        kinds = [problem.kinds[x.label] for x in (problem.a, problem.b)]
        a_size, b_size = (x.bits / 8 if isinstance(x, Format) else x.itemsize for x in kinds)
        sizes = (a_size, b_size), sum(out.dtype.itemsize for out in stored)
        a, b = (
            x.array.strides[1 - mode] * x.array.dtype.itemsize if mode in tma_modes(x.array) else LINE
            for x, mode in zip((problem.a, problem.b), modes, strict=True)
        )
        by_tma, in_rows = all(1 in tma_modes(out) for out in stored), all(out.strides[1] == 1 for out in stored)
        store: Any = "tma" if by_tma else "rows" if in_rows and problem.size[1] != 1 else "direct"
        if store == "direct" and all(0 in tma_modes(out) and out.dtype.itemsize == 2 for out in stored):
            store = "columns"
        store = "direct" if problem.out_format else store
        return cost.Work(*problem.size, len(problem.weights), modes, (a, b), *sizes, store)

    @property
    def _is_bulk(self) -> bool:
        config = self.design.choice.config
        return not (config.converts or config.mainloop.CONVERTS_A or config.precision.widens)

    def _seconds(self, problem: GemmProblem, card: cost.Card) -> float:
        model = quantized_cost if self.design.form.is_quantized else cost
        seconds: float = model.seconds(self.design.choice.config, self.work(problem), card)
        return seconds

    def _launches(self, problem: GemmProblem, card: Arch, sms: int) -> GemmLaunches:
        config, work, (problem, modes) = self.design.choice.config, self.work(problem), self._arrange(problem)
        launches = GemmLaunches(problem, config, Targets(SM90A, SM90A))
        launches.read(*((partial(_by_tma, mode, config.precision is TF32), mode) for mode in modes))
        if config.scheduler is ParallelSplitKScheduler:
            launches.multiply_in_planes(wgmma_gemm, cost.planes(config, work, sms))
        elif issubclass(config.scheduler, SplitKScheduler):
            blocks = maximum(sms * (config.blocks_per_sm or 1), config.cluster.size)
            launches.multiply(wgmma_gemm, launches.exchange(config.accumulator_registers, 4 * config.consumers, blocks))
        else:
            launches.multiply(wgmma_gemm, {})
        return launches

    def _arrange(self, problem: GemmProblem) -> tuple[GemmProblem, tuple[int, int]]:
        """The problem as the kernel will see it, and the contiguous modes of its A and B."""
        form = self.design.form
        modes = [int(k_major) for k_major in _k_major(form)]
        for i, (layout, operand) in enumerate(((form.a, problem.a), (form.b, problem.b))):
            if layout == "any" and operand.array.dtype.width == 16 and not problem.is_permuted:
                modes[i] = natural_mode(operand.array)
        if _transposes(self.design.choice, form):
            problem, modes = problem.transposed(), modes[::-1]
        tall = problem.stacked() if typical(problem.size[3]) > 1 else None
        keeps_layout = tall and (modes[0] in tma_modes(tall.a.array) or not tma_modes(problem.a.array))
        return (tall if tall and keeps_layout else problem), (modes[0], modes[1])


def _by_tma(mode: int, rounds: bool, matrix: Array, letters: str) -> TensorType | None:
    if mode not in tma_modes(matrix):
        return None
    return replace(matrix_type(matrix, letters, letters[mode]), dtype=tf32 if rounds else matrix.dtype)


def _k_major(form: Form) -> tuple[bool, bool]:
    """Of A and of B. A repack makes it so, unless wgmma can read either order."""
    return form.a != "column", form.b != "row"


def _transposes(choice: Choice, form: Form) -> bool:
    """TMA stores rows, so a column-major output turns every choice round."""
    return choice.swapped != (form.out == "column")


@lru_cache(maxsize=16384)
def _operator(choice: Choice, form: Form, epilogue: EpilogueMetadata | None) -> WgmmaGemm | None:
    transposes, (a_k_major, b_k_major) = _transposes(choice, form), _k_major(form)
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
    return WgmmaGemm(described(WgmmaGemm, "wgmma_gemm", "90a", design, choice.traits(), epilogue))
