"""Run-time values: scalars and register arrays, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeAlias

import numpy as np

from .. import ir
from ..atoms import alu
from ..atoms.convert import BYTE_FLOATS, CUDA_TYPES, RAW, convert, reinterpret
from ..dtypes import DType, boolean, f32, i32, i64
from ..layout import Layout, Symbolic, cosize, size
from .source import Named
from .tracer import current, error

_ZERO = ir.Constant(i32, 0)
_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "<<": 0, ">>": 0, "|": 0, "^": 0}


def _operator(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: _binary(symbol, self, other)


def _reflected(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: _binary(symbol, other, self)


class Value(Symbolic, Named):
    """One scalar, or one register array, in every thread. Operators cover whole arrays, and scalars broadcast.

    Integers wrap and divide as in C: `//` and `%` truncate towards zero.
    """

    __slots__ = ("node",)
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the reflected operators

    def __init__(self, node: ir.Value) -> None:
        self.node = node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def is_array(self) -> bool:
        return self.node.length is not None

    def read(self) -> ir.Value:
        """The IR value that holds its contents at this point of the trace."""
        return self.node

    def named(self, name: str) -> Self:
        """Give it a name in the emitted source, if it has none yet."""
        self._adopt(name)
        return self

    def _adopt(self, name: str) -> None:
        self.node.name = self.node.name or name

    def to(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if f32 not in (self.dtype, dtype) and (self.dtype in RAW or dtype in RAW):
            return self.to(f32).to(dtype)
        if self.dtype in BYTE_FLOATS or dtype in BYTE_FLOATS:
            from . import narrow  # it is written in this language

            return narrow.widened(self) if dtype is f32 else narrow.narrowed(self, dtype)
        return compute(convert(self.dtype, _held(dtype)), self.read())

    def reinterpret(self, dtype: DType) -> Value:
        """The same bits as another type. An array's length changes with the width, low bits first."""
        array = self if self.is_array else join([self])
        if len(array) * self.dtype.width % _held(dtype).width or not (self.is_array or dtype.width == self.dtype.width):
            raise error(
                f"the bits of {self!r} do not make {'whole elements of' if self.is_array else 'one'} {dtype.name}"
            )
        same: Value = call(reinterpret(ir.Registers(self.dtype, len(array)), dtype), array)
        return same if self.is_array else same[0]

    def __len__(self) -> int:
        if self.node.length is None:
            raise error("this is a scalar, not a register array")
        return self.node.length

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Index | slice) -> Value:
        if not isinstance(index, slice):
            return self._take(self._offset(index, 1), Layout(1), None)
        if any(isinstance(bound, Value) for bound in (index.start, index.stop, index.step)):
            raise error("a slice of registers needs Python ints; use `x.chunk(i, length)` with an `unrolled` index")
        chosen = range(len(self))[index]
        if not chosen or chosen.step < 0:
            raise error(f"a slice of registers must run forwards and hold something, and {index} does not")
        return self.view(Layout(len(chosen), chosen.step), chosen.start)

    def chunk(self, index: Index, length: int) -> Value:
        """The `index`th run of `length` registers."""
        return self.view(Layout(length), index * length)

    def view(self, layout: Layout, offset: Index = 0) -> Value:
        """The array whose element i is `self[offset + layout(i)]`: any reordering or broadcast, at no cost."""
        return self._take(self._offset(offset, cosize(layout)), layout, size(layout))

    def _take(self, offset: ir.Value, layout: Layout, length: int | None) -> Value:
        result = ir.Value(self.dtype, length)
        current().add(ir.Take(self.node, offset, layout, result))
        return Value(result)

    def _offset(self, offset: Index, extent: int) -> ir.Value:
        node, length = operand(offset, i32), len(self)
        if isinstance(node, ir.Constant) and not 0 <= node.value <= length - extent:
            raise error(f"registers {node.value} to {node.value + extent - 1} are outside an array of {length}")
        if not _known_when_unrolled(node):
            raise error(
                "a register array needs an index that is known at compile time, or it would move to local memory; "
                "use a Python int or the index of an `unrolled` loop"
            )
        return node

    def __bool__(self) -> bool:
        raise error(
            "a run-time value cannot steer Python's `if`, `while`, `and`, `or`, `not`, `min` or `max`, which run at "
            "compile time; use `with when(...)`, `&`, `|`, `~`, `where`, `minimum` or `maximum`"
        )

    def __index__(self) -> int:
        raise error("a run-time value cannot be a Python int; for a run-time range use `loop(...)`, not `range(...)`")

    def __repr__(self) -> str:
        length = "" if self.node.length is None else f"[{self.node.length}]"
        return f"<{self.node.name or 'value'}: {self.dtype.name}{length}>"

    def __divmod__(self, divisor: Any) -> tuple[Value, Value]:
        return (self // divisor, self % divisor) if isinstance(divisor, Value | int) else divisor.__rdivmod__(self)

    def __neg__(self) -> Value:
        return compute(alu.negate(_arithmetic(self.dtype)), self.read())

    def __abs__(self) -> Value:
        return self if self.dtype.kind == "unsigned" else compute(alu.absolute(_arithmetic(self.dtype)), self.read())

    def __invert__(self) -> Value:
        if self.dtype.is_float:
            raise error("`~` needs an integer or a condition")
        return compute(alu.invert(self.dtype), self.read())

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__


Scalar: TypeAlias = Value | int | float
Index: TypeAlias = Value | int


def _in_place(symbol: str) -> Callable[[Variable, Any], Variable]:
    def update(self: Variable, other: Any) -> Variable:
        self.set(_binary(symbol, self, other))
        return self

    return update


class Variable(Value):
    """Mutable state. It changes by `set`, by `x[i] = ...` and by `+=` and its kin; a plain `=` only rebinds a name."""

    __slots__ = ()
    node: ir.Variable

    def read(self) -> ir.Value:
        return self._take(_ZERO, Layout(self.node.length or 1), self.node.length).node

    def get(self) -> Value:
        """Its contents now, which later stores leave alone."""
        return Value(self.read())

    def set(self, value: Scalar) -> None:
        self._assign(_ZERO, self.node.length, value)

    def __setitem__(self, index: Index, value: Scalar) -> None:
        """Store a scalar at `index`, or an array from `index` on."""
        count = value.node.length if isinstance(value, Value) else None
        self._assign(self._offset(index, count or 1), count, value)

    def _assign(self, offset: ir.Value, count: int | None, value: Scalar) -> None:
        node = operand(value, self.dtype)
        if node.length not in (None, count):
            raise error(f"an array of {node.length} does not fit {self!r}")
        current().add(ir.Assign(self.node, offset, count or 1, node))

    __iadd__, __isub__, __imul__ = _in_place("+"), _in_place("-"), _in_place("*")
    __iand__, __ior__, __ixor__ = _in_place("&"), _in_place("|"), _in_place("^")


def variable(initial: Scalar, dtype: DType | None = None) -> Variable:
    """Mutable state with the type and length of `initial`."""
    value = initial if isinstance(initial, Value) else constant(initial, dtype)
    value = Value(operand(value, dtype or value.dtype))
    return _declare(value.dtype, value.node.length, value)


def registers(dtype: DType, length: int, fill: Scalar | None = None) -> Variable:
    """A mutable register array. Without `fill` it starts undefined."""
    if not isinstance(length, int) or length < 1:
        raise error(f"`length` must be a positive Python int, not {length!r}")
    return _declare(_held(dtype), length, fill)


def _declare(dtype: DType, length: int | None, initial: Scalar | None) -> Variable:
    declared = Variable(ir.Variable(dtype, length))
    current().add(ir.Declare((), declared.node))
    if initial is not None:
        declared.set(initial)
    return declared


def constant(number: Any, dtype: DType | None = None) -> Value:
    """A Python number as a value: by default a condition, an i32 or an f32."""
    return Value(operand(number, dtype or _natural_type(number)))


def join(parts: Iterable[Value]) -> Value:
    """Scalars and arrays of one type, end to end in one array."""
    nodes = [part.read() for part in parts]
    if len({node.dtype for node in nodes}) != 1:
        raise error("`join` needs one or more values, all of one type")
    result = ir.Value(nodes[0].dtype, sum(node.length or 1 for node in nodes))
    current().add(ir.Join(nodes, result))
    return Value(result)


def where(condition: Value | bool, a: Scalar, b: Scalar) -> Value:
    dtype = _common_type(a, b)
    return compute(alu.select(dtype), operand(condition, boolean), operand(a, dtype), operand(b, dtype))


def minimum(a: Scalar, b: Scalar) -> Value:
    return _extreme("min", a, b)


def maximum(a: Scalar, b: Scalar) -> Value:
    return _extreme("max", a, b)


def ceil_div(a: Any, b: Any) -> Any:
    """For a >= 0 and b > 0, at run time or not."""
    return (a + (b - 1)) // b


def operand(value: Any, dtype: DType) -> ir.Value:
    """`value` as an IR value of `dtype`. Integers and conditions convert by themselves; floats need `.to`."""
    if isinstance(value, Value):
        if value.dtype is not dtype and (dtype is boolean or (value.dtype.is_float and not _widens(value, dtype))):
            how = "compare it with something" if dtype is boolean else f"convert it with `.to({dtype.name})`"
            raise error(f"a {dtype.name} is needed here, and {value!r} is not one; {how}")
        return value.to(dtype).read()
    if _natural_type(value).is_float and not dtype.is_float:
        raise error(f"a {dtype.name} is needed here, not {value!r}")
    if dtype.is_integer and not -(1 << dtype.width - 1) <= value < 1 << dtype.width - (dtype.kind == "signed"):
        raise error(f"{value} does not fit in {dtype.name}; convert the other operand to a wider type")
    with np.errstate(all="ignore"):
        return ir.Constant(dtype, alu.represent(value, dtype))


def compute(operation: ir.Elementwise, *operands: ir.Value) -> Value:
    """Apply `operation`: at once if its operands are constants, else in the trace."""
    if len(known := [node.value for node in operands if isinstance(node, ir.Constant)]) == len(operands):
        with np.errstate(all="ignore"):
            return Value(ir.Constant(operation.result, operation.meaning(*known)))
    lengths = {node.length for node in operands if node.length is not None}
    if len(lengths) > 1:
        raise error(f"register arrays of lengths {sorted(lengths)} cannot be combined")
    result = ir.Value(operation.result, lengths.pop() if lengths else None)
    if operation.name in ("+", "-", "^", "|", "&", ">>", "convert"):
        origins = [node.origin for node in operands if node.origin is not None]
        result.origin = origins[0] if len(set(origins)) == 1 else None
    current().add(ir.Compute(operation, operands, result))
    return Value(result)


def call(atom: ir.Atom, *arguments: Any) -> Any:
    """Issue an atom. An `InOut` operand is given as (variable, offset)."""
    operands: list[ir.Value] = []
    for (name, kind), argument in zip(atom.operands.items(), arguments, strict=True):
        if isinstance(kind, ir.InOut):
            operands += argument[0].node, argument[0]._offset(argument[1], kind.length)
            continue
        if kind is ir.Immediate and not isinstance(argument, int):
            raise error(f"`{name}` is part of the instruction, and must be a Python int")
        dtype = kind if isinstance(kind, DType) else i32 if isinstance(kind, type) else kind.dtype
        node, length = operand(argument, dtype), kind.length if isinstance(kind, ir.Registers) else None
        if node.length != length:
            raise error(f"`{name}` of {atom.name} must be " + (f"{length} registers" if length else "a scalar"))
        operands.append(node)
    result = None
    if isinstance(atom.result, ir.Registers):
        result = ir.Value(atom.result.dtype, atom.result.length)
    elif atom.result is not None:
        result = ir.Value(atom.result)
    current().add(ir.Call(atom, operands, result))
    return None if result is None else Value(result)


def _binary(symbol: str, left: Any, right: Any) -> Value:
    dtype = _common_type(left, right)
    if dtype is boolean and symbol not in ("&", "|", "^", "==", "!="):
        dtype = i32
    if symbol == "/" and not dtype.is_float:
        raise error("`/` needs a float; use `//` on integers, or convert with `.to(f32)`")
    if dtype.is_float and symbol not in ("+", "-", "*", "/", *alu.COMPARISONS):
        raise error(f"`{symbol}` needs integers")
    a, b = operand(left, _arithmetic(dtype)), operand(right, dtype)
    if isinstance(a, ir.Constant) and symbol in ("+", "*", "|", "^", "&"):
        a, b = b, a
    if isinstance(b, ir.Constant) and not dtype.is_float:
        if b.value == 0 and symbol in ("//", "%"):
            raise error("division by zero")
        if b.value == _IDENTITIES.get(symbol) or (dtype is boolean and symbol == "&" and b.value):
            return Value(a)
        if a.length is None and (symbol, b.value) in (("*", 0), ("&", 0), ("%", 1)):
            return constant(0, dtype)
        match a.definition:  # (x * 64) * 2 is x * 128: offsets are scaled by a stride, and again by an element's size
            case ir.Compute(operands=(x, ir.Constant() as factor)) as inner if symbol == inner.operation.name == "*":
                if a.name is None:
                    a, b = x, compute(inner.operation, factor, b).node
    return compute(alu.binary(symbol, dtype), a, b)


def _extreme(which: str, a: Scalar, b: Scalar) -> Value:
    dtype = _arithmetic(_common_type(a, b))
    return compute(alu.extreme(which, dtype), operand(a, dtype), operand(b, dtype))


def _natural_type(number: Any) -> DType:
    if isinstance(number, bool | np.bool_):
        return boolean
    if isinstance(number, int | np.integer):
        return i32 if -(2**31) <= number < 2**31 else i64
    if isinstance(number, float | np.floating):
        return f32
    raise error(f"expected a run-time value or a number, not {type(number).__name__}")


def _common_type(a: Any, b: Any) -> DType:
    """C's usual conversions, except that a Python number takes the other operand's type where it can."""

    def order(x: Any) -> tuple[int, bool, int, bool]:
        dtype = x.dtype if isinstance(x, Value) else _natural_type(x)
        return dtype.is_float * 2 + dtype.is_integer, isinstance(x, Value), dtype.width, dtype.kind == "unsigned"

    wider = max(a, b, key=order)
    return wider.dtype if isinstance(wider, Value) else _natural_type(wider)


def _widens(value: Value, dtype: DType) -> bool:
    return dtype.is_float and dtype.width > value.dtype.width


def _held(dtype: DType) -> DType:
    if dtype not in CUDA_TYPES:
        raise error(f"registers cannot hold {dtype!r}; they take {', '.join(held.name for held in CUDA_TYPES)}")
    return dtype


def _arithmetic(dtype: DType) -> DType:
    if dtype in RAW or (dtype.width < 32 and dtype is not boolean):
        raise error(f"there is no arithmetic on {dtype.name}; convert with `.to({'f32' if dtype.is_float else 'i32'})`")
    return dtype


def _known_when_unrolled(node: ir.Value) -> bool:
    match node.definition:
        case ir.Compute(operands=operands):
            return all(map(_known_when_unrolled, operands))
        case ir.Loop(unroll=unroll):
            return unroll
    return isinstance(node, ir.Constant)
