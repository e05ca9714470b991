"""From a public function and its arguments to a workload."""

import inspect
from typing import Any

from ..functions.moe import moe
from ..functions.requests import by_name
from . import attention, conv, fusions, gemm
from .workload import Requests, Workload

_REQUESTS: Requests = {**gemm.REQUESTS, **conv.REQUESTS, **attention.REQUESTS, **fusions.REQUESTS}


def workload(function: Any, /, *arguments: Any, **options: Any) -> Workload:
    """Raises what the call would, for arguments that do not fit together or that no operator takes."""
    function = inspect.unwrap(function) if inspect.isfunction(function) else function
    if not (callable(function) and function in _REQUESTS):
        names = ", ".join(f"ws.{known.__name__}" for known in _REQUESTS)
        found = getattr(function, "__name__", f"a {type(function).__name__}")
        advice = "; give its two products instead, which are a grouped gated_matmul and a grouped_matmul"
        raise TypeError(
            f"`function` must be one of {names}, followed by its arguments, not {found}{advice * (function is moe)}"
        )
    result = _REQUESTS[function](**by_name(function, arguments, options))
    result.operators(every=False)
    return result
