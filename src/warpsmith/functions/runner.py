"""A product of quantised operands that are given as bare memory: the job of TensorRT-LLM's TrtllmGenGemmRunner."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from ..dtypes import DType, bf16, dtype, e2m1, e4m3, f16, f32, u8
from ..errors import DriverError
from ..formats import FORMATS
from ..operators import cost, selection
from ..operators.builtin_operator import BuiltinOperator
from ..operators.offers import Kind
from ..operators.operator import raw_stream
from ..operators.plans import LINE
from ..runtime.cuda import CudaDevice, gpu
from ..runtime.driver import current_index
from ..runtime.frameworks import BY_TYPE, Device, Framework, NeedsIntegration, common, wait
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array, row_major
from ..runtime.scratch import Lent
from ..runtime.simulator import Simulator
from . import posing
from .calls import UNPLANNED
from .matmul import request
from .placeholders import Placeholder, operand, packed

_NVFP4 = replace(FORMATS["nvfp4"], swizzled=True, global_scale=False)
OPERANDS: dict[str, tuple[Kind, Kind]] = {
    "e2m1": (_NVFP4, _NVFP4),
    "e4m3": (e4m3, e4m3),
    "e4m3_blocks": (FORMATS["fp8_1x128"], FORMATS["fp8_128x128"]),
}
OUTPUTS = f16, bf16, f32

_NAMES = "a", "a_scale", "b", "b_scale", "c", "c_scale", "workspace"
_LABELS = {"a": "a", "b": "b", "alpha": "c_scale", "out": "c", "a.scale": "a_scale", "b.scale": "b_scale"}
"""From `matmul`'s names to these."""
_MAX_CALLS = 4096
_H100 = Simulator(sms=cost.H100.sms)

Size = tuple[int, int, int]


class CallLayout(NamedTuple):
    """All about a call that decides its plan."""

    operands: str
    output: DType
    size: Size
    has_c_scale: bool
    offsets: tuple[tuple[str, int], ...] = ()
    """For each array that is not aligned, the bytes by which it passes a multiple of 16."""

    def arguments(self, device: Device) -> dict[str, Any]:
        """`matmul`'s, as placeholders."""
        (m, n, k), (left, right), offsets = self.size, OPERANDS[self.operands], dict(self.offsets)

        def placed(name: str, x: Any) -> Any:
            if isinstance(x, Placeholder):
                return Placeholder(x.array._replace(address=offsets.get(name, 0)), device)
            data, scale = x.arrays().values()
            if name == "a" and self.operands == "e4m3_blocks":
                scale = packed(f32, scale.array.shape, device, "c")
            return replace(x, quantized=placed(name, data), scale=placed(f"{name}_scale", scale))

        return {
            "a": placed("a", operand(left, (m, k), -1, device)),
            "b": placed("b", operand(right, (k, n), -2, device, "c")),
            "out": placed("c", packed(self.output, (m, n), device)),
            "alpha": placed("c_scale", packed(f32, (1,), device)) if self.has_c_scale else None,
        }


class _Choice(NamedTuple):
    posed: posing.Posed
    operator: BuiltinOperator[Any]
    slots: list[str]
    scratch_bytes: int


class GemmRunner:
    """`c = c_scale * (a @ b.T)` for an (M, K) `a` and an (N, K) `b` of e2m1 or e4m3, and a `c` of f16, bf16 or f32.

    A runner keeps the operator that it first chose for a size, so `workspace_size` stays true whatever is tuned later.
    """

    def __init__(self, elt_type: Any, output_type: Any) -> None:
        self.elt_type = _one_of("elt_type", elt_type, (e2m1, e4m3))
        self.output_type = _one_of("output_type", output_type, OUTPUTS)
        self._calls: dict[Hashable, Callable[[tuple[Any, ...], list[int], Any], None]] = {}
        self._choice = lru_cache(_MAX_CALLS)(_choose)

    def workspace_size(self, m: int, n: int, k: int) -> int:
        """The bytes that `run` may need on the current GPU, or else on an H100, if its arrays are aligned to 16."""
        size = checked_size(self.elt_type.name, m, n, k)
        return self._workspace_size(size, gpu(current_index()) if _has_gpu() else _H100)

    def run(
        self,
        m: int,
        n: int,
        k: int,
        a: Any,
        a_scale: Any,
        b: Any,
        b_scale: Any,
        c: Any,
        c_scale: Any,
        workspace: Any = None,
        stream: Any = None,
        device: int | None = None,
    ) -> None:
        """Each array is contiguous, of any type and shape, and taken as its bytes; or it is an address.

        a, b: row-major. In e2m1 a byte holds two neighbours along K, the first in its low half.
        a_scale, b_scale: for e2m1, an e4m3 for every 16 elements, in the 128 x 4 swizzle. For e4m3, None; or f32 of
            (K/128, M) and of (N/128, K/128), as DeepSeek has them.
        c_scale: one f32 on the device, or None for 1.
        workspace: `workspace_size(m, n, k)` bytes, at any address. Without it, the call allocates what it needs.
        stream: by default the arrays' current one. Addresses alone get the default stream.
        device: the GPU's index. By default the arrays' own, and for addresses alone the current one.
        """
        given, addresses, has_array = (a, a_scale, b, b_scale, c, c_scale, workspace), [], False
        key: list[Any] = [m, n, k, device]
        try:
            for x in given:
                if (framework := BY_TYPE[type(x)]) is not None:
                    addresses.append(address := framework.address(x))
                    key += framework.signature(x), address & 15
                    has_array = True
                else:
                    addresses.append(address := x or 0)
                    key += type(x), address & 15 if address > 0 else None if address == 0 else -1
            if not has_array and device is None:
                key.append(current_index())
            launch = self._calls[tuple(key)]
        except NeedsIntegration:  # JAX's arrays have a signature only once they are held
            a, a_scale, b, b_scale, c, c_scale, workspace = (f.hold(x) if (f := BY_TYPE[type(x)]) else x for x in given)
            return self.run(m, n, k, a, a_scale, b, b_scale, c, c_scale, workspace, stream, device)
        except UNPLANNED:
            launch = self._plan(checked_size(self.elt_type.name, m, n, k), given, device)
            if len(self._calls) >= _MAX_CALLS:
                self._calls.clear()
            self._calls[tuple(key)] = launch
        return launch(given, addresses, stream)

    def _plan(self, size: Size, given: tuple[Any, ...], index: int | None) -> Callable[..., None]:
        present = {name: x for name, x in zip(_NAMES, given, strict=True) if _is_present(name, x)}
        arrays = {name: x for name, x in present.items() if type(x) is not int}
        operands = self._operands(present)
        framework, device = _place(arrays, index)
        lengths = {name: _length(framework, name, x) for name, x in arrays.items()}
        addresses = present | {name: framework.address(x) for name, x in arrays.items()}
        offsets = tuple((name, x % 16) for name, x in addresses.items() if x % 16 and name != "workspace")
        layout = CallLayout(operands, self.output_type, size, "c_scale" in present, offsets)
        spans = _spans(layout, device, lengths)

        (problem, *_), operator, names, scratch_bytes = self._choice(layout, device)
        if lends := scratch_bytes and "workspace" in present:
            room = lengths["workspace"] if "workspace" in lengths else self._workspace_size(size, device)
            spans["workspace"] = _workspace(layout, scratch_bytes, room)
        written = [x for name, x in spans.items() if name in ("c", "workspace")]
        check = Guard(written, [x for x in spans.values() if x not in written], ()).check
        plan = operator.plan(problem, framework, device, fresh={names.index("c")})  # `check` has our names for errors
        slots, first = [_NAMES.index(name) for name in names], _NAMES.index(next(iter(arrays), "a"))
        current_stream, waits = framework.stream_getter(given[first]), bool(arrays) and not framework.shares_stream

        def launch(given: tuple[Any, ...], addresses: list[int], stream: Any) -> None:
            check(addresses)
            like = Lent(addresses[-1] + -addresses[-1] % LINE) if lends else given[first]
            plan(current_stream() if stream is None else raw_stream(stream), [addresses[i] for i in slots], like)
            if waits and stream is None:
                wait(device, current_stream())

        return launch

    def _workspace_size(self, size: Size, device: Device) -> int:
        names = [name for name, (kind, _) in OPERANDS.items() if getattr(kind, "element", kind) is self.elt_type]
        layouts = (
            CallLayout(name, self.output_type, size, has_c_scale) for name in names for has_c_scale in (False, True)
        )
        return _with_slack(max(self._choice(layout, device).scratch_bytes for layout in layouts))

    def _operands(self, present: Mapping[str, Any]) -> str:
        has_scales = self.elt_type is e2m1 or "a_scale" in present or "b_scale" in present
        for name in ("a", "b", "c", *("a_scale", "b_scale") * has_scales):
            if name not in present:
                either = "; e4m3 takes both block scales or neither" * (self.elt_type is e4m3 and "scale" in name)
                raise ValueError(f"`{name}` is missing, and must be an array or an address{either}")
        return "e2m1" if self.elt_type is e2m1 else "e4m3_blocks" if has_scales else "e4m3"


def checked_size(operands: str, *extents: Any) -> Size:
    for name, extent in zip("mnk", extents, strict=True):
        if not isinstance(extent, Integral) or isinstance(extent, bool):
            raise TypeError(f"`{name}` must be an int, not {extent!r}")
        if not 0 <= int(extent) < 2**31:
            raise ValueError(f"`{name}` must be from 0 to below 2^31, not {extent}")
    m, n, k = map(int, extents)
    if operands == "e2m1" and k % 2:
        raise ValueError(f"`k` is {k}, and must be even: it counts elements, and a byte holds two of e2m1")
    return m, n, k


@lru_cache(1)
def _has_gpu() -> bool:
    try:
        return bool(gpu(current_index()).arch)
    except (DriverError, ValueError):
        return False


def _choose(layout: CallLayout, device: Device) -> _Choice:
    recipe, given = request(**layout.arguments(device))
    posed = posing.pose(recipe, given, (None,))
    problem, operator = posed.problem, selection.best(posed.problem, device)
    arguments = problem.a, problem.b, *problem.parts, *problem.inputs.values(), *problem.outputs.values()
    names = [_LABELS[x.label] for x in sorted(arguments, key=lambda x: x.slot)]
    if problem.is_empty:
        return _Choice(posed, operator, names, 0)
    launches, _ = operator.outline(problem, device.arch, cost.H100._replace(sms=device.sms))
    return _Choice(posed, operator, names, launches.scratch_offsets[-1])


def _one_of(name: str, given: Any, allowed: tuple[DType, ...]) -> DType:
    if not any(one == given for one in allowed):
        raise TypeError(f"`{name}` must be {' or '.join(repr(one.name) for one in allowed)}, not {given!r}")
    return dtype(given)


def _is_present(name: str, x: Any) -> bool:
    """An address of 0 is a null pointer."""
    if x is None or BY_TYPE[type(x)] is not None:
        return x is not None
    if type(x) is not int or x < 0:
        found = repr(x) if isinstance(x, int | float) else type(x).__name__
        raise TypeError(f"`{name}` must be an array on the device or its address as an int, not {found}")
    return x != 0


def _place(arrays: dict[str, Any], index: int | None) -> tuple[Framework, Device]:
    if index is not None and (type(index) is not int or index < 0):
        raise TypeError(f"`device` must be a GPU's index or None, not {index!r}")
    if not arrays:
        no_framework = BY_TYPE[Placeholder]
        assert no_framework
        return no_framework, gpu(current_index() if index is None else index)
    framework, device = common(arrays)
    if index is not None and not (isinstance(device, CudaDevice) and device.index == index):
        raise ValueError(f"`device` is {index}, and `{next(iter(arrays))}` is not on that GPU; leave out `device`")
    return framework, device


def _length(framework: Framework, name: str, x: Any) -> int:
    """In bytes."""
    _, element, shape, strides = framework.describe(x, name)
    framework.refuse_gradient(x, name)
    if name in ("c", "workspace"):
        framework.require_writable(x, name)
    if prod(shape) and any(n > 1 and s != t for n, s, t in zip(shape, strides, row_major(shape), strict=True)):
        raise ValueError(f"`{name}` has strides {strides}, and is taken as its bytes; make it contiguous")
    return prod(shape) * element.itemsize // (2 if framework.packs(element) else 1)


def _spans(layout: CallLayout, device: Device, lengths: Mapping[str, int]) -> dict[str, Argument]:
    """The bytes of each array. Raises ValueError where its length or its address does not fit."""
    spans = {}
    for label, x in layout.arguments(device).items():
        parts = {} if x is None else {label: x} if isinstance(x, Placeholder) else x.arrays()
        for part, array in ((part, each.array) for part, each in parts.items()):
            name, size = _LABELS[f"{label}.scale" if part == "scale" else label], array.dtype.itemsize
            if lengths.get(name, needed := prod(array.shape) * size) != needed:
                shape = array.shape[::-1] if array.strides != row_major(array.shape) else array.shape
                held = "e4m3 scales in whole tiles of 128 x 4" if part == "scale" and size == 1 else array.dtype.name
                raise ValueError(
                    f"`{name}` has {lengths[name]} bytes, and for (m, n, k) = {layout.size} it must have {needed}: "
                    f"{shape} of {held}"
                )
            if array.address % size:
                raise ValueError(f"`{name}` holds {array.dtype.name}, and its address must be a multiple of {size}")
            spans[name] = _span(name, needed)
    return spans


def _workspace(layout: CallLayout, scratch_bytes: int, room: int) -> Argument:
    if room < (needed := _with_slack(scratch_bytes)):
        why = f", as `{layout.offsets[0][0]}` is not aligned to 16 bytes" if layout.offsets else ""
        raise ValueError(
            f"`workspace` has {room} bytes, and this call needs {needed}{why}; pass an array of that many, or None"
        )
    return _span("workspace", needed)


def _with_slack(scratch_bytes: int) -> int:
    """Enough to find a cache line's start from any address."""
    return scratch_bytes and scratch_bytes + LINE - 1


def _span(name: str, length: int) -> Argument:
    return Argument(name, _NAMES.index(name), Array(0, u8, (length,), (1,)))
