"""The operators of a `TriangularProblem`: those of the GEMM that suit it, with its launches."""

from typing import Any

from ..arch import Arch
from ..runtime.frameworks import Device
from . import cost
from .builtin import BuiltinGemm
from .forms import Form
from .general import GeneralGemm
from .hopper import WgmmaGemm
from .limits import check
from .matrices import natural_mode, tma_modes
from .triangular_launches import TriangularLaunches
from .triangular_problem import TriangularProblem


class TriangularGemm(BuiltinGemm):
    LAUNCHES = TriangularLaunches

    def objection(self, problem: Any) -> str | None:
        if any(extent & extent - 1 for extent in self.config.tile):
            return "its tiles do not make up the blocks on a diagonal"
        if problem.routine == "trmm" and self.design.scheduler.SPLITS_K:
            return "it splits K, which differs from tile to tile"
        return super().objection(problem)

    def _seconds(self, problem: Any, card: cost.Card) -> float:
        plain = super()._seconds  # type: ignore[safe-super]
        return max(plain(rectangle, card) for rectangle in problem.as_rectangles(self.config))

    def _launches(self, problem: Any, card: Arch, sms: int, earlier: Any = None) -> Any:
        return super()._launches(problem.as_rectangles(self.config)[0], card, sms, earlier)  # type: ignore[safe-super]


class WgmmaTriangular(TriangularGemm, WgmmaGemm):
    supported_args_type, designed_for_min_cc = WgmmaGemm.supported_args_type, WgmmaGemm.designed_for_min_cc

    def objection(self, problem: Any) -> str | None:
        if self.design.choice.swapped:
            return "it exchanges A and B"
        if problem.routine == "symm" and problem.a.array.dtype.width > 16 and not self.config.mainloop.CONVERTS_A:
            return "its converter takes A in one layout, and the two triangles have two"
        return super().objection(problem)


class GeneralTriangular(TriangularGemm, GeneralGemm):
    supported_args_type, designed_for_min_cc = GeneralGemm.supported_args_type, GeneralGemm.designed_for_min_cc

    @staticmethod
    def _arrange(problem: Any) -> Any:
        return GeneralGemm._arrange(problem) if problem.is_update else problem


def able(problem: TriangularProblem, device: Device, every: bool) -> list[BuiltinGemm]:
    check(problem)
    offers = (of_family(family, problem, device.arch.cc, every) for family in (WgmmaTriangular, GeneralTriangular))
    return next(filter(None, offers))


def of_family(family: type[BuiltinGemm], problem: TriangularProblem, cc: int, every: bool) -> list[BuiltinGemm]:
    operators = (family(x.metadata) for x in family.of_form(_form(problem), None, cc, every))
    return [x for x in operators if not x.objection(problem)]


def _form(problem: TriangularProblem) -> Form:
    """With the layouts that the operands are to be read in, repacked if need be."""
    form, a = Form.of(problem, problem.stored), problem.a.array
    if problem.is_update:  # both sides read both operands
        is_k_major = natural_mode(a) == 1 or (a.dtype.width > 16 and not tma_modes(a))
        return form._replace(a="row", b="column") if is_k_major else form._replace(a="column", b="row")
    # A column-major result would turn the problem round. A mainloop that can transpose A is on offer only if it must.
    return form._replace(out="any", a="column" if problem.routine == "symm" else form.a)
