"""Cluster launch control, from sm_100 on: a running cluster takes over the work of one that has not started."""

from ..atoms import launch_control
from ..atoms.launch_control import ANSWER_BYTES
from ..dtypes import u64
from .barriers import Mbarrier
from .tensor import Tensor
from .tracer import current, error
from .values import Value, call

__all__ = ["ANSWER_BYTES", "cancelled_block", "try_cancel"]


def try_cancel(answer: Tensor, barrier: Mbarrier) -> None:
    """For one thread of a cluster. `answer` is two u64 in shared memory, which every block of the cluster gets, with
    `ANSWER_BYTES` on its `barrier`. Once a block has seen a request fail, it may make no other."""
    if (arch := current().kernel.arch).cc < 100:
        raise error(f"cluster launch control needs sm_100 or later, and this is {arch.name}")
    if answer.space != "shared" or answer.dtype is not u64:
        raise error("`answer` must be two u64 in shared memory")
    call(launch_control.try_cancel, answer.address, barrier.address)


def cancelled_block(answer: Tensor) -> Value:
    """The index of the first block of the cluster that was cancelled, or -1 if none was."""
    first: Value = call(launch_control.query_cancel, answer.load(0, 2))
    return first
