"""What each of two ranks runs."""

import copy
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import conv1d, gelu, silu

import warpsmith as ws
from tests.integrations.tensors import as_tuple, assert_close, check_gradients, ends, normal
from tests.support import Host

M, N, K = 11, 24, 32
WHOLE = Replicate()


def check(mesh, ours, reference, arrays, expected, moves=0):
    """`arrays` maps shapes to placements. `moves` counts the collectives of the forward call."""

    def sharded(*whole):
        given = [from_whole(x, mesh, placement) for x, placement in zip(whole, arrays.values(), strict=True)]
        with CommDebugMode() as watching:
            results = as_tuple(ours(*given))
        assert [x.placements[0] for x in results] == expected and watching.get_total_counts() == moves
        return [x.full_tensor() for x in results]

    check_gradients(sharded, reference, *(normal(Host(), *shape) for shape in arrays), tolerance=2e-2)


def from_whole(x, mesh, placement):
    return DTensor.from_local(x, mesh, [WHOLE]).redistribute(mesh, [placement])


def a_parallel_model_trains_with_one_sum(mesh):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(K, 48), torch.nn.GELU(), torch.nn.Linear(48, N)).bfloat16()
    exact, x = copy.deepcopy(ours).double(), normal(Host(), 2, M, K, wants=False)
    parallelize_module(ws.nn.swap_linears(ours), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    with CommDebugMode() as watching:
        y = ours(x) + 0
    assert watching.get_total_counts() == 1 and ours[2].weight.to_local().shape == (N, 24)
    assert_close(y, exact(x.double()))
    y.square().sum().backward()
    exact(x.double()).square().sum().backward()
    for own, wanted in zip(ours.parameters(), exact.parameters(), strict=True):
        assert_close(own.grad.full_tensor(), wanted.grad, 2e-2)
    return ours, x, y


def it_compiles_whole(mesh):
    ours, x, y = a_parallel_model_trains_with_one_sum(mesh)
    assert torch.equal(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), y)


def each_axis_can_be_cut(mesh):
    def layer(a, b, bias):
        return ws.matmul(a, b, bias=bias, activation="gelu")

    def reference(a, b, bias):
        return gelu(a @ b + bias)

    check(mesh, layer, reference, {(M, K): WHOLE, (K, N): Shard(1), (N,): Shard(0)}, [Shard(1)])
    check(mesh, layer, reference, {(M, K): Shard(0), (K, N): WHOLE, (N,): WHOLE}, [Shard(0)])
    check(mesh, layer, reference, {(2, M, K): Shard(0), (K, N): WHOLE, (M, 1): WHOLE}, [Shard(0)])
    # An activation needs the whole sum.
    check(mesh, layer, reference, {(M, K): Shard(1), (K, N): Shard(0), (N,): WHOLE}, [WHOLE], moves=2)


def sums_wait(mesh):
    def tail(v, c):
        return 2 * v - c, v.sum(-1)

    def ours(a, b, c):
        return ws.matmul(a, b, epilogue=lambda v: tail(v, c))

    for a, b, expected in (
        (Shard(1), Shard(0), [Partial(), Partial()]),
        (WHOLE, Shard(1), [Shard(1), Partial()]),
        (Shard(0), WHOLE, [Shard(0), Shard(0)]),
    ):
        check(mesh, ours, lambda a, b, c: tail(a @ b, c), {(M, K): a, (K, N): b, (M, N): WHOLE}, expected)


def experts_are_cut_across_their_width(mesh):
    offsets, spans = ends(Host(), 4, M), (slice(4), slice(4, M))

    def ours(x, gate, down):
        return ws.grouped_matmul(ws.gated_matmul(x, gate, gate * 2, offsets=offsets), down, offsets)

    def reference(x, gate, down):
        return torch.cat([(silu(x[s] @ gate[g]) * (x[s] @ gate[g] * 2)) @ down[g] for g, s in enumerate(spans)])

    check(mesh, ours, reference, {(M, K): WHOLE, (2, K, 48): Shard(2), (2, 48, N): Shard(1)}, [Partial()])


def convolutions_are_cut_across_images_and_channels(mesh):
    def ours(x, w, bias, scale):
        return ws.conv1d(x, w, bias, groups=x.shape[1] // w.shape[1], input_scale=scale)

    def reference(x, w, bias, scale):
        return conv1d(x * scale[:, None], w, bias, groups=x.shape[1] // w.shape[1])

    for x, w, channels, expected, moves in (
        (Shard(0), WHOLE, 16, Shard(0), 0),
        (Shard(1), Shard(1), 16, Partial(), 0),
        (Shard(2), Shard(0), 8, WHOLE, 2),  # pixels and groups are gathered
    ):
        arrays = {(3, 16, 6): x, (32, channels, 3): w, (32,): WHOLE, (16,): WHOLE}
        check(mesh, ours, reference, arrays, [expected], moves)
    shape, gradients = (32, 16, 3), (ws.conv_wgrad, torch.nn.grad.conv1d_weight)
    ours, reference = (lambda x, dy, f=f: f(x, shape, dy) for f in gradients)
    check(mesh, ours, reference, {(3, 16, 6): WHOLE, (3, 32, 4): Shard(1)}, [Shard(0)])


def what_cannot_be_sharded_is_refused(mesh):
    plain = normal(Host(), K, K, wants=False)
    x = distribute_tensor(plain, mesh, [Shard(0)])
    for message, call in {
        "`b` must be a DTensor": lambda: ws.matmul(x, plain),
        "`a` must be a DTensor": lambda: ws.matmul(plain, x),
        "no `out`": lambda: ws.matmul(x, x, out=x),
        "K differs": lambda: ws.matmul(x, x[:, :8].T),
        r"`b\.quantized` is beside a DTensor": lambda: ws.matmul(x, ws.quantize(plain, "fp8").T),
        "ws.quantize takes no DTensor": lambda: ws.quantize(x, "fp8"),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def run(rank, file, names):
    dist.init_process_group("gloo", f"file://{file}", timedelta(seconds=120), world_size=2, rank=rank)
    for name in names:
        globals()[name](DeviceMesh("cpu", [0, 1]))
    dist.destroy_process_group()
