"""Which built-in operator runs a problem. The functions ask here, as they take more than the operators' arguments."""

from ..runtime import bundles, nvrtc
from ..runtime.cuda import CudaDevice
from ..runtime.frameworks import Device
from . import tuned
from .builtin import BuiltinGemm, check
from .builtin_conv import BuiltinConv, check_conv, form_of
from .conv_problem import ConvProblem
from .forms import Form
from .general import GeneralGemm, GroupedGeneralGemm
from .hopper import GroupedWgmmaGemm, WgmmaGemm
from .implicit import GeneralConv, WgmmaConv
from .problem import GemmProblem
from .provider import WarpsmithProvider

FAMILIES: tuple[type[BuiltinGemm], ...] = (WgmmaGemm, GeneralGemm)
"""The first that can run a problem does."""
_GROUPED: tuple[type[BuiltinGemm], ...] = (GroupedWgmmaGemm, GroupedGeneralGemm)
for _family in FAMILIES + _GROUPED:
    WarpsmithProvider.register(_family)


CONVOLUTIONS: tuple[type[BuiltinConv], ...] = (WgmmaConv, GeneralConv)


def ranked(problem: GemmProblem | ConvProblem, device: Device, every: bool = False) -> list[BuiltinGemm]:
    """Best first, by the cost model. `every` adds those that are off the menu, and that only a tuner picks."""
    if isinstance(problem, ConvProblem):
        check_conv(problem)
        asked = form_of(problem), problem.direction, None, device.arch.cc, every
        able = ([x for x in family.of_form(*asked) if not x.objection(problem)] for family in CONVOLUTIONS)
        return sorted(next(filter(None, able)), key=lambda operator: operator.seconds(problem, device))
    cc, form = device.arch.cc, Form.of(problem, problem.stored)
    check(problem)
    offers = ([x for x in family.of_form(form, None, cc, every) if not x.objection(problem)] for family in FAMILIES)
    if not (operators := next(filter(None, offers), None)):
        raise ValueError(f"no kernel for {device.arch.name} takes {form}; quantised operands need sm_80 or newer")
    if problem.controls.batch_invariant:
        # Only wgmma adds up in the same order under every tile, and not where it promotes once in each step of any
        # length. A reduction never does.
        is_plain = isinstance(operators[0], WgmmaGemm) and (form.is_quantized or not form.precision.promotes)
        if not is_plain or any(output.reduction for output in problem.graph.outputs):
            return operators[:1]
    return sorted(operators, key=lambda operator: operator.seconds(problem, device))


def best(problem: GemmProblem, device: Device) -> BuiltinGemm:
    winner = tuned.winner(problem, device)
    on_offer = ranked(problem, device, every=True) if winner else []
    preferred = [x for x in on_offer if x.metadata.operator_name == winner]
    if isinstance(device, CudaDevice) and bundles.loaded() and not nvrtc.is_installed() and not problem.is_empty:
        return _first_bundled([*preferred, *ranked(problem, device), *ranked(problem, device, True)], problem, device)
    return (preferred or ranked(problem, device))[0]


def _first_bundled(operators: list[BuiltinGemm], problem: GemmProblem, device: Device) -> BuiltinGemm:
    names = {name for bundle in bundles.loaded() for name in bundle.operators}
    for operator in (x for x in operators if x.metadata.operator_name in names):
        if all(bundles.find(program.source, device.arch) for program in operator.programs(problem, device)):
            return operator
    raise bundles.lacking(f"an operator for `{tuned.key(problem)}` on {device.arch.name}")
