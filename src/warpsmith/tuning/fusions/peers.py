"""Each fusion in eager torch, as its peer."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, singledispatch
from typing import Any

from ...operators.fusions import ChainedConv, ChainedMatmul, Norm, OperandSum, Softmax, TopK
from ...operators.fusions.problem import FusedProblem
from .. import tables
from ..conv_signatures import with_every_stride
from ..peers import peer_name, torch_settings
from ..workload import Peer, View

Given = Mapping[str, Any]
"""Tensors as a model would hold them, and numbers. What the call lacks is None."""


def eager(problem: FusedProblem, given: Sequence[Any]) -> Peer:
    """Every step gives the operands' type. Groups are a call each, with offsets that the host has read."""
    element = problem.read[0].array.dtype
    caveats = {
        f"in {element.name}": problem["out"].array.dtype is not element,
        "group by group": "offsets" in problem.matrices,
    }
    return Peer(peer_name("eager torch", caveats), partial(_bind, problem, given), True, partial(_store, problem))


def _bind(problem: FusedProblem, given: Sequence[Any], torch: Any, view: View) -> Callable[[], object]:
    if not problem.read[0].array.dtype.is_float:
        raise TypeError("torch has no such chain of integers on a GPU")
    numbers = dict.fromkeys(problem.ROLES) | {name: given[slot] for name, slot in problem.numbers.items()}
    parts = [numbers | part for part in _parts(problem, view, is_read=True)]

    def call() -> list[tuple[Any, ...]]:
        with torch_settings(torch, problem.controls.precision):
            return [_steps(problem, torch, x) for x in parts]

    return call


def _store(problem: FusedProblem, view: View, results: list[tuple[Any, ...]]) -> None:
    for outputs, own in zip(_parts(problem, view, is_read=False), results, strict=True):
        for output, result in zip(outputs.values(), own, strict=False):
            output.copy_(result.reshape(output.shape))


def _parts(problem: FusedProblem, view: View, is_read: bool) -> list[dict[str, Any]]:
    """The tensors of each call."""
    roles, offsets = problem.ROLES, problem.matrices.get("offsets")
    names = [x for x in problem.matrices if roles[x].use != "table" and (roles[x].use != "result") == is_read]

    def tensor(name: str, group: int = 0, rows: slice = slice(None)) -> Any:
        whole = view(problem[name])
        if problem.CONVOLVES:
            whole = whole.as_strided(*with_every_stride(problem[name].array)[2:])
            return whole[0, :, 0, 0] if name.startswith("bias") else whole
        whole = whole[rows] if roles[name].axes[0] == "m" else whole
        whole = whole[..., group] if offsets or problem.batches == 1 else whole.permute(2, 0, 1)
        while roles[name].use in ("input", "factor") and whole.dim() > 1 and len(whole) and not whole.stride(0):
            whole = whole[0]
        return whole

    groups = tables.groups("m", view(offsets).tolist()) if offsets else [tables.Group()]
    return [{name: tensor(name, i, group.m) for name in names} for i, group in enumerate(groups)]


@singledispatch
def _steps(problem: FusedProblem, torch: Any, x: Given) -> tuple[Any, ...]:
    """Its results, in order. There may be others after them."""
    raise TypeError(f"{problem.FUNCTION} has no peer")


@_steps.register
def _softmax(problem: Softmax, torch: Any, x: Given) -> tuple[Any, ...]:
    scores = _linear(torch, x["a"], x["b"], x["alpha"], x["bias"])
    return scores.softmax(-1), scores.logsumexp(-1) if problem.options.return_lse else None


@_steps.register
def _top_k(problem: TopK, torch: Any, x: Given) -> tuple[Any, ...]:
    scores, indices = _linear(torch, x["a"], x["b"], x["alpha"], x["bias"]).topk(problem.options.k)
    return scores.softmax(-1), indices


@_steps.register
def _norm(problem: Norm, torch: Any, x: Given) -> tuple[Any, ...]:
    hidden, functional = _linear(torch, x["a"], x["b0"], None, x["bias0"], x["residual"]), torch.nn.functional
    if problem.options.norm == "layer":
        normed = functional.layer_norm(hidden, hidden.shape[-1:], x["norm_weight"], x["norm_bias"], x["eps"])
    else:
        normed = _sum(functional.rms_norm(hidden, hidden.shape[-1:], x["norm_weight"], x["eps"]), x["norm_bias"])
    return _activated(torch, _linear(torch, normed, x["b1"], None, x["bias1"]), problem.options.activation), hidden


@_steps.register
def _operand_sum(problem: OperandSum, torch: Any, x: Given) -> tuple[Any, ...]:
    sums = x[problem.options.of].sum(-1 if problem.options.of == "a" else -2, dtype=torch.float32)
    return _linear(torch, x["a"], x["b"], x["alpha"], x["bias"]), sums


@_steps.register
def _chained_matmul(problem: ChainedMatmul, torch: Any, x: Given) -> tuple[Any, ...]:
    hidden = _activated(torch, _linear(torch, x["a"], x["b0"], x["alpha0"], x["bias0"]), problem.options.activation0)
    result = _linear(torch, hidden, x["b1"], x["alpha1"], x["bias1"], _scaled(x["c"], x["beta"]))
    return (_activated(torch, result, problem.options.activation1),)


@_steps.register
def _chained_conv(problem: ChainedConv, torch: Any, x: Given) -> tuple[Any, ...]:
    def convolved(image: Any, weight: Any, alpha: Any, bias: Any, *steps: Any) -> Any:
        if alpha is None:
            return torch.conv2d(image, weight, bias, *steps)
        return _sum(torch.conv2d(image, weight, None, *steps) * alpha, None if bias is None else bias[:, None, None])

    options = problem.options
    steps = options.stride, options.padding, options.dilation, options.groups
    hidden = _activated(
        torch, convolved(x["input"], x["weight0"], x["alpha0"], x["bias0"], *steps), options.activation0
    )
    result = _sum(convolved(hidden, x["weight1"], x["alpha1"], x["bias1"]), _scaled(x["c"], x["beta"]))
    return (_activated(torch, result, options.activation1),)


def _linear(torch: Any, a: Any, b: Any, alpha: Any, *terms: Any) -> Any:
    """cuBLAS takes a number and one term."""
    first, *others = [x for x in terms if x is not None] or [None]
    if first is None or torch.is_tensor(alpha) or first.dtype != a.dtype:
        return _sum(_scaled(a @ b, alpha), *terms)
    multiply = torch.addmm if a.dim() == 2 else torch.baddbmm
    return _sum(multiply(first, a, b, alpha=1 if alpha is None else alpha), *others)


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor is None else x * factor


def _sum(x: Any, *terms: Any) -> Any:
    for term in (term for term in terms if term is not None):
        x = x + term
    return x


def _activated(torch: Any, x: Any, name: str | None) -> Any:
    if name in (None, "identity"):
        return x
    functional = torch.nn.functional
    return functional.gelu(x, approximate="tanh") if name == "gelu_tanh" else getattr(functional, name)(x)
