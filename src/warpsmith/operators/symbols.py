"""Sizes that are not known yet. Planning with these in place of numbers gives the plan as expressions, for export.

So that one planner serves both, it keeps to these rules:

- `==` asks what is known, and a symbol is known to equal only itself. An equality may therefore select a shortcut, but
  what is done without it must be right for every value.
- Any other test that steers Python goes as it does for an example, and becomes a condition of the plan. `typical` gives
  the example with no condition, for a choice that affects only speed.
- `holds` and `equal` are for a test that opens a shortcut. They add a condition only if the shortcut is taken.
- `minimum`, `maximum` and `where` stand in for Python's own, which would steer. No dividend is negative.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

from .. import ir
from ..atoms import alu
from ..dtypes import boolean, f64, i32, i64

N = TypeVar("N", bound=float)

_TYPES = {bool: boolean, int: i64, float: f64}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!="}


def _binary(symbol: str, meaning: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The method, and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        for own, other in ((a, b), (b, a))[: 1 + (symbol in "+*")]:
            if type(other) is not Symbol and other == {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1}.get(symbol):
                return own
            if type(other) is not Symbol and other == 0 and symbol == "*":
                return other
        if symbol == "+" and type(b) is int and b < 0:  # for the reader
            return a - -b
        if symbol == "/" and not any(isinstance(typical(x), float) for x in (a, b)):
            a = _call("double", float, a) if type(a) is Symbol else float(a)
        example = meaning(typical(a), typical(b))
        result = _computed(alu.binary(symbol, _TYPES[type(example)]), example, a, b)
        if type(example) is int:
            result.multiple = _multiple(symbol, a, b)
        return result

    return apply, lambda a, b: apply(b, a)


class Cautious(list[ir.Value]):
    """The conditions of a plan that is to serve every call, and so takes no shortcut that only some would allow."""


class Symbol:
    def __init__(self, node: ir.Value, example: Any, conditions: list[ir.Value], multiple: int = 1) -> None:
        self.node = node
        self.example = example
        self.conditions = conditions
        """What the plan has come to rely on. All the symbols of one plan share the list."""
        self.multiple = multiple
        """What it is known to be a multiple of."""

    __add__, __radd__ = _binary("+", operator.add)
    __sub__, __rsub__ = _binary("-", operator.sub)
    __mul__, __rmul__ = _binary("*", operator.mul)
    __truediv__, __rtruediv__ = _binary("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _binary("//", operator.floordiv)
    __mod__, __rmod__ = _binary("%", operator.mod)
    __and__, __rand__ = _binary("&", operator.and_)
    __or__, __ror__ = _binary("|", operator.or_)
    __lt__, __gt__ = _binary("<", operator.lt)[0], _binary(">", operator.gt)[0]
    __le__, __ge__ = _binary("<=", operator.le)[0], _binary(">=", operator.ge)[0]

    def __divmod__(self, divisor: Any) -> tuple[Symbol, Symbol]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: Any) -> tuple[Symbol, Symbol]:
        return dividend // self, dividend % self

    def __pow__(self, exponent: float) -> Any:
        return _call("power" if isinstance(exponent, int) else "std::pow", math.pow, self, exponent)

    def __bool__(self) -> bool:
        test = self.node.definition
        if isinstance(test, ir.Compute) and test.operation.name in _OPPOSITES:
            relation, operands = test.operation.name, test.operands
        else:
            relation, operands = "!=", (self.node, node(0))
        held = relation if self.example else _OPPOSITES.get(relation, "==")
        ir.Compute(alu.binary(held, i64), operands, condition := ir.Value(boolean))
        self.conditions.append(condition)
        return bool(self.example)


def node(x: Any) -> ir.Value:
    if type(x) is Symbol:
        return x.node
    return ir.Constant(i32 if type(x) is int and abs(x) < 2**31 else _TYPES[type(x)], x)


def typical(x: Any) -> Any:
    return x.example if type(x) is Symbol else x


def require_equal(x: Symbol, value: int) -> int:
    """`value`, which the plan may now take `x` to be."""
    x.conditions.append(_computed(alu.binary("==", i64), True, x, value).node)
    return value


def holds(test: Any) -> bool:
    """Whether the plan may take it to be true."""
    is_doubted = type(test) is Symbol and (not test.example or isinstance(test.conditions, Cautious))
    return not is_doubted and bool(test)


def equal(a: Any, b: Any) -> bool:
    """Whether the plan may take them to be."""
    if Symbol not in (type(a), type(b)):
        return bool(a == b)
    if _factors(node(a)) == _factors(node(b)):
        return True
    return holds(_computed(alu.binary("==", i64), typical(a) == typical(b), a, b))


def divisor(limit: int, *values: Any) -> int:
    """The greatest divisor of `limit` that the plan may take to divide all these."""
    if Symbol not in map(type, values):
        return math.gcd(limit, *values)
    is_cautious = any(type(x) is Symbol and isinstance(x.conditions, Cautious) for x in values)
    common = math.gcd(limit, *(x.multiple if is_cautious and type(x) is Symbol else typical(x) for x in values))
    for x in values:
        if type(x) is Symbol and x.multiple % common:
            require_equal(x % common, 0)
    return common


def where(condition: Any, a: Any, b: Any) -> Any:
    if type(condition) is not Symbol:
        return a if condition else b
    return _computed(alu.select(i64), _widened(typical(a if condition.example else b), a, b), condition, a, b)


def minimum(*operands: N) -> N:
    return _folded("min", min, operands)


def maximum(*operands: N) -> N:
    return _folded("max", max, operands)


def gcd(*operands: int) -> int:
    return _folded("std::gcd", math.gcd, operands)


def log2(x: Any) -> Any:
    return _call("std::log2", math.log2, x) if type(x) is Symbol else math.log2(x)


def _folded(name: str, meaning: Callable[..., Any], operands: tuple[N, ...]) -> N:
    """`name` is that of a C++ function of two operands."""
    folded: N
    if Symbol in map(type, operands):
        first, *others = sorted(operands, key=lambda x: type(x) is not Symbol)  # type: ignore[comparison-overlap]
        folded = reduce(partial(_call, name, meaning), others, first)  # type: ignore[arg-type]
    else:
        folded = meaning(*operands)
    return folded


def _call(name: str, meaning: Callable[..., Any], *operands: Any) -> Symbol:
    example = _widened(meaning(*map(typical, operands)), *operands)
    cuda = f"{name}({', '.join(f'{{{i}}}' for i in range(len(operands)))})"
    return _computed(ir.Elementwise(name, meaning, _TYPES[type(example)], cuda), example, *operands)


def _factors(value: ir.Value) -> tuple[int, frozenset[Any]]:
    """Its constant factor and its others, which are the same however a product was ordered."""
    if isinstance(value, ir.Constant):
        return value.value, frozenset()
    if not isinstance(step := value.definition, ir.Compute):
        return 1, frozenset([(value, 1)])
    parts = tuple(map(_factors, step.operands))
    if step.operation.name != "*":
        return 1, frozenset([((step.operation.name, parts), 1)])
    (a, left), (b, right) = parts
    return a * b, frozenset((Counter(dict(left)) + Counter(dict(right))).items())


def _widened(example: Any, *operands: Any) -> Any:
    """A result's type must not depend on which operand the example picks."""
    return float(example) if any(isinstance(typical(x), float) for x in operands) else example


def _computed(operation: ir.Elementwise, example: Any, *operands: Any) -> Symbol:
    ir.Compute(operation, [node(x) for x in operands], result := ir.Value(_TYPES[type(example)]))
    return Symbol(result, example, next(x.conditions for x in operands if type(x) is Symbol))


def _multiple(symbol: str, a: Any, b: Any) -> int:
    left, right = (x.multiple if type(x) is Symbol else int(x) for x in (a, b))
    if symbol == "//" and type(b) is int and left % b == 0:
        return left // b
    return left * right if symbol == "*" else math.gcd(left, right) if symbol in "+-" else 1
