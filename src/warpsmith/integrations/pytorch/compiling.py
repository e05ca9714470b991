"""A call under `torch.compile`. Dynamo traces this file, which hands the call on whole, as tensors and an outline."""

from collections.abc import Callable
from dataclasses import replace
from itertools import starmap
from typing import Any

import torch

from ...formats import FORMATS, Format
from ...functions.conv import CONVOLUTIONS
from ...functions.requests import PRODUCTS, by_name
from ...functions.traced import Traced
from ...operators.blueprints import scaled_operand
from ...operators.epilogue_arguments import EpilogueArguments
from ...operators.scaled import ScaledOperand
from ...parts.epilogue.graph import Graph, Node, Output
from ...parts.epilogue.terms import Reduced, Term, Trace
from . import eager, ops
from .flat import flatten, unflatten

FUNCTIONS: dict[str, Any] = {function.__name__: function for function in (*PRODUCTS, *CONVOLUTIONS, *ops.OTHERS)}


def call(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    epilogue, out = keywords.get("epilogue"), keywords.get("out")
    if isinstance(epilogue, EpilogueArguments):
        raise TypeError("`torch.compile` cannot trace EpilogueArguments; pass `epilogue` as a function or as text")
    if callable(epilogue):
        keywords = {**keywords, "epilogue": _recorded(epilogue)}
    tensors: list[torch.Tensor] = []
    outline = flatten((arguments, keywords), tensors)
    results, is_several = _in_graph(function.__name__, outline, tensors)

    form: Any = FORMATS.get(str(keywords.get("out_dtype")))
    if function.__name__ == "quantize":
        form = FORMATS[keywords["format"] if "format" in keywords else arguments[1]]
        form = replace(form, swizzled=bool(keywords.get("swizzle")))
    outs = out if is_several and isinstance(out, (tuple, list)) and len(out) == len(results) else [out]
    restored = [_restored(x, outs[i] if i < len(outs) else None, form) for i, x in enumerate(results)]
    return tuple(restored) if is_several else restored[0]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(name: str, outline: Any, tensors: list[torch.Tensor]) -> Any:
    """Only tensors can come back, in tuples and lists. So a ScaledOperand is a tuple, and truth is a list's length."""
    arguments, keywords = unflatten(outline, tensors)
    if type(recording := keywords.get("epilogue")) is tuple:
        keywords["epilogue"] = _replayed(*recording)
    function = FUNCTIONS[name]
    returned = eager.call(function, by_name(function, arguments, keywords))
    is_several = type(returned) is tuple
    return [_bare(x) for x in (returned if is_several else [returned])], [()] * is_several


def _bare(x: Any) -> Any:
    if type(x) is list:
        return list(map(_bare, x))
    return tuple(x.arrays().values()) if type(x) is ScaledOperand else x if isinstance(x, torch.Tensor) else ()


def _restored(x: Any, out: Any, form: Format) -> Any:
    if out is not None:
        return out
    if type(x) is list:
        return [_restored(one, None, form) for one in x]
    return scaled_operand(form, *x) if type(x) is tuple else x


def _recorded(epilogue: Callable[[Term], Any]) -> tuple[Any, ...]:
    """As `Traced.of`, in steps that Dynamo can follow, so that it sees what the epilogue closes over."""
    trace = Trace()
    returned = epilogue(trace.accumulator())
    results = returned if isinstance(returned, (tuple, list)) else [returned]
    outputs = [("", x.node, x.reduction if isinstance(x, Reduced) else None) for x in results]
    axes = [(x.axis, x.keepdims) if isinstance(x, Reduced) else (None, False) for x in results]
    return list(trace.operands.values()), [tuple(node) for node in trace.positions], outputs, axes, results is returned


def _replayed(operands: list[Any], nodes: list[Any], outputs: list[Any], axes: list[Any], is_several: bool) -> Traced:
    graph = Graph(tuple(starmap(Node, nodes)), tuple(starmap(Output, outputs)))
    return Traced(tuple(operands), graph, tuple(axes), is_several)
