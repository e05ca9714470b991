"""The operators that run a fusion's `Steps`. Each wraps the GEMM's operators for its products."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from math import inf

from ...arch import Arch
from .. import cost
from ..builtin import BuiltinGemm
from ..builtin_conv import BuiltinConv
from ..depthwise import DepthwiseConv
from ..forms import Form
from ..general import GeneralGemm
from ..hopper import WgmmaGemm
from ..implicit import GeneralConv, WgmmaConv
from ..metadata import OperatorMetadata
from ..plans import Launches
from .arguments import FusedArguments
from .operator import FusedDesignMetadata, FusedOperator
from .problem import FusedProblem
from .steps import Steps

Gemm = BuiltinGemm | BuiltinConv
Gemms = tuple[Gemm, ...]


@dataclass(unsafe_hash=True, kw_only=True)
class ComposedDesignMetadata(FusedDesignMetadata):
    """The shapes here are those of its first product."""

    method: str
    gemms: Gemms


class Composed(FusedOperator):
    design: ComposedDesignMetadata

    @staticmethod
    @abstractmethod
    def _wrapped() -> tuple[type[BuiltinGemm], type[BuiltinConv]]: ...

    @classmethod
    def of_form(
        cls, kind: type[FusedProblem], form: Form, problem: FusedProblem | None, cc: int | None, every: bool
    ) -> Sequence[FusedOperator]:
        (gemm, conv), asked = cls._wrapped(), (None, cc, every)
        wrapped: Sequence[Gemm] = conv.of_form(form, "fprop", *asked) if kind.CONVOLVES else gemm.of_form(form, *asked)
        direct = DepthwiseConv.of_form(form, "fprop", *asked) if kind.CONVOLVES and problem else []
        by_target = groupby(wrapped, lambda x: x.metadata.supported_targets)
        return [
            _composed(cls, kind.FUNCTION, method, gemms)
            for menu in ([*each, *direct] for _, each in by_target)
            for method in kind.METHODS
            for gemms in dict.fromkeys(_combinations(menu, kind.GEMMS, problem, method))
        ]

    def objection(self, problem: FusedProblem) -> str | None:
        if (reason := problem.objection(self.design.method)) or problem.is_empty:
            return reason
        return self._steps(problem).objection()

    def _steps(self, problem: FusedProblem) -> Steps:
        return _steps(problem, self.design.method, self.design.gemms)

    def _seconds(self, problem: FusedProblem, card: cost.Card) -> float:
        return 0.0 if problem.is_empty else self._steps(problem).seconds(card)

    def _simulated_seconds(self, problem: FusedProblem) -> float:
        steps = self._steps(problem)
        return float(2 * sum(steps.gemms[x.which]._simulated_seconds(x.problem) for x in steps.products))

    def _launches(self, problem: FusedProblem, card: Arch, sms: int) -> Launches:
        return self._steps(problem).launches(card, sms)


class WgmmaFusion(Composed):
    """A fusion around Hopper's GEMM."""

    supported_args_type = FusedArguments
    designed_for_min_cc = WgmmaGemm.designed_for_min_cc

    @staticmethod
    def _wrapped() -> tuple[type[BuiltinGemm], type[BuiltinConv]]:
        return WgmmaGemm, WgmmaConv


class GeneralFusion(Composed):
    """A fusion around the GEMM for any card and any precision."""

    supported_args_type = FusedArguments
    designed_for_min_cc = GeneralGemm.designed_for_min_cc

    @staticmethod
    def _wrapped() -> tuple[type[BuiltinGemm], type[BuiltinConv]]:
        return GeneralGemm, GeneralConv


def _steps(problem: FusedProblem, method: str, gemms: Gemms) -> Steps:
    def work_out() -> Steps:
        problem.solve(method, steps := Steps(gemms, problem.controls))
        return steps

    return problem.remembered((method, gemms), work_out)


def _combinations(menu: list[Gemm], count: int, problem: FusedProblem | None, method: str) -> Iterator[Gemms]:
    """The products' times add up. So each one goes through the menu while the others have their best."""
    if count == 1 or problem is None or problem.is_empty or problem.objection(method):
        yield from ((gemm,) * count for gemm in menu)
        return

    def seconds(gemm: Gemm, which: int) -> float:
        steps = _steps(problem, method, (gemm,) * count)
        return inf if steps.objection(only=which) else steps.seconds(cost.H100, only=which)

    best = [min(menu, key=lambda gemm: seconds(gemm, which)) for which in range(count)]
    yield from ((*best[:which], gemm, *best[which + 1 :]) for which in range(count) for gemm in menu)


@lru_cache(maxsize=16384)
def _composed(family: type[Composed], function: str, method: str, gemms: Gemms) -> FusedOperator:
    """Tuning files hold these names, so a name must go on meaning the same configurations."""
    first, names = gemms[0], [x.metadata.operator_name for x in gemms]
    design = ComposedDesignMetadata.around(first.design, function=function, method=method, gemms=gemms)
    kernel = f"{names[0].split('.')[1].split('_')[0]}_{function}"
    name = f"warpsmith.{kernel}.{design.subject()}.{method}" + ".then".join(x[x.index(".tile") :] for x in names)
    return family(OperatorMetadata(name, family, gemms[-1].metadata.supported_targets, design.operands(), design))
