"""What runs when an XLA program reaches one of our calls. It is on XLA's thread, and must not use JAX."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any

from ...runtime.cuda import gpu
from ...runtime.frameworks import Device
from . import ffi
from .buffers import Buffer, Memory, run
from .calls import Call, Operand
from .rehearsal import rehearse

TARGET = "warpsmith"


@dataclass
class _Job:
    call: Call
    operands: tuple[Operand, ...]
    result_order: list[int]
    """That in which the function allocates them."""
    ready: dict[Device, Callable[[], Any]] = field(default_factory=dict)

    def __call__(self, device: Device) -> None:
        if device not in self.ready:
            self.ready[device] = self.call.on(device, self.operands)
        self.ready[device]()


_JOBS: dict[str, _Job] = {}
"""None is ever dropped, as an executable may outlive everything that we could watch."""


def enrol(call: Call, operands: tuple[Operand, ...], device: Device) -> tuple[str, list[Buffer]]:
    """Get ready for a call, and give the name by which a program asks for it, and its results.

    The name is a hash of the call, so a program from JAX's persistent cache means the same by it as this process does.
    """
    results = rehearse(call, operands, device).buffers
    slots: list[Any] = [x.slot for x in results]
    digest = sha256(repr((call.tree, call.spelling, call.simulator, operands)).encode()).hexdigest()
    name = f"{call.function.__name__}-{digest[:32]}"
    allocated = (i for i, slot in enumerate(slots) if slot not in range(len(operands)))
    _JOBS.setdefault(name, _Job(call, operands, sorted(allocated, key=slots.__getitem__)))
    return name, results


def _execute(frame: ffi.Frame, device: Device | None, stream: int) -> None:
    if not (job := _JOBS.get(frame.attribute)):
        raise LookupError("this program was lowered by another process; lower the same function in this one first")
    results = [frame.results[i] for i in reversed(job.result_order)]
    memory = Memory(frame.operands, lambda size: results.pop() if results else frame.borrow(size), stream)
    run(partial(job, device or job.call.simulator), memory)


def _on_gpu(frame: ffi.Frame) -> None:
    _execute(frame, gpu(frame.gpu_index()), frame.stream())


def _on_host(frame: ffi.Frame) -> None:
    """XLA has the CPU flush subnormal numbers to zero, and the simulator needs them."""
    xlas = _float_environment()
    _C.fesetenv(_USUAL_FLOATS)
    try:
        _execute(frame, None, 0)
    finally:
        _C.fesetenv(xlas)


def _float_environment() -> Any:
    _C.fegetenv(environment := ctypes.create_string_buffer(256))
    return environment


_C = ctypes.CDLL(None)
_USUAL_FLOATS = _float_environment()
ffi.register(TARGET, "cpu", _on_host)
ffi.register(TARGET, "CUDA", _on_gpu)
