"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeGuard

import numpy as np

__all__ = [
    "DType", "bf16", "boolean", "dtype", "e2m1", "e2m3", "e3m2", "e4m3", "e5m2", "e8m0", "f16", "f32", "f64", "i2",
    "i4", "i8", "i16", "i32", "i64", "tf32", "u2", "u4", "u8", "u16", "u32", "u64",
]  # fmt: skip

_BY_NAME: dict[str, DType] = {}


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one instance of each, and it equals the same type in NumPy, torch, CuPy or JAX."""

    name: str
    title: str
    width: int
    """In bits."""
    kind: Literal["float", "signed", "unsigned", "bool", "hypercomplex"]
    numpy_name: str
    parts: int = 1
    """The reals that lie side by side in one element: two in a complex number, and four in a quaternion."""

    def __post_init__(self) -> None:
        for name in (self.name, self.title, self.numpy_name):
            _BY_NAME.setdefault(name.lower(), self)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # it can take half a second to import, and a call on a GPU never needs it

        scalar: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
        return np.dtype(scalar)

    @cached_property
    def itemsize(self) -> int:
        """Bytes that one element takes when it stands alone."""
        return -(-self.width // 8)

    @property
    def part(self) -> DType:
        """The type of each of its `parts`."""
        return self if self.parts == 1 else _BY_NAME[f"f{self.width // self.parts}"]

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    def __eq__(self, other: object) -> bool:
        return self is (other if isinstance(other, DType) else _lookup(other))

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return any_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.title


boolean = DType("bool", "Boolean", 8, "bool", "bool")
i2 = DType("i2", "Int2", 2, "signed", "int2")
i4 = DType("i4", "Int4", 4, "signed", "int4")
i8 = DType("i8", "Int8", 8, "signed", "int8")
i16 = DType("i16", "Int16", 16, "signed", "int16")
i32 = DType("i32", "Int32", 32, "signed", "int32")
i64 = DType("i64", "Int64", 64, "signed", "int64")
u2 = DType("u2", "Uint2", 2, "unsigned", "uint2")
u4 = DType("u4", "Uint4", 4, "unsigned", "uint4")
u8 = DType("u8", "Uint8", 8, "unsigned", "uint8")
u16 = DType("u16", "Uint16", 16, "unsigned", "uint16")
u32 = DType("u32", "Uint32", 32, "unsigned", "uint32")
u64 = DType("u64", "Uint64", 64, "unsigned", "uint64")
f64 = DType("f64", "Float64", 64, "float", "float64")
f32 = DType("f32", "Float32", 32, "float", "float32")
tf32 = DType("tf32", "TFloat32", 32, "float", "float32")
f16 = DType("f16", "Float16", 16, "float", "float16")
bf16 = DType("bf16", "BFloat16", 16, "float", "bfloat16")
e4m3 = DType("e4m3", "Float8E4M3FN", 8, "float", "float8_e4m3fn")
e5m2 = DType("e5m2", "Float8E5M2", 8, "float", "float8_e5m2")
e8m0 = DType("e8m0", "Float8E8M0FNU", 8, "float", "float8_e8m0fnu")
e2m3 = DType("e2m3", "Float6E2M3FN", 6, "float", "float6_e2m3fn")
e3m2 = DType("e3m2", "Float6E3M2FN", 6, "float", "float6_e3m2fn")
e2m1 = DType("e2m1", "Float4E2M1FN", 4, "float", "float4_e2m1fn")
complex64 = DType("complex64", "Complex64", 64, "hypercomplex", "complex64", parts=2)
complex128 = DType("complex128", "Complex128", 128, "hypercomplex", "complex128", parts=2)
quaternion = DType("quaternion", "Quaternion", 128, "hypercomplex", "V16", parts=4)

_BY_NAME["float4_e2m1fn_x2"] = e2m1  # torch's packed form


def _lookup(like: object) -> DType | None:
    if isinstance(like, str):
        name = like
    elif isinstance(like, np.dtype):
        name = like.name if like.isnative else ""
    elif isinstance(like, type):  # the scalar types of NumPy, ml_dtypes and JAX
        name = like.__name__
    elif type(like).__module__ == "torch":
        name = str(like).removeprefix("torch.")
    else:
        return None
    return _BY_NAME.get(name.lower())


def dtype(like: object) -> DType:
    """The real type that `like` names: a DType, a string such as "bf16" or "bfloat16", or a framework's own dtype."""
    if (found := any_dtype(like)).parts > 1:
        raise TypeError(
            f"{found.name} is not an element type that this takes; use one of the real ones. Two complex arrays can be "
            "multiplied by `complex_matmul`, or by a plain `matmul`"
        )
    return found


def any_dtype(like: object) -> DType:
    """The same, for the few callers that take complex types too."""
    found = like if isinstance(like, DType) else _lookup(like)
    if found is None:
        names = ", ".join(dict.fromkeys(known.name for known in _BY_NAME.values() if known.parts == 1))
        raise TypeError(f"{like!r} is not an element type that warpsmith knows; use one of {names}")
    return found


def is_number(given: object) -> TypeGuard[int | float]:
    """Python's or NumPy's, and real. The scalars of ml_dtypes have the kind "V"."""
    return given.dtype.kind in "biufV" if isinstance(given, np.generic) else isinstance(given, int | float)
