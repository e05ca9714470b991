"""A call as a JAX primitive, with its rules."""

import atexit
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import ManualAxisType, Mesh, NamedSharding, PartitionSpec

from ...runtime.cuda import gpu
from . import handler
from .batches import as_one_call
from .calls import Call
from .rehearsal import results

_primitive = Primitive("warpsmith")
_primitive.multiple_results = True


def apply(call: Call, arrays: Sequence[Any]) -> Any:
    return results(call, call.operands(arrays)).tree.unflatten(_primitive.bind(*arrays, call=call))


def _result_types(*types: Any, call: Call) -> list[Any]:
    """Every device of a mesh has the whole result. Under `shard_map`, it varies wherever an operand does."""
    mesh = next((x.sharding.mesh for x in types if not x.sharding.mesh.empty), jax.sharding.get_abstract_mesh())
    varying = ManualAxisType(varying=frozenset().union(*(x.manual_axis_type.varying for x in types)))
    whole = NamedSharding(mesh, PartitionSpec())
    return [
        jax.core.ShapedArray(x.shape, x.array.dtype.numpy, sharding=whole, manual_axis_type=varying)
        for x in results(call, call.operands(types)).buffers
    ]


def _lower(context: Any, *values: Any, call: Call, platform: str) -> Any:
    _finish_at_exit(platform)
    sources = [_untransposed(x) for x in values]
    operands = call.operands(context.avals_in, [order for _, order in sources])
    passed, layouts = [], []
    for value, (source, order), operand in zip(values, sources, operands, strict=True):
        passed.append(source if order == operand.order else value)
        layouts.append(None if order == operand.order else operand.order)
    device = gpu(jax.local_devices(backend=platform)[0].local_hardware_id) if platform == "cuda" else call.simulator
    name, buffers = handler.enrol(call, operands, device)
    # XLA cancels a result's transpose against the caller's own, where for a result's layout it would make a copy.
    stored = [x.update(shape=[x.shape[i] for i in y.axes]) for x, y in zip(context.avals_out, buffers, strict=True)]
    handed_back = {x.slot: i for i, x in enumerate(buffers) if x.slot in range(len(operands))}
    lower = jax.ffi.ffi_lowering(handler.TARGET, operand_layouts=layouts, operand_output_aliases=handed_back)
    returned = lower(context.replace(avals_out=stored), *passed, call=name)
    return [_transposed(x, np.argsort(y.axes).tolist()) for x, y in zip(returned, buffers, strict=True)]


def _transposed(value: Any, permutation: list[int]) -> Any:
    return value if permutation == sorted(permutation) else stablehlo.transpose(value, permutation)


def _untransposed(value: Any) -> tuple[Any, tuple[int, ...]]:
    """What an MLIR value is a transpose of, or itself. Also its axes, fastest first, as a view of that."""
    if getattr(maker := value.owner, "name", None) != "stablehlo.transpose":
        return value, tuple(reversed(range(len(value.type.shape))))
    source, order = _untransposed(maker.operands[0])
    return source, tuple(map(list(maker.attributes["permutation"]).index, order))


@cache
def _finish_at_exit(platform: str) -> None:
    """JAX's own clean-up waits for programs with the GIL held, so one that has yet to reach our handler would hang it.

    Programs run in order on each device, and so do those that span several. So it is enough to wait for a last one.
    """

    @atexit.register
    def finish() -> None:
        devices = jax.local_devices(backend=platform)
        for place in (*devices, NamedSharding(Mesh(devices, "all"), PartitionSpec())):
            jax.lax.neg(jax.device_put(np.float32(0), place)).block_until_ready()


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[list[Any], list[int]]:
    mapped = {slot: jax.numpy.moveaxis(arrays[slot], axis, 0) for slot, axis in enumerate(axes) if axis is not None}
    count = len(next(iter(mapped.values())))

    def spliced(entries: dict[int, Any]) -> list[Any]:
        return [entries.get(slot, x) for slot, x in enumerate(arrays)]

    types = {slot: jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for slot, x in mapped.items()}
    buffers, tree = results(call, call.operands(spliced(types)))
    if whole := as_one_call(call, arrays, mapped, tree.unflatten(buffers)):
        stacked = apply(*whole)
    else:
        stacked = jax.lax.map(lambda entries: apply(call, spliced(entries)), mapped)
    pairs = zip(jax.tree.leaves(stacked), buffers, strict=True)
    return [x.reshape(count, *one.shape) for x, one in pairs], [0] * len(buffers)


def _refuse_gradient(arrays: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> NoReturn:
    wanted = call.named(... if type(x) is not ad.Zero else None for x in tangents)
    name = next(name for name, x in wanted.items() if ... in jax.tree.leaves(x))
    raise ValueError(
        f"`{name}` is being differentiated, and {call} has no gradient in JAX; write one with `jax.custom_vjp`, or "
        "pass the array through `jax.lax.stop_gradient`"
    )


_primitive.def_impl(partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(_result_types)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _refuse_gradient
for _platform in ("cpu", "cuda"):
    # A cached rule is given the arguments of a function, and would not see the transposes.
    mlir.register_lowering(_primitive, partial(_lower, platform=_platform), _platform, cacheable=False)
