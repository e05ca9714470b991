"""A kernel's statements, decoded once for all the warps that run them."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .. import ir
from .memory import Origins

Fetch = Callable[[dict[ir.Value, Any]], Sequence[Any]]
"""Picks a statement's operands from a warp's values."""
Step = tuple[ir.Statement, Fetch, Callable[..., Any] | None, Any]
"""Third comes the meaning of a `Compute`, as most statements are one, and last the result."""


class Code:
    def __init__(self, body: ir.Block) -> None:
        self.steps: dict[int, list[Step]] = {}
        """By the `id` of their block."""
        self.constants: dict[ir.Value, Any] = {}
        self.accumulators: set[ir.Value] = set()
        """The variables that MMAs borrow, whose every use is checked."""
        self.origins: dict[ir.Statement, Origins] = {}
        self._add(body)

    def _add(self, block: ir.Block) -> None:
        steps = self.steps.setdefault(id(block), [])
        for statement in block:
            compute = statement.operation.meaning if isinstance(statement, ir.Compute) else None
            steps.append((statement, _fetcher(statement.operands), compute, statement.result))
            for operand in statement.operands:
                if isinstance(operand, ir.Constant):
                    self.constants[operand] = operand.value
            if isinstance(statement, ir.Call):
                self.accumulators.update(x for kind, x, _ in statement.arguments() if isinstance(kind, ir.InOut))
                self.origins[statement] = _origins(statement)
            for inner in statement.blocks:
                self._add(inner)


def _origins(call: ir.Call) -> Origins:
    addresses = [value for kind, value, _ in call.arguments() if isinstance(kind, ir.Address)]
    origins = tuple(address.origin for address in addresses if address.origin is not None)
    return origins if len(origins) == len(addresses) else ()


def _fetcher(operands: tuple[ir.Value, ...]) -> Fetch:
    if len(operands) > 1:
        return itemgetter(*operands)
    return (lambda values: (values[operands[0]],)) if operands else (lambda values: ())
