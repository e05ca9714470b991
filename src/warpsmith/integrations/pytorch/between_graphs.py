"""Calls that have no torch operator. They run between compiled graphs, with no autocast and no gradient."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ...operators.sparse.operand import SparseOperand
from ...runtime.frameworks import NeedsIntegration
from .. import hand_over, mark_written


def is_among(given: Iterable[Any]) -> bool:
    """Whether there is an argument that no operator takes. Dynamo traces this."""
    return any(is_among(x) if isinstance(x, (list, tuple)) else _is_opaque(x) for x in given)


def _is_opaque(x: Any) -> bool:
    return x.is_complex() if isinstance(x, torch.Tensor) else isinstance(x, (complex, SparseOperand))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if torch._C._is_tracing():
        raise RuntimeError("`torch.jit.trace` cannot record warpsmith's calls; use `torch.compile`")
    mark_written(torch, keywords.get("out"))
    try:
        return function(*arguments, **keywords)
    except NeedsIntegration as needs:
        if needs.integration != "pytorch":
            return hand_over(needs.integration, function, arguments, keywords)
        raise ValueError(f"{needs}. This call of ws.{function.__name__} takes only ordinary tensors") from None
