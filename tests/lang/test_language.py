"""What kernels mean. Each runs on the simulator and, through the emitter, on the GPU."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import bf16, f32, run
from warpsmith import dtypes
from warpsmith.lang import (
    as_long_as,
    block_index,
    ceil_div,
    join,
    launch,
    loop,
    on_host,
    otherwise,
    registers,
    shared,
    sync_block,
    thread_index,
    unrolled,
    variable,
    when,
    where,
)
from warpsmith.layout import Layout

THREADS = np.arange(64)


def per_thread(device, body, results=1):
    """What `body(thread)` returns in each of 64 threads. The kernel must compile cleanly too."""

    @ws.jit
    def kernel(out):
        launch(blocks=1, threads=64)
        for i, value in enumerate(body(thread_index())):
            out[i, thread_index()] = value

    out = np.zeros((results, 64), np.int32)
    binary = kernel.program(out).binary
    assert "warning" not in binary.log and binary.resources.local_bytes == 0
    return run(device, kernel, out)[0]


@ws.jit
def axpy(alpha, x, y, *, block=128):
    launch(blocks=ceil_div(x.shape[0], block), threads=block)
    i = block_index() * block + thread_index()
    with when(i < x.shape[0]):
        y[i] = (alpha * x[i].to(dtypes.f32) + y[i]).to(y.dtype)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_sizes_and_scalars_are_run_time_arguments(device, count):
    x, y = np.arange(300).astype(bf16), np.ones(300, f32)
    placed = device.put(y.copy())
    axpy(count / 4, device.put(x)[:count], placed[:count])
    np.testing.assert_array_equal(device.get(placed), y + (np.arange(300) < count) * count / 4 * x.astype(float))
    assert len(axpy.programs) == 1


def test_loops_and_branches_diverge(device):
    def collatz(thread):
        x, steps = variable(thread + 1), variable(0)
        for _ in loop(thread % 7, 40, thread % 3 + 1):
            with when(x != 1):
                with when(x % 2 == 0):
                    x.set(x // 2)
                with otherwise():
                    x.set(3 * x + 1)
                steps += 1
        return x, steps

    def expected(thread):
        x, steps = thread + 1, 0
        for _ in range(thread % 7, 40, thread % 3 + 1):
            if x != 1:
                x, steps = 3 * x + 1 if x % 2 else x // 2, steps + 1
        return x, steps

    np.testing.assert_array_equal(per_thread(device, collatz, 2).T, [expected(t) for t in range(64)])


def test_a_read_keeps_the_value_of_its_moment(device):
    def body(thread):
        x, total, limit = variable(thread), variable(0), variable(3)
        held = [x + 0, x * 2]  # in a list, so that they have no names and may be inlined
        for _ in loop(limit):
            limit += 1
            x += 5
            total += held[1]
        return held[0], total, x

    np.testing.assert_array_equal(per_thread(device, body, 3), [THREADS, 6 * THREADS, THREADS + 15])


def test_an_array_may_be_assigned_a_view_of_itself(device):
    def body(thread):
        x = variable(join(thread + i for i in range(4)))
        x.set(x.view(Layout((2, 2), (2, 1))))
        x.set(x - x[0])
        x[2] = x[0:2] + 10
        return list(x)

    np.testing.assert_array_equal(per_thread(device, body, 4)[:, 9], [0, 2, 10, 12])


def test_registers_take_unrolled_indices_and_broadcast(device):
    def body(thread):
        x = registers(dtypes.i32, 6, fill=1)
        for i in unrolled(3):
            x[2 * i] = x.chunk(i, 2) * (thread + i)
        return list(where(x[1::2] > 9, x[::2], -1))

    columns = THREADS + np.arange(3)[:, None]
    np.testing.assert_array_equal(per_thread(device, body, 3), np.where(columns > 9, columns, -1))


def test_precedence_and_literals_survive_printing(device):
    def body(t):
        wide = t.to(dtypes.i64)
        return (
            t - (t - 3) - -(-t),  # noqa: B002
            100 // (t // 8 + 1) * 2,
            1 << (t & 3) + 1,
            (t - 40) // 7 * 100 + (t - 40) % 7,
            where(t > 3, where(t > 9, 1, 2), 3) + ((t > 1) ^ (t > 5)),
            (1 << wide % 62) >> 31,
            t + -(2**31),
            (t.to(dtypes.f32) * -1.5 - float("-inf") > 0) * 7,
        )

    t, truncated = THREADS, np.trunc((THREADS - 40) / 7)
    expected = [3 - t, 100 // (t // 8 + 1) * 2, 1 << (t & 3) + 1, truncated * 93 + t - 40]
    expected += [
        np.where(t > 3, np.where(t > 9, 1, 2), 3) + ((t > 1) ^ (t > 5)),
        (1 << t % 62) >> 31,
        t - 2**31,
        t * 0 + 7,
    ]
    np.testing.assert_array_equal(per_thread(device, body, 8), expected)


def test_tiles_slices_and_swizzles(device):
    @ws.jit
    def transpose(x, out):
        launch(blocks=(x.shape[0] // 32, on_host(x.shape[1] // 32)), threads=32)
        lane, staging = thread_index(), shared(dtypes.f32, (32, 32), swizzle=128)
        source = x.tile((32, 32), (block_index(0), block_index(1)))
        target = out.tile((32, 32), (block_index(1), block_index(0)))
        for row in loop(32):
            staging[row, lane] = source[row, :][lane]
        sync_block()
        for row in loop(32):
            target[row, lane] = staging[:, row][lane]

    x = np.arange(64 * 96, dtype=f32).reshape(64, 96)
    np.testing.assert_array_equal(run(device, transpose, x, np.zeros((96, 64), f32))[1], x.T)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((1.0, 2.0, 3.0), "needs an array"), ((1.0, "x", np.ones(1, f32)), "`x` must be"), ((1.0,), "missing")],
)
def test_bad_calls(arguments, message):
    with pytest.raises(TypeError, match=message):
        axpy(*arguments)


def test_each_lane_leaves_a_while_loop_in_its_own_time(device):
    @ws.jit
    def odd_parts(x):
        launch(blocks=1, threads=32)
        number = variable(x[thread_index()])
        is_even = variable(number % 2 == 0)
        for _ in as_long_as(is_even):
            number.set(number // 2)
            is_even.set(number % 2 == 0)
        x[thread_index()] = number

    x = np.arange(1, 33, dtype=np.int32) * 3
    np.testing.assert_array_equal(run(device, odd_parts, x)[0], x // (x & -x))
