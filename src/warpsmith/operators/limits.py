"""What no kernel takes, whichever call a problem came from."""

from functools import singledispatch

from ..atoms.convert import CUDA_TYPES
from ..dtypes import e8m0
from .conv_problem import ConvProblem
from .lowering import lowered
from .problem import GemmProblem
from .symbols import maximum


@singledispatch
def phrase(problem: object) -> str:
    """What an error calls it."""
    return f"this {problem}"


@phrase.register
def _conv_phrase(problem: ConvProblem) -> str:
    what = {"fprop": "", "dgrad": "data gradient of a ", "wgrad": "filter gradient of a "}[problem.direction]
    return f"this {what}convolution of {problem.shapes.input} by {problem.shapes.filter}"


@phrase.register
def _gemm_phrase(problem: GemmProblem) -> str:
    m, n, k, batches = problem.size
    return f"this {f'{batches} x ' * (batches > 1)}{m} x {n} x {k} product"


def check(problem: GemmProblem, lowered_from: ConvProblem | None = None) -> None:
    """What no metadata says."""
    m, n, k, batches = problem.size
    if problem.is_empty and problem.graph.reduces:
        raise ValueError(
            f"the product of `{problem.a.label}` and `{problem.b.label}` is empty; there is nothing to reduce"
        )
    _check_tables(problem)
    stacked = 1 if problem.groups else batches
    if maximum(m * stacked, n * stacked, k) >= 2**31 - 1024:
        what = f"{phrase(lowered_from)}, as a" if lowered_from else "this"
        raise ValueError(f"{what} {m} x {n} x {k} product, {batches} time(s), has an extent near 2^31; split it")
    others = [x for x in problem.encodings.values() if "order" not in x.parts]
    fits = len(problem.encodings) - len(others) == len(problem.weights) == 1
    if problem.is_permuted and not (fits and all(x.format.bits == 8 and not x.parts for x in others)):
        raise ValueError(
            "an operand has an `order`, so the other's columns are gathered to match. That one must be a single matrix "
            "of whole bytes, with no scales along K and no `order`; use `group_index` instead"
        )
    for argument in (*problem.inputs.values(), *problem.outputs.values()):
        if argument.array.dtype.part not in CUDA_TYPES:
            held = ", ".join(element.name for element in CUDA_TYPES)
            raise TypeError(f"`{argument.label}` is {argument.array.dtype.name}; an epilogue's tensors may be {held}")
    for out in (x for x in problem.outputs.values() if x.array.dtype is e8m0):
        raise TypeError(f"`{out.label}` is e8m0, which only scales are stored in; pass a ScaledOperand as the result")
    for out in (problem.outputs[name] for name, _, reduction in problem.graph.outputs if reduction):
        if out.array.is_listed:
            raise ValueError(f"`{out.label}` is a reduction, which cannot go to a list; pass one stacked array")


def check_conv(problem: ConvProblem) -> None:
    """The same, for a convolution."""
    if problem.is_empty and problem.reduces:
        raise ValueError(f"{phrase(problem)} is empty; there is nothing to reduce")
    check(lowered(problem, by_tma=False), problem)


def _check_tables(problem: GemmProblem) -> None:
    for label, index in problem.indices.items():
        if index.extent >= 2**31 - 1024:
            raise ValueError(f"`{label}` is indexed along an axis of {index.extent}, which is near 2^31; split it")
    for name, _, reduction in problem.graph.outputs:
        if (label := problem.outputs[name].label) in problem.indices and (reduction or name in problem.out_encodings):
            raise ValueError(f"`{label}` is {'a reduction' if reduction else 'quantised'}, and cannot be scattered too")
    if problem.out_format and problem.ragged == "n":
        raise ValueError("the result is quantised in blocks along N, which groups along N would share; transpose it")
    picks_k = any(x.label in problem.indices and problem.indices[x.label].mode for x in (problem.a, problem.b))
    if problem.is_permuted and (picks_k or problem.ragged == "k"):
        raise ValueError("an operand has an `order`, so K cannot be grouped or indexed too; use `group_index` instead")
