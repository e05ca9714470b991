"""From an operator's arguments to its problem, and to what a run puts in each of that problem's slots."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..parts import Prologue
from ..parts.epilogue.graph import PLAIN, Graph
from ..runtime.overlap import Argument
from .controls import GemmControls, controls_of
from .conv_arguments import ConvArguments
from .conv_problem import ConvProblem
from .encodings import Encoding, describe
from .geometry import Direction, Shapes
from .grouped import IndexPtrGroupedGemmArguments
from .operand import DenseTensor
from .problem import GemmProblem
from .quantized_outputs import describe_output, format_of
from .scaled import ScaledOperand
from .tables import Groups


def _gemm_slots(args: Any) -> list[tuple[str, Any]]:
    """The first ones, with their labels. Those of the scaled operands' further tensors follow, in the same order."""
    named = {} if args.epilogue is None else args.epilogue.tensors
    offsets = [("offsets", args.offsets.tensor)] if isinstance(args, IndexPtrGroupedGemmArguments) else []
    return [("A", args.A), ("B", args.B), ("out", args.out), *named.items(), *offsets]


def gemm_values(args: Any) -> list[Any]:
    return slot_values(_gemm_slots(args))


def slot_values(slots: list[tuple[str, Any]]) -> list[Any]:
    """The tensor or number in every slot."""
    given, parts = [], []
    for _, x in slots:
        held = [getattr(x, name) for name in x.arrays()] if isinstance(x, ScaledOperand) else [x]
        first, *others = (each.wrapper if type(each) is DenseTensor else each for each in held)
        given.append(first)
        parts += others
    return given + parts


def gemm_problem(args: Any) -> GemmProblem:
    graph, along = args.epilogue.graph if args.epilogue else PLAIN, getattr(args, "offsets_along", "")
    return _posed_gemm(*_described(args, _gemm_slots(args)), graph, controls_of(args), along)


def _described(args: Any, slots: list[tuple[str, Any]]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arrays and the encodings, each with its label, in a form that can be hashed."""
    arrays, encodings, first = [], {}, len(slots)
    for slot, (label, x) in enumerate(slots):
        if not isinstance(x, ScaledOperand):
            arrays.append((label, getattr(x.tensor if slot < 3 else x, "array", None)))
            continue
        if slot < 2:
            elements, (form, parts) = describe(x, label, -1 - slot, slot, first)
        else:
            elements, (form, parts) = describe_output(x, label, slot, first)
        arrays.append((label, elements.array))
        first += len(parts)
        if slot != 2 or not args.epilogue:  # an epilogue writes `D` instead
            encodings[label] = form, tuple(parts.items())
    return tuple(arrays), tuple(encodings.items())


def _encoded(encodings: tuple[Any, ...]) -> dict[str, Encoding]:
    return {label: Encoding(form, dict(parts)) for label, (form, parts) in encodings}


@lru_cache(maxsize=16)
def _posed_gemm(
    arrays: tuple[Any, ...], encodings: tuple[Any, ...], graph: Graph, controls: GemmControls, along: str
) -> GemmProblem:
    """Discovery asks every operator about the same arguments."""
    a, b, out, *others = (Argument(label, slot, array) for slot, (label, array) in enumerate(arrays))
    groups = Groups(along, others.pop()) if along else None
    shape = groups.result_shape(*out.array.shape[-2:]) if groups else out.array.shape
    given, outputs = _epilogue(graph, others, out)
    return GemmProblem.pose(a, {"b": b}, shape, graph, given, outputs, True, controls, _encoded(encodings), {}, groups)


def conv_slots(args: ConvArguments) -> list[tuple[str, Any]]:
    """As `_gemm_slots`."""
    named = {} if args.epilogue is None else args.epilogue.tensors
    factors = [(name, x.tensor) for name, x in args.factors.items()]
    return [("A", args.A), ("B", args.B), ("out", args.out), *named.items(), *factors]


def conv_problem(args: ConvArguments) -> ConvProblem:
    described = _described(args, conv_slots(args))
    results = args.out, args.epilogue.tensors["D"] if args.epilogue else args.out
    declared, written = (format_of(x) if isinstance(x, ScaledOperand) else None for x in results)
    if written not in (None, declared):
        raise TypeError(f"the epilogue's `D` is {written}, and `out` is not; pass one ScaledOperand as both")
    graph, prologue = args.epilogue.graph if args.epilogue else PLAIN, (len(args.factors), args.input_activation)
    return _posed_conv(args.direction, args.problem_size, *described, *prologue, graph, controls_of(args))


@lru_cache(maxsize=16)
def _posed_conv(
    direction: Direction,
    shapes: Shapes,
    arrays: tuple[Any, ...],
    encodings: tuple[Any, ...],
    factors: int,
    activation: str | None,
    graph: Graph,
    controls: GemmControls,
) -> ConvProblem:
    a, b, out, *others = (Argument(label, slot, array) for slot, (label, array) in enumerate(arrays))
    named = {x.label: x for x in (others.pop() for _ in range(factors))}
    prologue = Prologue(named.get("input_scale"), named.get("input_bias"), activation) if named or activation else None
    operands = (b, a) if direction == "wgrad" else (a, b)
    given, outputs = _epilogue(graph, others, out)
    return ConvProblem.pose(
        direction, shapes, operands, prologue, graph, given, outputs, True, controls, {}, _encoded(encodings)
    )


def _epilogue(
    graph: Graph, named: list[Argument], out: Argument
) -> tuple[dict[str, Argument | int], dict[str, Argument]]:
    """What it may read, with a number as its slot, and what it writes."""
    given: dict[str, Argument | int] = {x.label: x if x.array else x.slot for x in named}
    return given, {name: x for name, _, _ in graph.outputs if isinstance(x := given.get(name, out), Argument)}
