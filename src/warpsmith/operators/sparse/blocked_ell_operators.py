"""The GEMM's two kernels, with a scheduler and a loader for Blocked-ELL."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd
from typing import Any, Literal

from ...kernels.wgmma_config import WgmmaConfig
from ...lang import TensorType
from ...parts import Cluster, Cooperative, MatrixLoader, PingPong, Share
from ...parts.blocked_ell import BlockColumnLoader, BlockColumns, BlockRowScheduler
from ...parts.precision import F32, F64
from ...runtime.frameworks import Device
from .. import cost, selection
from ..arguments import GemmArguments
from ..builtin import BuiltinGemm, described, first_able
from ..forms import Form
from ..general import GeneralGemm
from ..hopper import WgmmaGemm, operator_of
from ..limits import check
from ..menu import Choice
from ..plans import LINE, Passed
from ..problem import GemmProblem
from ..schedule import GemmLaunches
from .blocked_ell import BlockedEllProblem

_TILES = (
    (128, 256, 2, Cluster(1, 2), Cooperative),
    (128, 128, 2, Cluster(1, 2), PingPong),
    (128, 64, 2, Cluster(), Cooperative),
    (64, 256, 2, Cluster(), PingPong),
    (64, 64, 1, Cluster(), Cooperative),
)
_BAND = 32
"""Rows of blocks seldom want the same B at the same time, so it takes a taller band to find that in L2."""
_LEAST_STEP_BYTES = 32


@dataclass(frozen=True)
class _Config(WgmmaConfig):
    def loader(self, operand: Any, side: Literal["m", "n"], rows: int, share: Share, ragged: str) -> MatrixLoader:
        if isinstance(operand, BlockColumns):
            return BlockColumnLoader(operand, side, rows, self.tile[2], share)
        return super().loader(operand, side, rows, share, ragged)

    @property
    def producer_registers(self) -> int:
        return 40


class _Launches(GemmLaunches):
    problem: BlockedEllProblem

    def multiply(self, kernel: Callable[..., None], scheduling: dict[str, Any]) -> None:
        columns, rights = self.problem.columns, self.operands[1]
        table = Passed(TensorType(columns.array.dtype, "re"), columns)
        rights["b"] = BlockColumns(rights["b"], table, 1, self.problem.block)
        super().multiply(kernel, {"columns": rights["b"]})

    def _groups(self) -> dict[str, Any]:
        return {}


class WgmmaBlockedEll(WgmmaGemm):
    supported_args_type, designed_for_min_cc, LAUNCHES = GemmArguments, WgmmaGemm.designed_for_min_cc, _Launches

    def _works(self, problem: GemmProblem) -> list[cost.Work]:
        """Rows of blocks draw on one B, which comes from memory about once for each band."""
        (work,) = super()._works(problem)
        once = problem.b.array.shape[1] / (work.k * min(work.batches, _BAND))
        return [work._replace(distinct=(1.0, min(once, 1.0)))]


class GeneralBlockedEll(GeneralGemm):
    supported_args_type, designed_for_min_cc, LAUNCHES = GemmArguments, GeneralGemm.designed_for_min_cc, _Launches

    @staticmethod
    def _arrange(problem: GemmProblem) -> GemmProblem:
        return problem


@selection.able.register
def _able(problem: BlockedEllProblem, device: Device, every: bool) -> list[BuiltinGemm]:
    check(problem)
    step_bytes = gcd(problem.block[1] * problem.a.array.dtype.itemsize, LINE)
    return first_able(problem, _menus(Form.of(problem, problem.stored), step_bytes, device.arch.cc))


@lru_cache(maxsize=256)
def _menus(form: Form, step_bytes: int, cc: int) -> tuple[list[BuiltinGemm], ...]:
    has_wgmma = cc == WgmmaGemm.designed_for_min_cc and form.precision not in (F32, F64)
    return list(_by_wgmma(form, step_bytes)) if has_wgmma else [], list(_general(form, cc))


def _by_wgmma(form: Form, step_bytes: int) -> Iterator[BuiltinGemm]:
    for m, n, consumers, cluster, team in _TILES if step_bytes >= _LEAST_STEP_BYTES else ():
        config = _Config((m, n, step_bytes // 2), consumers, cluster, 16, team, BlockRowScheduler, band=_BAND)
        if x := operator_of(Choice(config), form, None):
            traits = x.design.choice.traits()
            yield WgmmaBlockedEll(described(WgmmaBlockedEll, "wgmma_blocked_ell", "90a", x.design, traits, None))


def _general(form: Form, cc: int) -> Iterator[BuiltinGemm]:
    for x in GeneralGemm.of_form(form, None, cc, every=False):
        design = replace(x.design, config=replace(x.design.config, scheduler=BlockRowScheduler))
        name = x.metadata.operator_name.replace("_gemm", "_blocked_ell")
        yield GeneralBlockedEll(
            replace(x.metadata, operator_name=name, operator_class=GeneralBlockedEll, design=design)
        )
