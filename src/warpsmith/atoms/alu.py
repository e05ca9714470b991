"""Arithmetic, logic and comparison. Integers wrap, and divide as in C."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..dtypes import DType, boolean, f32, f64, u32
from ..ir import Elementwise


def represent(value: Any, dtype: DType) -> Any:
    """`value` in the form that meanings take: a Python int or bool if uniform and integral, else NumPy's."""
    if isinstance(value, np.ndarray) and value.ndim:
        return value if value.dtype is dtype.numpy else value.astype(dtype.numpy, copy=False)
    if dtype is boolean:
        return bool(value)
    if dtype.is_float:
        return dtype.numpy.type(value)
    half = 1 << (dtype.width - 1) if dtype.kind == "signed" else 0
    return ((int(value) + half) & ((1 << dtype.width) - 1)) - half


def elementwise(name: str, function: Callable[..., Any], result: DType, cuda: str, **details: Any) -> Elementwise:
    least = -(1 << result.width - 1) if result.kind == "signed" else 0
    beyond = least + (1 << result.width) if result.is_integer else least

    def meaning(*operands: Any) -> Any:
        value = function(*operands)
        # Most of what a kernel computes is a uniform integer that did not wrap.
        return value if type(value) is int and least <= value < beyond else represent(value, result)

    return Elementwise(name, meaning, result, cuda, **details)


def _natural(a: Any, b: Any) -> bool:
    """Whether Python's division is C's for these, in every lane."""
    return type(b) is int and b > 0 and (a.item(a.argmin()) if isinstance(a, np.ndarray) else a) >= 0


def _remainder(a: Any, b: Any) -> Any:
    return a % b if _natural(a, b) else a - _quotient(a, b) * b


def _quotient(a: Any, b: Any) -> Any:
    if _natural(a, b):
        return a // b
    b = b + (b == 0)  # dividing by zero is undefined but does not trap, and idle lanes hold anything
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


_OPERATORS: dict[str, tuple[Callable[[Any, Any], Any], str, int]] = {
    "*": (operator.mul, "*", 5),
    "/": (operator.truediv, "/", 5),
    "//": (_quotient, "/", 5),
    "%": (_remainder, "%", 5),
    "+": (operator.add, "+", 6),
    "-": (operator.sub, "-", 6),
    "<<": (lambda a, b: a << (b & 63), "<<", 7),
    ">>": (lambda a, b: a >> (b & 63), ">>", 7),
    "<": (operator.lt, "<", 9),
    "<=": (operator.le, "<=", 9),
    ">": (operator.gt, ">", 9),
    ">=": (operator.ge, ">=", 9),
    "==": (operator.eq, "==", 10),
    "!=": (operator.ne, "!=", 10),
    "&": (operator.and_, "&", 11),
    "^": (operator.xor, "^", 12),
    "|": (operator.or_, "|", 13),
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@cache
def binary(symbol: str, dtype: DType) -> Elementwise:
    """The Python operator `symbol` on two operands of `dtype`."""
    function, spelling, precedence = _OPERATORS[symbol]
    if dtype is boolean and symbol in "&|":
        spelling, precedence = 2 * symbol, precedence + 3
    result = boolean if symbol in COMPARISONS else dtype
    return elementwise(symbol, function, result, f"{{0}} {spelling} {{1}}", precedence=precedence)


@cache
def negate(dtype: DType) -> Elementwise:
    return elementwise("negate", operator.neg, dtype, "-{0}", precedence=3)


@cache
def invert(dtype: DType) -> Elementwise:
    if dtype is boolean:
        return elementwise("not", np.logical_not, dtype, "!{0}", precedence=3)
    return elementwise("invert", operator.invert, dtype, "~{0}", precedence=3)


@cache
def absolute(dtype: DType) -> Elementwise:
    return elementwise("abs", abs, dtype, {f32: "fabsf({0})", f64: "fabs({0})"}.get(dtype, "abs({0})"))


@cache
def select(dtype: DType) -> Elementwise:
    def meaning(condition: Any, a: Any, b: Any) -> Any:
        if isinstance(condition, np.ndarray) or getattr(a, "shape", ()) != getattr(b, "shape", ()):
            return np.where(condition, np.asarray(a, dtype.numpy), np.asarray(b, dtype.numpy))
        return a if condition else b

    return elementwise("select", meaning, dtype, "{0} ? {1} : {2}", precedence=16)


@cache
def extreme(which: str, dtype: DType) -> Elementwise:
    """`which` is "min" or "max". A NaN operand gives NaN, as in NumPy and torch, and unlike fmaxf."""
    function = np.minimum if which == "min" else np.maximum
    name, definition, portable = which, "", ""
    if dtype is f32:
        name = f"{which}imum"
        definition = ptx_function(name, f"{which}.NaN.f32 %0, %1, %2;", "float", "float a", "float b")
        portable = f"DEVICE float {name}(float a, float b) {{ return a != a || b != b ? a + b : f{which}f(a, b); }}"
    elif dtype is f64:
        name = f"{which}imum"
        definition = f"DEVICE double {name}(double a, double b) {{ return a != a || b != b ? a + b : f{which}(a, b); }}"

    def meaning(a: Any, b: Any) -> Any:
        return function(a, b, dtype=dtype.numpy)

    return elementwise(which, meaning, dtype, f"{name}({{0}}, {{1}})", definition=definition, before_sm80=portable)


def _wide(value: Any) -> Any:
    return value.astype(np.uint64) if isinstance(value, np.ndarray) else value


multiply_high = elementwise("multiply_high", lambda a, b: _wide(a) * _wide(b) >> 32, u32, "__umulhi({0}, {1})")
bit_length = elementwise("bit_length", lambda a: np.frexp(np.float64(a))[1], u32, "u32(32 - __clz({0}))")


def ptx_function(name: str, ptx: str, result: str, *parameters: str) -> str:
    """C++ for a pure function of one instruction, whose %0 is the result."""
    letters = {"double": "d", "float": "f", "int": "r", "u32": "r", "u16": "h"}
    inputs = ", ".join(f'"{letters[kind]}"({argument})' for kind, argument in map(str.split, parameters))
    return (
        f"DEVICE {result} {name}({', '.join(parameters)}) {{\n"
        f"  {result} result;\n"
        f'  asm("{ptx}" : "={letters[result]}"(result) : {inputs});\n'
        f"  return result;\n}}"
    )
