"""The launch, a thread's place in it, and how threads meet."""

from .. import ir
from ..arch import MAX_THREADS, WARP, Arch
from ..atoms import sync, threads
from ..dtypes import i32
from .host import require_host
from .tracer import current, error
from .values import Index, Value, call, join, operand


def launch(
    *,
    blocks: Index | tuple[Index, ...],
    threads: int | None = None,
    cluster: int = 1,
    fallback_cluster: int | None = None,
    blocks_per_sm: int | None = None,
    cooperative: bool = False,
) -> None:
    """Say how the kernel is launched. `blocks` may depend on the arguments; a kernel with roles needs no `threads`.

    With `fallback_cluster`, from sm_100 on, a cluster that finds no room runs as several of that size.
    With `blocks_per_sm`, the compiler takes all the registers that leave room for so many blocks, and no more.
    With `cooperative`, all blocks run at once and may wait for each other. There can be up to `resident_blocks()`.
    """
    kernel = current().kernel
    grid = blocks if isinstance(blocks, tuple) else (blocks,)
    if not 1 <= len(grid) <= 3:
        raise error(f"`blocks` has one to three axes, not {len(grid)}")
    if threads is not None and not (isinstance(threads, int) and threads in range(WARP, MAX_THREADS + 1, WARP)):
        raise error(f"`threads` must be a multiple of {WARP} up to {MAX_THREADS}, not {threads!r}")
    if not isinstance(cluster, int) or not 1 <= cluster <= kernel.arch.max_cluster:
        raise error(f"`cluster` must be 1 to {kernel.arch.max_cluster} on {kernel.arch.name}, not {cluster!r}")
    if fallback_cluster is not None:
        if kernel.arch.cc < 100:
            raise error(f"`fallback_cluster` needs sm_100 or later, and this is {kernel.arch.name}")
        if fallback_cluster not in range(1, cluster) or cluster % fallback_cluster:
            raise error(f"`fallback_cluster` must be a proper divisor of {cluster}, not {fallback_cluster!r}")
    if blocks_per_sm is not None and not (isinstance(blocks_per_sm, int) and blocks_per_sm > 0):
        raise error(f"`blocks_per_sm` must be a positive Python int, not {blocks_per_sm!r}")
    kernel.grid = tuple(require_host(operand(extent, i32), "`blocks`") for extent in (*grid, 1, 1)[:3])
    kernel.threads, kernel.cluster, kernel.blocks_per_sm = threads or 0, cluster, blocks_per_sm
    kernel.cooperative, kernel.fallback_cluster = bool(cooperative), fallback_cluster


def target() -> Arch:
    """What the kernel is being traced for."""
    return current().kernel.arch


def resident_blocks() -> Value:
    """How many blocks of this kernel the device holds at once, in whole clusters: the grid of a persistent kernel."""
    return Value(current().kernel.resident_blocks)


def _index(atom: ir.Atom, name: str) -> Value:
    tracer = current()
    if name not in tracer.indices:
        value = ir.Value(i32, name=name)
        tracer.kernel.body.insert(len(tracer.indices), ir.Call(atom, (), value))
        tracer.indices[name] = value
        tracer.provide(value)
    return Value(tracer.indices[name])


def thread_index() -> Value:
    return _index(threads.thread_index, "thread")


def warp_index() -> Value:
    return _index(threads.warp_index, "warp")


def lane_index() -> Value:
    return _index(threads.lane_index, "lane")


def block_index(axis: int = 0) -> Value:
    return _index(threads.block_index(axis), ("block", "block_y", "block_z")[axis])


def block_count(axis: int = 0) -> Value:
    return _index(threads.block_count(axis), ("blocks", "blocks_y", "blocks_z")[axis])


def cluster_rank() -> Value:
    """This block's place in its cluster."""
    return _index(threads.cluster_rank, "rank")


def cluster_size() -> Value:
    """The blocks in this one's cluster, which varies in a launch that has a `fallback_cluster`."""
    return _index(threads.cluster_size, "cluster_size")


def elect_one() -> Value:
    """True in one lane of the warp, and always the same one. All lanes must call it."""
    elected: Value = call(threads.elect_one)
    return elected


def shuffle(value: Value, lane: Index) -> Value:
    """`value` as lane `lane` holds it."""
    return _exchange(threads.shuffle(value.dtype), value, lane)


def shuffle_xor(value: Value, mask: Index) -> Value:
    """`value` as the lane whose number is ours XOR `mask` holds it."""
    return _exchange(threads.shuffle_xor(value.dtype), value, mask)


def _exchange(atom: ir.Atom, value: Value, partner: Index) -> Value:
    if value.is_array:
        return join([_exchange(atom, element, partner) for element in value])
    exchanged: Value = call(atom, value, partner)
    return exchanged


def sync_warp() -> None:
    call(sync.sync_warp)


def sync_warpgroup() -> None:
    call(sync.sync_warpgroup, 1 + warp_index() // 4)


def sync_block() -> None:
    call(sync.sync_block)


def sync_cluster(*, relaxed: bool = False) -> None:
    """With `relaxed` it orders no memory but what `fence_mbarrier_init` published, and spares a device-wide fence."""
    call(sync.sync_cluster_relaxed if relaxed else sync.sync_cluster)


def fence_proxy_async() -> None:
    """Order this thread's writes to shared memory before later reads of it by TMA or wgmma."""
    call(sync.fence_proxy_async)


def scheduling_fence() -> None:
    """Stop ptxas from hoisting later arithmetic above this point, which it may do until registers spill."""
    call(sync.scheduling_fence)


def wait_for_previous_kernel() -> None:
    """Let all above overlap the tail of the stream's previous kernel. No thread may touch global memory before it.

    Before sm_90 launches never overlap, and it does nothing.
    """
    if current().kernel.arch.cc < 90:
        return
    current().kernel.overlaps_launch = True
    call(sync.griddepcontrol_wait)
    call(sync.griddepcontrol_launch_dependents)
