"""The public functions inside torch.

A call passes down through what applies to it: Dynamo, autocast, sharding, autograd, and last the operators.
"""

from collections.abc import Callable
from typing import Any

import torch

from ...functions.requests import by_name
from .. import mark_written
from . import between_graphs, compiling, eager


def call(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if function.__name__ not in compiling.FUNCTIONS or between_graphs.is_among((*arguments, *keywords.values())):
        return between_graphs.call(function, arguments, keywords)
    if torch.compiler.is_dynamo_compiling():
        return compiling.call(function, arguments, keywords)
    mark_written(torch, keywords.get("out"))
    return eager.call(function, by_name(function, arguments, keywords))
