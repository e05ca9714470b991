"""The configurations that are on offer for operands that are widened or promoted."""

from typing import Any

from ..kernels.quantized_config import QuantizedConfig
from ..parts import Cluster, ClusterSplitKScheduler, SplitKScheduler, StreamKScheduler
from .forms import Form
from .menu import Choice


def choice(
    m: int, n: int, k: int, consumers: int, cluster: tuple[int, ...] = (), swapped: bool = False, **parts: Any
) -> Choice:
    if cluster[2:]:
        parts["scheduler"] = ClusterSplitKScheduler
    parts.setdefault("staging", 1)
    return Choice(QuantizedConfig((m, n, k), consumers, Cluster(*cluster), **parts), swapped)


PROMOTING = (
    choice(256, 128, 128, 2, (1, 2)),
    choice(128, 128, 128, 2, (2, 1), scheduler=SplitKScheduler),
    choice(64, 64, 256, 1),
    choice(64, 16, 256, 1, (1, 1, 2), swapped=True),
)
"""For fp8 by fp8."""

ONE_WIDENED = (
    choice(128, 256, 64, 2, (2, 1)),
    choice(128, 128, 128, 2),
    choice(128, 64, 128, 2, (1, 1, 2)),
    choice(128, 16, 256, 2, (1, 1, 2)),
    choice(128, 16, 256, 2, scheduler=StreamKScheduler),
)
"""The quantised operand takes the tile's first side, and goes through registers."""

BOTH_WIDENED = (
    choice(256, 128, 64, 2),
    choice(128, 16, 256, 2, (1, 1, 2), swapped=True),
)

CONVERTING = (choice(128, 128, 64, 2),)
"""For quantised weights that cannot change sides with a 16-bit A, as in gating."""


def wide(form: Form) -> tuple[Choice, ...]:
    """For a result with a scale for every 128 columns, of which a gated tile must hold two runs."""
    has_converter = form.precision.widens and form.formats[1]
    return (choice(64, 256, 64, 1) if has_converter else choice(128, 256, 64 if form.precision.widens else 128, 2),)


def choices(form: Form, every: bool) -> tuple[Choice, ...]:
    a, b = form.formats
    if not form.precision.widens:
        return PROMOTING
    if a and b:
        return BOTH_WIDENED
    return ONE_WIDENED if a else (*(x._replace(swapped=True) for x in ONE_WIDENED), *CONVERTING)
