"""The operators that run the general kernel: on every card but Hopper, and there for exact f32 and for f64."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

from ..arch import Arch
from ..formats import Format
from ..kernels.general_config import GeneralConfig
from ..kernels.general_gemm import general_gemm
from ..lang import TensorType
from ..parts import GroupedScheduler, ParallelSplitKScheduler, PersistentScheduler, SimtMainloop, TilePerBlock
from ..parts.precision import FP8, FP8_FAST, TO_BF16
from ..runtime.program import Array
from . import general_menu
from .arguments import GemmArguments
from .builtin import BuiltinGemm, GemmDesignMetadata, described
from .cost import Card
from .encodings import run_type
from .forms import Form
from .grouped import IndexPtrGroupedGemmArguments
from .matrices import matrix_type, natural_mode
from .metadata import EpilogueMetadata
from .mma import AmpereMma, SimtFma
from .plans import Launches, Targets
from .problem import GemmProblem
from .schedule import GemmLaunches, Reader
from .symbols import typical

_GENERATIONS = {90: "90a", 89: "89", 80: "80", 75: "75"}
"""The feature sets that kernels are written for, newest first, each with the target that can run it."""


@dataclass(unsafe_hash=True, kw_only=True)
class GeneralDesignMetadata(GemmDesignMetadata):
    config: GeneralConfig
    generation: int

    @classmethod
    def of(cls, config: GeneralConfig, form: Form, generation: int) -> GeneralDesignMetadata:
        return cls(
            mma_instruction_type=SimtFma if config.mainloop is SimtMainloop else AmpereMma,
            tile_shape=config.tile,
            cluster_shape=(1, 1, 1),
            num_smem_stages=config.stages,
            form=form,
            scheduler=config.scheduler,
            config=config,
            generation=generation,
        )


class GeneralGemm(BuiltinGemm):
    """A dense GEMM in any precision and with any epilogue, by mma.sync or by FMA."""

    supported_args_type: ClassVar[Any] = GemmArguments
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
        tile, operands = self.design.config.tile, (x.array for x in (problem.a, problem.b))
        is_large = tile[0] * tile[1] > 64 * 64 and not self.design.form.out_block
        if problem.members and is_large and not all(general_menu.operand_type(x, "mkl") for x in operands):
            return "an unaligned list of problems waits in registers, which its tile is too large for"
        return super().objection(problem)

    @property
    def config(self) -> GeneralConfig:
        return self.design.config

    def _seconds(self, problem: GemmProblem, card: Card) -> float:
        problem, each = self._arrange(problem), []
        a, b = (x.bits / 8 if isinstance(x, Format) else x.itemsize for x in list(problem.kinds.values())[:2])
        for m, n, k, batches in problem.likely_sizes:
            estimate = general_menu.seconds(self.config, m, n, k, batches, card.sms, len(problem.weights), self._rates)
            each.append(estimate + (m * a + n * len(problem.weights) * b) * k * batches / card.bandwidth / 1e9)
        return sum(each) / len(each) * self._handicap

    @property
    def _rates(self) -> general_menu.Rates | None:
        """Where they are not those of its precision."""
        return None

    @property
    def _handicap(self) -> float:
        return handicap(self.design.generation)

    def _targets(self, card: Arch) -> Targets:
        return Targets(Arch(self.design.generation), card)

    def _reading(self, matrix: Array, side: str, ragged: str) -> tuple[Reader, int]:
        return reading(matrix, self.config, side, ragged)

    def _launches(self, problem: GemmProblem, card: Arch, sms: int, earlier: Launches | None = None) -> GemmLaunches:
        problem = self._arrange(problem)
        config = self.design.config
        if problem.controls.max_sms and config.scheduler is TilePerBlock:  # only a persistent grid can be capped
            config = replace(config, scheduler=PersistentScheduler)
        launches = self.LAUNCHES(problem, config, self._targets(card), earlier)
        a, b = (self._reading(x.array, side, problem.ragged) for x, side in ((problem.a, "m"), (problem.b, "n")))
        launches.read(a, b)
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
        if len(problem.weights) == 1 and not (problem.out_format or problem.summaries) and down == 1 < typical(across):
            problem = problem.transposed()
        return (typical(problem.size[3]) > 1 and problem.stacked()) or problem


class GroupedGeneralGemm(GeneralGemm):
    """The same kernel, with a scheduler that walks groups."""

    supported_args_type = IndexPtrGroupedGemmArguments
    designed_for_min_cc = min(_GENERATIONS)

    @classmethod
    def forms(cls, args: Any) -> Iterator[Form]:
        return Form.every_grouped(args, ["any"])


def handicap(generation: int) -> float:
    """Of the kernels that a card can run, the ones written for older cards come last."""
    return (2 + list(_GENERATIONS).index(generation)) / 2


def reading(matrix: Array, config: GeneralConfig, side: str, ragged: str) -> tuple[Reader, int]:
    """What is to be widened is read wherever it lies, and so is a list of problems."""
    if config.precision.widens and matrix.dtype.itemsize == 1:
        return run_type, 1
    if matrix.is_uneven:
        return _in_place, 1
    if ragged in (side, "k"):
        return partial(general_menu.operand_type, ragged=ragged), int(ragged != "k")
    return general_menu.operand_type, natural_mode(matrix)


def _in_place(matrix: Array, letters: str) -> TensorType:
    mode = natural_mode(matrix)
    unaligned = matrix_type(matrix, letters, letters[mode] * (matrix.strides[mode] == 1))
    return general_menu.operand_type(matrix, letters) or unaligned


@lru_cache(maxsize=4096)
def _operators(form: Form, epilogue: EpilogueMetadata | None, generation: int) -> list[BuiltinGemm]:
    operators: list[BuiltinGemm] = []
    lacks_fp8 = generation < 89 or any(x and x.scale for x in form.formats)
    precision = TO_BF16 if form.precision in (FP8, FP8_FAST) and lacks_fp8 else form.precision
    stored = (precision.operand,) * 2 if precision.operand and precision.widens else (form.a_dtype, form.b_dtype)
    configs = general_menu.configs(precision, *stored, generation)
    if form.out_block:
        configs = general_menu.for_blocks(configs, form.out_block, stored[0].itemsize)
    elif not form.groups:
        configs += (replace(configs[-1], scheduler=ParallelSplitKScheduler),)
    family = GroupedGeneralGemm if form.groups else GeneralGemm
    if form.groups:
        configs = tuple(replace(config, scheduler=GroupedScheduler) for config in configs)
    for config in configs:
        design = GeneralDesignMetadata.of(config, form, generation)
        kernel, traits = "simt_gemm" if design.mma_instruction_type is SimtFma else "mma_gemm", [f"sm{generation}"]
        operators.append(family(described(family, kernel, _GENERATIONS[generation], design, traits, epilogue)))
    return operators
