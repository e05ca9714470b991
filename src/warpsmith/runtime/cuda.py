"""A GPU as a device: loading programs, and launching them at the least cost to the host."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..atoms.alu import represent
from ..dtypes import DType, boolean, e2m1, f32, f64, i32, i64, tf32, u32, u64
from ..emit import symbol
from ..errors import DriverError
from . import driver, nvrtc
from .driver import api, checked
from .printing import printed
from .program import Array, Launch, Program

_SLOT_FORMATS = {boolean: "?7x", i32: "i4x", u32: "I4x", i64: "q", u64: "Q", f32: "f4x", f64: "d"}
"""Every scalar parameter has a slot of eight bytes."""


class _Loaded(NamedTuple):
    function: Any
    """It belongs to no context. So it runs in that of any stream, a green one too, and outlives a reset."""
    resident_blocks: int


class CudaDevice(driver.Gpu):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.loaded: dict[tuple[bytes, int], _Loaded] = {}
        """By cubin and shared bytes. Nothing is unloaded: a CUDA graph may outlive everything that we could watch."""

    def prepare(self, program: Program, arguments: Sequence[Array | int | float], max_sms: int | None = None) -> Launch:
        """Under `max_sms` a launch overlaps no other, as its blocks would wait on the very SMs that are to be free."""
        # A plan serves every context, so its grid is the whole card's.
        with driver.outside_capture(), self.current(primary=True):
            if (key := (program.binary.cubin, program.kernel.shared_bytes)) not in self.loaded:
                self.loaded[key] = self._load(program)
            function, resident_blocks = self.loaded[key]
            bound = program.bind(arguments, min(resident_blocks, max_sms or resident_blocks))
            if program.kernel.messages or program.watchdog:
                return partial(_launch_with_logs, self, function, program, bound)
            return _launcher(self, function, program.kernel, bound, may_overlap=max_sms is None)

    def admit(self, what: str, seconds: float) -> None:
        """Only the simulator has a time limit."""

    def _load(self, program: Program) -> _Loaded:
        cu, kernel, binary = api(), program.kernel, program.binary
        nvrtc.require_loadable(driver.version(), binary.compiler)
        library = checked(cu.cuLibraryLoadData(binary.cubin, [], [], 0, [], [], 0))
        entry = checked(cu.cuLibraryGetKernel(library, (binary.symbol or symbol(kernel)).encode()))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuKernelSetAttribute(limit, kernel.shared_bytes, entry, self.handle))
        here = checked(cu.cuKernelGetFunction(entry))  # loading is lazy until this
        if kernel.cluster == 1:
            per_sm = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(here, kernel.threads, kernel.shared_bytes)
            blocks = checked(per_sm) * self.sms
        else:
            configuration, size = _configuration(kernel, (kernel.cluster, 1, 1)), kernel.fallback_cluster
            if size:
                configuration.attrs, configuration.numAttrs = _cluster_shapes(kernel, size)[:1], 1
            blocks = checked(cu.cuOccupancyMaxActiveClusters(here, configuration)) * (size or kernel.cluster)
        if not blocks:  # a persistent kernel's grid would be empty, and its output silently unwritten
            raise DriverError(
                f"GPU {self.index} ({self.name}) has no room for {kernel.name}'s cluster of {kernel.cluster} block(s), "
                f"with {kernel.threads} threads and {kernel.shared_bytes} bytes of shared memory each; use smaller ones"
            )
        return _Loaded(cu.CUfunction(int(entry)), blocks)


_GPUS: dict[int, CudaDevice] = {}


def gpu(index: int) -> CudaDevice:
    """Threads that race get the same one, as devices are compared by identity."""
    return _GPUS.get(index) or _GPUS.setdefault(index, CudaDevice(index))


def _configuration(kernel: ir.Kernel, grid: tuple[int, ...]) -> Any:
    configuration = api().CUlaunchConfig()
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = grid
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = kernel.threads, 1, 1
    configuration.sharedMemBytes = kernel.shared_bytes
    return configuration


def _attributes(kernel: ir.Kernel, may_overlap: bool) -> list[Any]:
    cu = api()
    overlap, cooperative = cu.CUlaunchAttribute(), cu.CUlaunchAttribute()
    overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlap.value.programmaticStreamSerializationAllowed = 1
    cooperative.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    cooperative.value.cooperative = 1
    shapes = _cluster_shapes(kernel, kernel.fallback_cluster) if kernel.fallback_cluster else []
    return [overlap] * (kernel.overlaps_launch and may_overlap) + [cooperative] * kernel.cooperative + shapes


def _cluster_shapes(kernel: ir.Kernel, fallback_size: int) -> list[Any]:
    cu = api()
    fallback, preferred = cu.CUlaunchAttribute(), cu.CUlaunchAttribute()
    fallback.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    preferred.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
    for shape, x in (fallback.value.clusterDim, fallback_size), (preferred.value.preferredClusterDim, kernel.cluster):
        shape.x, shape.y, shape.z = x, 1, 1
    return [fallback, preferred]


def map_type(element: DType) -> str:
    """As the driver names it."""
    special = {tf32: "TFLOAT32", e2m1: "16U4_ALIGN16B"}
    return f"CU_TENSOR_MAP_DATA_TYPE_{special.get(element, f'UINT{8 * element.itemsize}')}"


def _encode(fields: ir.TensorMapFields) -> Any:
    cu = api()
    if walk := fields.walk:
        encode, steps = cu.cuTensorMapEncodeIm2col, (1, *walk.steps, 1)
        box = [list(walk.lower), list(map(int, walk.upper)), *fields.box]
    else:
        encode, steps = cu.cuTensorMapEncodeTiled, (1,) * len(fields.shape)
        box = [[cu.cuuint32_t(extent) for extent in fields.box]]
    return checked(
        encode(
            getattr(cu.CUtensorMapDataType, map_type(fields.element)),
            len(fields.shape),
            fields.address,
            [cu.cuuint64_t(extent) for extent in fields.shape],
            # The driver wants a list even for one mode, and then ignores it.
            [cu.cuuint64_t(stride) for stride in fields.byte_strides[1:] or (0,)],
            *box,
            [cu.cuuint32_t(step) for step in steps],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(
                cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{fields.swizzle}B' if fields.swizzle else 'NONE'}"
            ),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )


def _retargeter(encoded: Any, address: int) -> Callable[[int], None]:
    """A function that points a tensor map at another address.

    A map is opaque, but if the driver is seen to change only its first word, we write that word, ten times faster.
    """
    replace_address = api().cuTensorMapReplaceAddress
    words = memoryview((ctypes.c_uint8 * 128).from_address(encoded.getPtr())).cast("B").cast("Q")
    moved = address ^ 0x7FFF_FFFF_FFF0
    expected = [moved, *words[1:]]
    if not replace_address(encoded, moved)[0] and list(words) == expected:
        return partial(words.__setitem__, 0)
    return lambda address: checked(replace_address(encoded, address))


def _launcher(
    device: CudaDevice, function: Any, kernel: ir.Kernel, bound: dict[ir.Value, Any], may_overlap: bool
) -> Launch:
    """Pack everything once. A launch then rewrites only addresses and scalars, which the driver copies as it queues."""
    cu = api()
    grid = tuple(ir.evaluate(extent, bound) for extent in kernel.grid)
    if 0 in grid:
        return lambda stream, values: None
    configuration = _configuration(kernel, grid)
    if attributes := _attributes(kernel, may_overlap):
        configuration.attrs, configuration.numAttrs = attributes, len(attributes)

    maps = {value: _encode(value.fields(bound)) for value in kernel.parameters if isinstance(value, ir.TensorMap)}
    derived = [value for value in kernel.parameters if value not in maps and value not in kernel.arguments]
    slots = {value: 8 * i for i, value in enumerate(kernel.arguments + derived)}
    storage = ctypes.create_string_buffer(8 * len(slots))
    for value in derived:
        struct.pack_into(_SLOT_FORMATS[value.dtype], storage, slots[value], ir.evaluate(value, bound))
    pointers = np.array(
        [maps[p].getPtr() if p in maps else ctypes.addressof(storage) + slots[p] for p in kernel.parameters], np.uint64
    )
    parameters = pointers.ctypes.data if kernel.parameters else 0

    pack = struct.Struct("".join(_SLOT_FORMATS[value.dtype] for value in kernel.arguments)).pack_into
    retargets = [(_retargeter(maps[one], bound[one.tensor]), kernel.arguments.index(one.tensor)) for one in maps]
    launch_kernel, get_context = cu.cuLaunchKernelEx, cu.cuCtxGetCurrent
    primary, lock, last_stream = int(device.context), threading.Lock(), 0

    def launch(stream: int, values: Sequence[Any], _alive: object = (pointers, maps)) -> None:
        nonlocal last_stream
        with lock if int(get_context()[1] or 0) == primary else _in_context(device, lock):
            try:
                pack(storage, 0, *values)
            except OverflowError:  # beyond f32, where a cast gives infinity
                pack(storage, 0, *(represent(x, a.dtype) for x, a in zip(values, kernel.arguments, strict=True)))
            for retarget, index in retargets:
                retarget(values[index])
            if stream != last_stream:
                configuration.hStream = last_stream = stream
            if (result := launch_kernel(configuration, function, parameters, 0))[0]:
                checked(result)

    return launch


@contextmanager
def _in_context(device: CudaDevice, lock: AbstractContextManager[Any]) -> Iterator[None]:
    with device.current(), lock:
        yield


def _launch_with_logs(
    device: CudaDevice, function: Any, program: Program, bound: dict[ir.Value, Any], stream: int, values: Sequence[Any]
) -> None:
    """For a kernel that prints or is in debug mode: launch it with logs of its own, wait for it, and read them."""
    kernel, watchdog = program.kernel, program.watchdog
    with device.current() as cu, ExitStack() as stack:
        if checked(cu.cuStreamIsCapturing(stream)) != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            way_out = "remove its `print`" if kernel.messages else "turn off `debug` and WARPSMITH_DEBUG"
            raise RuntimeError(
                f"{kernel.name} cannot be captured in a CUDA graph, as the host must wait for it and read its log. "
                f"Launch it outside the capture, or {way_out}"
            )
        logs = {}
        if watchdog:
            kernel, logs[watchdog.log] = watchdog.kernel, stack.enter_context(watchdog.watching(bound))
        if kernel.messages:
            logs[kernel.log] = stack.enter_context(printed(kernel, bound))
        addresses = {parameter: stack.enter_context(log.on_gpu(stream)) for parameter, log in logs.items()}
        _launcher(device, function, kernel, bound | addresses, may_overlap=True)(stream, values)
        checked(cu.cuStreamSynchronize(stream))
