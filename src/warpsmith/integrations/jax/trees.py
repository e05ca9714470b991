"""Our arguments that hold arrays, as pytrees. JAX rebuilds them around leaves of any kind, so nothing is checked."""

from typing import Any

from jax.tree_util import GetAttrKey, register_dataclass, register_pytree_with_keys

from ...functions.indexed import Indexed
from ...functions.permuted import Permuted
from ...functions.traced import Traced
from ...operators.operand import DenseTensor
from ...operators.scaled import ARRAYS, ScaledOperand
from ...operators.sparse.blocked_ell import BlockedEll
from ...operators.sparse.two_four import Compressed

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


def _register(kind: type, *arrays: str) -> None:
    """All its other attributes are static."""

    def parts(x: Any) -> tuple[Any, Any]:
        static = tuple(item for item in vars(x).items() if item[0] not in arrays)
        return [(GetAttrKey(name), getattr(x, name)) for name in arrays], static

    def rebuilt(static: Any, leaves: Any) -> Any:
        x: Any = object.__new__(kind)
        vars(x).update((*static, *zip(arrays, leaves, strict=True)))
        return x

    register_pytree_with_keys(kind, parts, rebuilt)


register_dataclass(Traced, data_fields=["operands"], meta_fields=["graph", "axes", "returns_all"])
register_dataclass(Permuted, data_fields=["array"], meta_fields=["rows", "columns"])
register_pytree_with_keys(ScaledOperand, _scaled_parts, _scaled)
_register(Indexed, "array", "index")
_register(BlockedEll, "values", "columns")
_register(Compressed, "values", "metadata")
