"""The operators that run a `HypercomplexProblem`. Only the functions reach them, and no listing has them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

from ...arch import SM90A, Arch
from ...dtypes import DType
from ...kernels.general_gemm import general_gemm
from ...kernels.wgmma_gemm import wgmma_gemm
from ...parts import PersistentScheduler, SplitKScheduler, TilePerBlock
from ...parts.precision import F32
from ...runtime.frameworks import Device
from ...runtime.overlap import Argument
from .. import cost, general_menu
from ..builtin import BuiltinGemm, GemmDesignMetadata, described, first_able
from ..forms import Form
from ..general import reading
from ..limits import check
from ..matrices import natural_mode, tma_modes
from ..mma import AmpereMma, HopperWgmma, SimtFma
from ..plans import LINE, Launches, Passed, Targets
from ..schedule import Config, GemmLaunches, Reader
from ..tma_operands import by_tma
from . import menu
from .problem import HypercomplexProblem


@dataclass(unsafe_hash=True, kw_only=True)
class HypercomplexDesignMetadata(GemmDesignMetadata):
    config: Config


class HypercomplexLaunches(GemmLaunches):
    problem: HypercomplexProblem

    def multiply(self, kernel: Any, scheduling: dict[str, Any]) -> None:
        (reduced, *tensors), scheduling = self._epilogue(0), scheduling | self._groups()
        arguments = self.problem.graph, reduced, self.working, *self.operands, *tensors
        self.add(kernel, self.config, *arguments, scheduling, {"signs": self.problem.signs})

    def _operand(self, operand: Argument, other: Argument, letters: str, reader: Reader, mode: int) -> Any:
        """An empty K is usually repacked. Elements of 16 bytes are too wide for that, and threads do without it."""
        array = operand.array
        if array.dtype.itemsize == 16 and array.shape[1] == 0 and (data := reader(array, letters)):
            return Passed(data, operand)
        return super()._operand(operand, other, letters, reader, mode)


class HypercomplexGemm(BuiltinGemm):
    """It is timed as the real product that has as many multiplications."""

    design: HypercomplexDesignMetadata

    @classmethod
    def forms(cls, args: Any) -> Iterator[Form]:
        return iter(())

    @classmethod
    def of_form(cls, *arguments: Any) -> list[BuiltinGemm]:
        return []

    @property
    def config(self) -> Any:
        return self.design.config

    def _as_real(self, problem: Any) -> tuple[Any, tuple[int, int, int, int]]:
        (m, n, k, batches), parts = _tall(problem).likely_sizes[0], len(problem.signs)
        rows, columns, depth = self.design.tile_shape
        return replace(self.config, tile=(rows, columns * parts, depth * parts)), (m, n * parts, k * parts, batches)


class WgmmaComplexGemm(HypercomplexGemm):
    supported_args_type: ClassVar[Any] = HypercomplexProblem
    designed_for_min_cc = 90

    def objection(self, problem: Any) -> str | None:
        if problem.members and problem.is_planar and self.config.consumers > 1:
            return "its planes take turns in a tile, which only TMA can load"
        if problem.members and not all(natural_mode(x.array) in tma_modes(x.array) for x in problem.operands):
            return "a list of problems is read in place, and this one is not aligned as it needs"
        return super().objection(problem)

    def _seconds(self, problem: Any, card: cost.Card) -> float:
        (config, size), (a, out) = self._as_real(problem), (x.array.dtype.part for x in (problem.a, problem.stored))
        stored = (a.itemsize, a.itemsize), out.itemsize, "tma" if problem.is_planar else "direct"
        return cost.seconds(config, cost.Work(*size, 1, (1, 1), (LINE, LINE), *stored), card)  # type: ignore[arg-type]

    def _launches(self, problem: Any, card: Arch, sms: int, earlier: Launches | None = None) -> GemmLaunches:
        config, problem = self.config, _tall(problem)
        launches = HypercomplexLaunches(problem, config, Targets(SM90A, SM90A), earlier)
        a, b = ((partial(by_tma, mode := natural_mode(x.array), False), mode) for x in (problem.a, problem.b))
        launches.read(a, b)
        splits = config.scheduler is SplitKScheduler
        exchange = config.accumulator_registers, 4 * config.consumers, max(sms, config.cluster.size)
        launches.multiply(wgmma_gemm, launches.exchange(*exchange) if splits else {})
        return launches


class GeneralHypercomplexGemm(HypercomplexGemm):
    supported_args_type: ClassVar[Any] = HypercomplexProblem
    designed_for_min_cc = 80

    def _seconds(self, problem: Any, card: cost.Card) -> float:
        config, size = self._as_real(problem)
        return general_menu.seconds(config, *size, card.sms)

    def _launches(self, problem: Any, card: Arch, sms: int, earlier: Launches | None = None) -> GemmLaunches:
        config, problem = self.config, _tall(problem)
        if problem.controls.max_sms and config.scheduler is TilePerBlock:  # only a persistent grid can be capped
            config = replace(config, scheduler=PersistentScheduler)
        launches = HypercomplexLaunches(problem, config, Targets(Arch(90 if card.cc == 90 else 80), card), earlier)
        a, b = (reading(x.array, config, side, problem.ragged) for x, side in ((problem.a, "m"), (problem.b, "n")))
        launches.read(a, b)
        launches.multiply(general_gemm, {})
        return launches


def _tall(problem: Any) -> Any:
    """With batches that share B as one product."""
    return (problem.size[3] > 1 and problem.remembered("stacked", problem.stacked)) or problem


@cache
def _operators(family: Any, stored: DType, form: Form) -> list[HypercomplexGemm]:
    operators, by_wgmma, planes = [], family is WgmmaComplexGemm, 2 if stored.parts == 1 else 1
    kernel, unit = ("simt_gemm", SimtFma) if form.precision is F32 else ("mma_gemm", AmpereMma)
    configs: list[Any] = (menu.for_wgmma if by_wgmma else menu.for_any_card)(stored, form.precision, bool(form.groups))
    for config in configs:
        m, n, k = config.tile
        design = HypercomplexDesignMetadata(
            mma_instruction_type=HopperWgmma if by_wgmma else unit,
            tile_shape=(m // planes if by_wgmma else m, n // planes, k),
            cluster_shape=config.cluster if by_wgmma else (1, 1, 1),
            num_smem_stages=config.stages,
            form=form,
            scheduler=config.scheduler,
            config=config,
        )
        names, traits = ("wgmma_gemm", "90a") if by_wgmma else (kernel, "80"), ["planar" if planes > 1 else stored.name]
        operators.append(family(described(family, *names, design, traits, None)))
    return operators


def able_to_multiply(problem: HypercomplexProblem, device: Device, every: bool) -> list[BuiltinGemm]:
    """Those of the first family that has any, largest tile first."""
    check(problem)
    if device.arch.cc < 80:
        raise ValueError(f"complex numbers and quaternions need sm_80 or newer, and this is {device.arch.name}")
    families = [WgmmaComplexGemm] * (device.arch.cc == SM90A.cc) + [GeneralHypercomplexGemm]
    asked = problem.a.array.dtype, problem.form._replace(groups=problem.ragged)
    return first_able(problem, (_operators(family, *asked) for family in families))
