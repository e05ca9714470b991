"""Attention as autograd sees it: its seed, what it keeps, and what has no gradient."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from ...functions.attention import attention
from ...operators.attention_problem import MAX_HEAD_SIZE
from . import ops
from .autograd import wanting
from .flat import tensors_in

_OPERANDS = "q", "k", "v"
_DIFFERENTIABLE = *_OPERANDS, "bias"


def call(named: dict[str, Any]) -> Any:
    if named["dropout"] and named["seed"] is None:
        named = named | {"seed": torch.randint(2**62, (1,), device=named["q"].device)}
    is_traced, labels = ops.are_needed(list(named.values())), wanting(list(named), list(named.values()))
    if not labels:
        return (ops.OTHERS[attention] if is_traced else attention)(**named)
    _require_gradients(named, labels)
    keeping = named | {"return_lse": True, "out": None}
    if is_traced:
        results = ops.OTHERS[attention].tensors(**keeping)
    else:
        results = _Untraced.apply(keeping, *(named[name] for name in _DIFFERENTIABLE))
    return tuple(results) if named["return_lse"] else results[0]


def _require_gradients(named: dict[str, Any], labels: Sequence[str]) -> None:
    operands = [x for name in _OPERANDS if isinstance(x := named[name], torch.Tensor) and x.ndim]
    causes = {
        "with `out`; leave that out": bool(tensors_in(named["out"])),
        "with `page_table`; gather the pages first": named["page_table"] is not None,
        "through fp8; convert the operands to bf16": any(x.is_floating_point() and x.itemsize == 1 for x in operands),
        f"for heads larger than {MAX_HEAD_SIZE}": any(x.shape[-1] > MAX_HEAD_SIZE for x in operands),
    }
    for label in labels:
        others = label not in _DIFFERENTIABLE and "but for `q`, `k`, `v` and `bias`"
        if cause := next((cause for cause, holds in causes.items() if holds), others):
            raise ValueError(
                f"`{label}` requires a gradient, and ws.attention has none {cause}. If none is wanted, use "
                "`torch.no_grad()` or `.detach()`"
            )


class _Untraced(torch.autograd.Function):  # type: ignore[misc]
    """In place of the operator where nothing traces the call, as it costs the host less."""

    @staticmethod
    def forward(ctx: Any, named: dict[str, Any], *operands: Any) -> Any:
        _remember(ctx, named, results := attention(**named))
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        return None, *map(_gradients(ctx, *incoming).get, _DIFFERENTIABLE)


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    named = ops.decoded(*inputs)
    _require_gradients(named, [name for name, x in named.items() if getattr(x, "requires_grad", False)])
    _remember(ctx, named, output)
    ctx.has_sizes = bool(inputs[2])


def _backward(ctx: Any, incoming: list[torch.Tensor | None]) -> tuple[Any, ...]:
    found = _gradients(ctx, *incoming)
    return None, [found.get(name) for name in ctx.names], None if ctx.has_sizes else []


def _remember(ctx: Any, named: dict[str, Any], results: Sequence[torch.Tensor]) -> None:
    given = {name: x for name, x in named.items() if x is not None and name not in ("out", "return_lse")}
    ctx.names = [name for name, x in given.items() if isinstance(x, torch.Tensor)]
    ctx.options = {name: x for name, x in given.items() if name not in ctx.names}
    ctx.wanted = {"of_bias": True} if getattr(given.get("bias"), "requires_grad", False) else {}
    ctx.save_for_backward(*map(given.get, ctx.names), *results)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_out: Any, d_lse: Any = None) -> dict[str, torch.Tensor]:
    saved = ctx.saved_tensors
    named, results = ctx.options | dict(zip(ctx.names, saved, strict=False)), saved[len(ctx.names) :]
    if len(results) == 1:  # the program was exported with no gradient in view
        results = ops.OTHERS[attention].tensors(**named, return_lse=True, out=None)
    d_out = torch.zeros_like(results[0]) if d_out is None else d_out
    named |= {"out": results[0], "lse": results[1], "d_out": d_out, "d_lse": d_lse}
    is_watched = torch.is_grad_enabled() or ops.are_needed(list(named.values()))
    found = (ops.ATTENTION_GRADIENTS.tensors if is_watched else ops.new_attention_gradients)(**named, **ctx.wanted)
    return dict(zip(_DIFFERENTIABLE, found, strict=False))


def _refuse_second_derivative(ctx: Any, incoming: Any) -> NoReturn:
    raise RuntimeError("ws.attention has no second derivative; write that attention with `ws.matmul` and a softmax")


ops.OTHERS[attention].returning.register_autograd(_backward, setup_context=_set_up)
ops.ATTENTION_GRADIENTS.returning.register_autograd(_refuse_second_derivative)
