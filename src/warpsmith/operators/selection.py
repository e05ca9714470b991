"""Which built-in operator runs a problem. The functions ask here, as they take more than the operators' arguments."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from itertools import chain
from typing import Any

from ..runtime import bundles, nvrtc
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device
from . import triangular, tuned, verified
from .attention_operators import MmaAttention, WgmmaAttention, able_to_attend
from .attention_problem import AttentionProblem
from .builtin import BuiltinGemm, first_able
from .builtin_conv import BuiltinConv, form_of
from .builtin_operator import AnyProblem, BuiltinOperator
from .conv_problem import ConvProblem
from .depthwise import DepthwiseConv
from .forms import Form
from .fusions.chain_operators import MmaChain, WgmmaChain
from .fusions.composed import GeneralFusion, WgmmaFusion
from .fusions.operator import FusedOperator
from .fusions.problem import FusedProblem
from .geforce import GeforceGemm, GroupedGeforceGemm
from .general import GeneralGemm, GroupedGeneralGemm
from .hopper import GroupedWgmmaGemm, WgmmaGemm
from .hypercomplex.operators import able_to_multiply
from .hypercomplex.problem import HypercomplexProblem
from .implicit import GeneralConv, WgmmaConv
from .limits import check, check_conv
from .operator import Operator
from .problem import GemmProblem
from .provider import WarpsmithProvider
from .targets import TargetSm
from .tcgen05.operators import GroupedTcgen05Gemm, Tcgen05Gemm
from .triangular_problem import TriangularProblem

FAMILIES: tuple[type[BuiltinGemm], ...] = (WgmmaGemm, Tcgen05Gemm, GeforceGemm, GeneralGemm)
"""The first that can run a problem does."""
CONVOLUTIONS: tuple[type[BuiltinConv], ...] = (DepthwiseConv, WgmmaConv, GeneralConv)
"""Likewise."""
FUSED: tuple[tuple[type[FusedOperator], ...], ...] = ((WgmmaFusion, WgmmaChain), (GeneralFusion, MmaChain))
"""Likewise, where the families of one tuple are ranked together."""
_ALL: tuple[type[Operator], ...] = (
    *FAMILIES,
    GroupedWgmmaGemm,
    GroupedTcgen05Gemm,
    GroupedGeforceGemm,
    GroupedGeneralGemm,
    *CONVOLUTIONS,
)
_ATTENTIONS: tuple[type[Operator], ...] = (WgmmaAttention, MmaAttention)
for _family in chain(_ALL, _ATTENTIONS, *FUSED):
    WarpsmithProvider.register(_family)


@singledispatch
def able(problem: object, device: Device, every: bool) -> Sequence[BuiltinOperator[Any]]:
    """Those that can run it there. Raises TypeError or ValueError if there are none."""
    raise TypeError(f"no operator takes a {type(problem).__name__}")


able.register(AttentionProblem, able_to_attend)
able.register(TriangularProblem, triangular.able)
able.register(HypercomplexProblem, able_to_multiply)


def ranked(problem: AnyProblem, device: Device, every: bool = False) -> list[BuiltinOperator[Any]]:
    """Best first, by the cost model. `every` adds those that are off the menu, and that only a tuner picks."""
    return sorted(able(problem, device, every), key=lambda operator: operator.seconds(problem, device))


def proved(problem: AnyProblem, device: Device, every: bool = False) -> list[BuiltinOperator[Any]]:
    """As `ranked`, for a card that is not verified."""
    if not any(map(verified.is_unproved, operators := ranked(problem, device, every))):
        return operators
    assert isinstance(problem, GemmProblem)
    families = [family for family in FAMILIES if family.HAS_RUN_ON_HARDWARE]
    return sorted(of_families(families, problem, device, every), key=lambda x: x.seconds(problem, device))


def of_families(
    families: Iterable[type[BuiltinGemm]], problem: GemmProblem, device: Device, every: bool
) -> list[BuiltinGemm]:
    """Those that can and may run it there, from the first family that has any."""
    form, cc = Form.of(problem, problem.stored), device.arch.cc

    def may_run(operator: BuiltinGemm) -> bool:
        if operator.HAS_RUN_ON_HARDWARE:
            return True
        is_for_it = TargetSm(device.arch.specific.name).supports_operators_from(operator.metadata.supported_targets)
        return is_for_it and not verified.refusal(operator, problem, device)

    return first_able(problem, (filter(may_run, family.of_form(form, None, cc, every)) for family in families))


def best(problem: AnyProblem, device: Device) -> BuiltinOperator[Any]:
    winner = tuned.winner(problem, device)
    on_offer = ranked(problem, device, every=True) if winner else []
    preferred = [x for x in on_offer if x.metadata.operator_name == winner]
    if isinstance(device, CudaDevice) and bundles.loaded() and not nvrtc.is_installed() and not problem.is_empty:
        others = (x for rank in (ranked, proved) for every in (False, True) for x in rank(problem, device, every))
        return _first_bundled(chain(preferred, others), problem, device)
    return (preferred or ranked(problem, device))[0]


def _first_bundled(
    operators: Iterable[BuiltinOperator[Any]], problem: AnyProblem, device: Device
) -> BuiltinOperator[Any]:
    names = {name for bundle in bundles.loaded() for name in bundle.operators}
    for operator in (x for x in operators if x.metadata.operator_name in names):
        if all(bundles.find(program.source, device.arch) for program in operator.programs(problem, device)):
            return operator
    raise bundles.lacking(f"an operator for `{tuned.key(problem)}` on {device.arch.name}")


@able.register
def _gemms(problem: GemmProblem, device: Device, every: bool) -> list[BuiltinGemm]:
    form = Form.of(problem, problem.stored)
    check(problem)
    if not (operators := of_families(FAMILIES, problem, device, every)):
        raise ValueError(f"no kernel for {device.arch.name} takes {form}; quantised operands need sm_80 or newer")
    return operators


@able.register
def _convolutions(problem: ConvProblem, device: Device, every: bool) -> list[BuiltinConv]:
    check_conv(problem)
    asked = form_of(problem, problem.stored), problem.direction, None, device.arch.cc, every
    offers = ([x for x in family.of_form(*asked) if not x.objection(problem)] for family in CONVOLUTIONS)
    return next(filter(None, offers))


@able.register
def _fusions(problem: FusedProblem, device: Device, every: bool) -> list[FusedOperator]:
    asked = type(problem), problem.form, problem, device.arch.cc, every
    offers = ([x for family in tier for x in family.of_form(*asked) if not x.objection(problem)] for tier in FUSED)
    if not (operators := next(filter(None, offers), None)):
        raise ValueError(f"no kernel for {device.arch.name} takes this {problem} in {problem.form.types}")
    return operators
