"""The operators that run a convolution as an implicit GEMM. Each wraps one of the GEMM's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from ..arch import SM90A, Arch
from ..kernels.halo_config import HaloConfig
from ..parts.conversion import written_terms
from ..parts.precision import F32, F64
from . import bands, conv_menu, cost
from .builtin import BuiltinGemm, GemmDesignMetadata, described
from .builtin_conv import BuiltinConv, ConvDesignMetadata
from .conv_arguments import ConvArguments
from .conv_problem import ConvProblem
from .forms import Form
from .general import GeneralGemm
from .geometry import Direction
from .hopper import operator_of
from .lowering import is_beyond_tma, lowered, lowered_with_halo
from .metadata import EpilogueMetadata
from .mma import SimtFma
from .plans import Launches
from .problem import GemmProblem


@dataclass(unsafe_hash=True, kw_only=True)
class ImplicitDesignMetadata(ConvDesignMetadata):
    gemm: BuiltinGemm


class ImplicitConv(BuiltinConv):
    design: ImplicitDesignMetadata

    @classmethod
    def of_form(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> list[BuiltinConv]:
        return [_wrapped(cls, gemm, form, direction) for gemm in cls._gemms(form, direction, epilogue, cc, every)]

    @classmethod
    @abstractmethod
    def _gemms(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> Iterable[BuiltinGemm]: ...

    @staticmethod
    @abstractmethod
    def _named(design: Any) -> tuple[str, list[str]]:
        """From a GEMM's design: the kernel and the traits, for `described`."""

    def objection(self, problem: ConvProblem) -> str | None:
        return self.design.gemm.objection(self.as_gemm(problem))

    def as_gemm(self, problem: ConvProblem) -> GemmProblem:
        return lowered(problem, by_tma=False)

    def _seconds(self, problem: ConvProblem, card: cost.Card) -> float:
        return self.design.gemm._seconds(self.as_gemm(problem), card)

    def _launches(self, problem: ConvProblem, card: Arch, sms: int, earlier: Launches | None = None) -> Launches:
        return self.design.gemm._launches(self.as_gemm(problem), card, sms, earlier)

    def _bands(self, problem: ConvProblem, card: Arch, sms: int) -> list[bands.Band]:
        return self.design.gemm._bands(self.as_gemm(problem), card, sms)

    def _simulated_seconds(self, problem: ConvProblem) -> float:
        return self.design.gemm._simulated_seconds(self.as_gemm(problem))


class WgmmaConv(ImplicitConv):
    """Hopper's convolution, whose patches come by TMA in im2col mode."""

    supported_args_type = ConvArguments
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
        choices = (x for x in conv_menu.choices(direction, converts, every) if x.holds_blocks or not form.out_block)
        gemms = filter(None, (operator_of(x, form, epilogue) for x in choices))
        return {x.metadata.operator_name: x for x in gemms}.values()

    @staticmethod
    def _named(design: Any) -> tuple[str, list[str]]:
        return "wgmma_conv", design.choice.traits()

    def objection(self, problem: ConvProblem) -> str | None:
        size, stride, dilation, padding, _ = zip(*problem.windows, strict=True)
        if self._taps and not lowered_with_halo(problem, self._taps):
            return (
                f"it is for filters {self._taps} wide, with a stride of 1, little dilation, no prologue and enough "
                f"channels; this is {problem.shapes.filter} with {stride=} and {dilation=}"
            )
        gemm = self.as_gemm(problem)
        if gemm.remembered("beyond TMA", lambda: is_beyond_tma(gemm)):
            return f"a filter of {size} with {stride=}, {padding=} and {dilation=} is beyond TMA's im2col mode"
        return super().objection(problem)

    def as_gemm(self, problem: ConvProblem) -> GemmProblem:
        return (self._taps and lowered_with_halo(problem, self._taps)) or lowered(problem, by_tma=True)

    @property
    def _taps(self) -> int:
        """Those that share their pixels, if any do."""
        config = self.design.gemm.design.choice.config
        return config.taps if isinstance(config, HaloConfig) else 0


class GeneralConv(ImplicitConv):
    """A convolution on any card, in any precision and of any geometry, whose threads load its patches."""

    supported_args_type = ConvArguments
    designed_for_min_cc = GeneralGemm.designed_for_min_cc

    @classmethod
    def _gemms(
        cls, form: Form, direction: Direction, epilogue: EpilogueMetadata | None, cc: int | None, every: bool
    ) -> Iterable[BuiltinGemm]:
        return GeneralGemm.of_form(form, epilogue, cc, every)

    @staticmethod
    def _named(design: Any) -> tuple[str, list[str]]:
        return "simt_conv" if design.mma_instruction_type is SimtFma else "mma_conv", [f"sm{design.generation}"]


@lru_cache(maxsize=4096)
def _wrapped(family: type[ImplicitConv], gemm: BuiltinGemm, form: Form, direction: Direction) -> BuiltinConv:
    shared = {x.name: getattr(gemm.design, x.name) for x in fields(GemmDesignMetadata) if x.name != "form"}
    design = ImplicitDesignMetadata(**shared, form=form, direction=direction, gemm=gemm)
    (kernel, traits), (target,) = family._named(gemm.design), gemm.metadata.supported_targets
    return family(described(family, kernel, str(target), design, traits, gemm.metadata.epilogue))
