"""The operators that run the general kernel: on every card but Hopper, and there for exact f32 and for f64."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ..arch import Arch
from ..kernels.general_config import GeneralConfig
from ..kernels.general_gemm import general_gemm
from ..parts import ParallelSplitKScheduler, PersistentScheduler, SimtMainloop, TilePerBlock
from ..parts.precision import FP8, FP8_FAST, TO_BF16
from ..runtime.program import Array
from . import general_menu
from .arguments import GemmArguments
from .builtin import BuiltinGemm, GemmDesignMetadata, described
from .cost import Card
from .encodings import run_type
from .forms import Form
from .matrices import natural_mode
from .metadata import EpilogueMetadata
from .mma import AmpereMma, SimtFma
from .plans import Targets
from .problem import GemmProblem
from .schedule import GemmLaunches, Reader
from .symbols import typical

_GENERATIONS = {90: "90a", 89: "89", 80: "80", 75: "75"}
"""The feature sets that kernels are written for, newest first, each with the target that can run it."""


@dataclass(unsafe_hash=True, kw_only=True)
class GeneralDesignMetadata(GemmDesignMetadata):
    config: GeneralConfig
    generation: int


class GeneralGemm(BuiltinGemm):
    """A dense GEMM in any precision and with any epilogue, by mma.sync or by FMA."""

    supported_args_type = GemmArguments
    designed_for_min_cc = min(_GENERATIONS)
    design: GeneralDesignMetadata

    @classmethod
    def forms(cls, args: GemmArguments | None) -> Iterator[Form]:
        return Form.every(args, ["any"])

    @classmethod
    def of_form(cls, form: Form, epilogue: EpilogueMetadata | None, cc: int | None, every: bool) -> list[BuiltinGemm]:
        form = form._replace(a="any", b="any", out="any")
        # sm_89 adds only fp8, and before sm_80 nothing is widened.
        unscaled_fp8 = form.precision in (FP8, FP8_FAST) and not any(x and x.scale for x in form.formats)
        oldest = 80 if form.is_quantized or unscaled_fp8 else 75
        generations = [x for x in _GENERATIONS if x >= oldest and (x != 89 or unscaled_fp8)]
        if cc is not None:
            generations = [x for x in generations if x == cc or x < min(cc, 90)][:1]
        return [operator for generation in generations for operator in _operators(form, epilogue, generation)]

    def objection(self, problem: GemmProblem) -> str | None:
        columns = self.design.config.warp_columns(len(problem.weights))
        if columns < self.design.form.out_block:
            return "its warps cannot hold whole blocks of the result"
        if columns > 128:
            return "it is for two products, and with one a narrower tile does better"
        return super().objection(problem)

    def _seconds(self, problem: GemmProblem, card: Card) -> float:
        problem = self._arrange(problem)
        m, n, k, batches = problem.size
        estimate = general_menu.seconds(self.design.config, m, n, k, batches, card.sms, len(problem.weights))
        a, b = (x.array.shape[1] * x.array.dtype.itemsize for x in (problem.a, problem.b))
        operands = (m * a + n * len(problem.weights) * b) * batches
        estimate += operands / card.bandwidth / 1e9
        # Of those that a card can run, the ones written for older cards come last.
        return estimate * (2 + list(_GENERATIONS).index(self.design.generation)) / 2

    def _launches(self, problem: GemmProblem, card: Arch, sms: int) -> GemmLaunches:
        problem = self._arrange(problem)
        config = self.design.config
        if problem.controls.max_sms and config.scheduler is TilePerBlock:  # only a persistent grid can be capped
            config = replace(config, scheduler=PersistentScheduler)
        launches = GemmLaunches(problem, config, Targets(Arch(self.design.generation), card))
        launches.read(*(_reading(x.array, config) for x in (problem.a, problem.b)))
        if config.scheduler is ParallelSplitKScheduler:
            launches.multiply_in_planes(
                general_gemm, general_menu.planes(config, *problem.size, sms, len(problem.weights))
            )
        else:
            launches.multiply(general_gemm, {})
        return launches

    @staticmethod
    def _arrange(problem: GemmProblem) -> GemmProblem:
        """Lanes store neighbours along N, so a column-major output is computed as its transpose."""
        down, across = problem.stored.array.strides[:2] if problem.stored else (0, 0)
        if len(problem.weights) == 1 and not problem.out_format and down == 1 < typical(across):
            problem = problem.transposed()
        return (typical(problem.size[3]) > 1 and problem.stacked()) or problem


def _reading(matrix: Array, config: GeneralConfig) -> tuple[Reader, int]:
    """What is to be widened is read wherever it lies."""
    is_widened = config.precision.widens and matrix.dtype.itemsize == 1
    return (run_type, 1) if is_widened else (general_menu.operand_type, natural_mode(matrix))


@lru_cache(maxsize=4096)
def _operators(form: Form, epilogue: EpilogueMetadata | None, generation: int) -> list[BuiltinGemm]:
    operators: list[BuiltinGemm] = []
    lacks_fp8 = generation < 89 or any(x and x.scale for x in form.formats)
    precision = TO_BF16 if form.precision in (FP8, FP8_FAST) and lacks_fp8 else form.precision
    stored = (precision.operand,) * 2 if precision.operand and precision.widens else (form.a_dtype, form.b_dtype)
    configs = general_menu.configs(precision, *stored, generation)
    if form.out_block:
        configs = general_menu.for_blocks(configs, form.out_block, stored[0].itemsize)
    else:
        configs += (replace(configs[-1], scheduler=ParallelSplitKScheduler),)
    for config in configs:
        is_simt = config.mainloop is SimtMainloop
        design = GeneralDesignMetadata(
            mma_instruction_type=SimtFma if is_simt else AmpereMma,
            tile_shape=config.tile,
            cluster_shape=(1, 1, 1),
            num_smem_stages=config.stages,
            form=form,
            scheduler=config.scheduler,
            config=config,
            generation=generation,
        )
        kernel, traits = "simt_gemm" if is_simt else "mma_gemm", [f"sm{generation}"]
        operators.append(
            GeneralGemm(described(GeneralGemm, kernel, _GENERATIONS[generation], design, traits, epilogue))
        )
    return operators
