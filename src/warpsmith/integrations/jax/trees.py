"""Our arguments that hold arrays, as pytrees. JAX rebuilds them around leaves of any kind, so nothing is checked."""

from typing import Any

from jax.tree_util import GetAttrKey, register_dataclass, register_pytree_with_keys

from ...functions.indexed import Indexed
from ...functions.permuted import Permuted
from ...functions.traced import Traced
from ...operators.operand import DenseTensor
from ...operators.scaled import ARRAYS, ScaledOperand

_TRAITS = "mode", "swizzle", "element", "scale_element", "k_axis"


def _scaled_parts(operand: ScaledOperand) -> tuple[Any, Any]:
    arrays = operand.arrays()
    traits = tuple(getattr(operand, name) for name in _TRAITS)
    return [(GetAttrKey(name), x) for name, x in arrays.items()], (tuple(arrays), traits)


def _scaled(static: Any, leaves: Any) -> ScaledOperand:
    operand, (names, traits) = object.__new__(ScaledOperand), static
    vars(operand).update(dict.fromkeys(ARRAYS))
    vars(operand).update(zip(names + _TRAITS, (*map(DenseTensor, leaves), *traits), strict=True))
    return operand


def _indexed(axis: int, leaves: Any) -> Indexed:
    indexed, (array, index) = object.__new__(Indexed), leaves
    vars(indexed).update(array=array, index=index, axis=axis)
    return indexed


register_dataclass(Traced, data_fields=["operands"], meta_fields=["graph", "axes", "returns_all"])
register_dataclass(Permuted, data_fields=["array"], meta_fields=["rows", "columns"])
register_pytree_with_keys(ScaledOperand, _scaled_parts, _scaled)
register_pytree_with_keys(
    Indexed, lambda x: ([(GetAttrKey("array"), x.array), (GetAttrKey("index"), x.index)], x.axis), _indexed
)
