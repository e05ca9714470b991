"""The public functions inside a framework: under its tracers, with its gradients, and on its sharded arrays.

Each framework has a package here, which is imported when a call first needs it. Its `call(function, arguments,
keywords)` stands in for one of the plain functions in `functions/`.
"""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar

from ..functions.described import first_array
from ..functions.indexed import Indexed
from ..functions.permuted import Permuted
from ..operators.scaled import ScaledOperand
from ..runtime.frameworks import NeedsIntegration

Function = TypeVar("Function", bound=Callable[..., Any])


def public(function: Function) -> Function:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if (torch := sys.modules.get("torch")) is not None:
            if _is_watching(torch):
                from . import pytorch  # Dynamo runs an import for real, which registers the operators in time

                return pytorch.call(function, arguments, keywords)
            if "out" in keywords:
                mark_written(torch, keywords["out"])
        try:
            return function(*arguments, **keywords)
        except NeedsIntegration as needs:
            integration = needs.integration
        return hand_over(integration, function, arguments, keywords)

    call.__module__ = "warpsmith"  # where pickle looks for it
    return call  # type: ignore[return-value]


def hand_over(integration: str, *call: Any) -> Any:
    return import_module(f"{__name__}.{integration}").call(*call)


def mark_written(torch: Any, out: Any) -> None:
    """So that autograd refuses to use values that it kept from before."""
    if isinstance(out, getattr(torch, "Tensor", ())):
        torch._C._increment_version((out,))
    elif type(out) in (tuple, list):
        for one in out:
            mark_written(torch, one)
    elif type(out) in (Indexed, Permuted, ScaledOperand):
        mark_written(torch, first_array(out))


def _is_watching(torch: Any) -> bool:
    """Whether torch must see even a call on ordinary tensors."""
    try:
        return bool(
            torch.compiler.is_dynamo_compiling()
            or torch._C._is_any_autocast_enabled()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or torch.autograd.forward_ad._current_level >= 0
        )
    except AttributeError:  # another thread is still importing it
        return False
