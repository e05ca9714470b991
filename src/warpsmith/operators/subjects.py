"""What must have been checked on a card before a GEMM's operator is trusted there with a problem.

Epilogues and formats are endless, so no check can run every kernel. These are the things that decide how a kernel uses
the hardware. `warpsmith doctor --verify` covers each that it can reach, and the rest stay with the portable kernels.
"""

from typing import Any

from ..formats import Format
from .forms import Form
from .offers import Kind, name
from .problem import GemmProblem


def of(operator: Any, problem: GemmProblem) -> set[str]:
    form: Form = operator.design.form
    operands = problem.a, *problem.weights.values()
    loads = {
        "gathered": any(x.label in problem.indices for x in operands),
        "listed": any(x.array.is_listed for x in operands),
        "nested": any(x.label in problem.unfoldings for x in operands),
    }
    majors = ["m_major"] * (form.a == "column") + ["n_major"] * (form.b == "row")
    found = [
        [type_class(form), *majors, *[f"groups_{form.groups}"] * bool(form.groups), configuration(operator)],
        [form.precision.name, *map(name, _multiplied(form))],
        *([how, "operands"] for how, holds in loads.items() if holds),
    ]
    return {" ".join([kernel(operator), *words]) for words in found}


def kernel(operator: Any) -> str:
    return str(operator.metadata.operator_name.split(".")[1])


def configuration(operator: Any) -> str:
    """Its name from the tile on, without any epilogue."""
    return "tile" + str(operator.metadata.operator_name).partition(".tile")[2].partition(".epilogue_")[0]


def type_class(form: Form) -> str:
    """It is shared by types that lie alike in memory, such as f16 and bf16."""
    kinds = _multiplied(form)
    widths = "x".join(str(getattr(x, "element", x).width) for x in kinds)  # type: ignore[union-attr]
    scaled = [x for x in kinds if isinstance(x, Format) and x.scale]
    scales = dict.fromkeys(f"{x.scale}/{x.block[1]}" for x in scaled)
    swizzled = ["swizzled"] * bool(scaled and all(x.swizzled for x in scaled))
    return " ".join([form.precision.name, widths, *scales, *swizzled])


def _multiplied(form: Form) -> list[Kind]:
    """Without the scales that an epilogue applies."""
    return [held or kind for held, kind in zip(form.formats, (form.a_kind, form.b_kind), strict=True)]
