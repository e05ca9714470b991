"""The operators that run a convolution as an implicit GEMM. Each wraps one of the GEMM's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

from ..arch import SM90A, Arch
from ..parts.conversion import written_terms
from ..parts.precision import F32, F64
from . import bands, conv_menu, cost
from .arguments import RuntimeArguments
from .builtin import BuiltinGemm
from .builtin_conv import BuiltinConv, ConvDesignMetadata
from .conv_problem import ConvProblem
from .forms import Form
from .general import GeneralGemm
from .geometry import Direction
from .hopper import operator_of
from .lowering import is_beyond_tma, lowered
from .metadata import EpilogueMetadata
from .plans import Launches
from .problem import GemmProblem


@dataclass(unsafe_hash=True, kw_only=True)
class ImplicitDesignMetadata(ConvDesignMetadata):
    gemm: BuiltinGemm


class ImplicitConv(BuiltinConv):
    BY_TMA: ClassVar[bool]
    design: ImplicitDesignMetadata

    @classmethod
    def of_form(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> list[BuiltinConv]:
        return [_wrapped(cls, gemm, direction) for gemm in cls._gemms(form, direction, epilogue, cc, every)]

    @classmethod
    @abstractmethod
    def _gemms(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> Iterable[BuiltinGemm]: ...

    def objection(self, problem: ConvProblem) -> str | None:
        gemm = self._gemm(problem)
        if self.BY_TMA and gemm.remembered("beyond TMA", lambda: is_beyond_tma(gemm)):
            return "its strides, padding or dilation are beyond TMA's im2col mode"
        return self.design.gemm.objection(gemm)

    def _gemm(self, problem: ConvProblem) -> GemmProblem:
        return lowered(problem, self.BY_TMA)

    def _seconds(self, problem: ConvProblem, card: cost.Card) -> float:
        return self.design.gemm._seconds(self._gemm(problem), card)

    def _launches(self, problem: ConvProblem, card: Arch, sms: int) -> Launches:
        return self.design.gemm._launches(self._gemm(problem), card, sms)

    def _bands(self, problem: ConvProblem, card: Arch, sms: int) -> list[bands.Band]:
        return self.design.gemm._bands(self._gemm(problem), card, sms)

    def _simulated_seconds(self, problem: ConvProblem) -> float:
        return self.design.gemm._simulated_seconds(self._gemm(problem))


class WgmmaConv(ImplicitConv):
    """Hopper's convolution, whose patches come by TMA in im2col mode."""

    BY_TMA = True
    supported_args_type = RuntimeArguments
    designed_for_min_cc = 90

    @classmethod
    def _gemms(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> Iterable[BuiltinGemm]:
        if cc not in (None, SM90A.cc) or form.precision in (F32, F64):
            return []
        # A filter's gradient sums over pixels, and it is the channels that are contiguous.
        is_turned = direction == "wgrad" and form.a_dtype.width != 16
        form = form._replace(a="column", b="row") if is_turned else form
        converts = bool(written_terms(form.precision, form.a_dtype, not is_turned))
        gemms = filter(None, (operator_of(x, form, epilogue) for x in conv_menu.choices(direction, converts, every)))
        return {x.metadata.operator_name: x for x in gemms}.values()


class GeneralConv(ImplicitConv):
    """A convolution on any card, in any precision and of any geometry, whose threads load its patches."""

    BY_TMA = False
    supported_args_type = RuntimeArguments
    designed_for_min_cc = GeneralGemm.designed_for_min_cc

    @classmethod
    def _gemms(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> Iterable[BuiltinGemm]:
        return GeneralGemm.of_form(form, epilogue, cc, every)


@lru_cache(maxsize=4096)
def _wrapped(family: Any, gemm: BuiltinGemm, direction: Direction) -> BuiltinConv:
    shared = {
        name: getattr(gemm.design, name) for name in ConvDesignMetadata.__dataclass_fields__ if name != "direction"
    }
    design = ImplicitDesignMetadata(**shared, direction=direction, gemm=gemm)
    name = (
        gemm.metadata.operator_name.replace("_gemm.", f"_{direction}.")
        .replace(".column_row_any", "")
        .replace(".any_any_any", "")
    )
    operator: BuiltinConv = family(replace(gemm.metadata, operator_name=name, operator_class=family, design=design))
    return operator
