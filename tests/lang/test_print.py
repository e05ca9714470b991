"""Device print. Each expected text is checked on both devices, so they agree to the character."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import f32, run
from warpsmith import dtypes, lang
from warpsmith.atoms.convert import CUDA_TYPES
from warpsmith.lang import Mbarriers, block_index, launch, loop, role, shared, sync_block, thread_index, when
from warpsmith.lang.printing import print
from warpsmith.layout import Layout

X = np.arange(64, dtype=f32).reshape(8, 8)


@pytest.fixture
def printed(device, capsys):
    """The lines that `body` prints, as a kernel of one array."""

    def lines(body, array=X, blocks=1, threads=32):
        @ws.jit
        def kernel(x):
            launch(blocks=blocks, threads=threads)
            body(x)

        run(device, kernel, array)
        return capsys.readouterr().out.splitlines()

    return lines


def program_of(body, array=X):
    @ws.jit
    def kernel(x):
        launch(blocks=1, threads=32)
        body(x)

    return kernel.program(array)


def test_messages_come_by_block_then_thread_then_program_order(printed):
    def body(x):
        print("start")
        for step in loop(thread_index() % 3):
            with when(step == 0):
                print("first", step)
            with lang.otherwise():
                print("later", step)
        sync_block()
        print("end", block_index() * 100 + thread_index())

    assert printed(body, blocks=5, threads=96) == [
        f"[block {block}, thread {thread}] {text}"
        for block in range(5)
        for thread in range(96)
        for text in ["start", *["first 0", "later 1"][: thread % 3], f"end {block * 100 + thread}"]
    ]


def test_roles_print(printed):
    def body(x):
        with role("producer", warps=1):
            print("producer", thread=lang.elect_one())
        with role("consumer", warps=2):
            print("consumer", lang.warp_index(), thread=lang.lane_index() == 0)

    assert printed(body, threads=None) == [
        "[block 0, thread 0] producer",
        "[block 0, thread 32] consumer 1",
        "[block 0, thread 64] consumer 2",
    ]


def test_filters(printed):
    def body(x):
        print("index", thread=7, block=4)
        print("range", thread=range(30, 1000), block=range(1))
        print("step", thread=range(9, 0, -4), block=1)
        print("run-time", thread=block_index(2) + 2, block=(block_index(0) == 1) & (block_index(1) == 2))
        print("nobody", thread=range(0))
        print("nobody", block=False)

    assert printed(body, blocks=(2, 3, 2)) == [
        "[block (0, 0, 0), thread 30] range",
        "[block (0, 0, 0), thread 31] range",
        "[block (1, 0, 0), thread 1] step",
        "[block (1, 0, 0), thread 5] step",
        "[block (1, 0, 0), thread 9] step",
        "[block (0, 2, 0), thread 7] index",
        "[block (1, 2, 0), thread 2] run-time",
        "[block (1, 2, 1), thread 3] run-time",
    ]


@pytest.mark.parametrize("dtype", CUDA_TYPES, ids=lambda dtype: dtype.name)
def test_every_register_type(printed, dtype):
    if dtype in (dtypes.e4m3, dtypes.e8m0):
        numbers = [0.5, np.nan, 256.0]
    elif dtype.is_float:
        numbers = [-1.5, np.inf, np.nan, -0.0, 2048.0]
    else:
        numbers = [True, False, True] if dtype is dtypes.boolean else [(i := np.iinfo(dtype.numpy)).min, i.max, 5]

    def body(x):
        values = lang.join(lang.constant(number, dtype) for number in numbers)
        print(thread_index() == 1, values[0], values, (thread_index() * 4).to(dtype), thread=1)

    four = 4.0 if dtype.is_float else True if dtype is dtypes.boolean else 4
    assert printed(body) == [f"[block 0, thread 1] True {numbers[0]} {numbers} {four}"]


def test_python_values_containers_and_formats(printed):
    def body(x):
        third = x[0, 1] / 3
        print(None, Layout(4, 2), {"a": 1}, x.shape, [third, ("b", third.to(dtypes.f64))], (1, "c"), thread=0)
        print("x=", third, sep="", format=".2f", thread=0)
        print(thread_index() + 255, 255, format="#x", thread=0)
        print(thread=0)

    assert printed(body) == [
        "[block 0, thread 0] None 4:2 {'a': 1} (8, 8) [0.33333334, (b, 0.3333333432674408)] (1, 'c')",
        "[block 0, thread 0] x=0.33",
        "[block 0, thread 0] 0xff 255",
        "[block 0, thread 0]",
    ]


def test_a_variable_is_printed_as_it_stands(printed):
    def body(x):
        total = lang.registers(dtypes.f32, 4, 0.0)
        for row in loop(2):
            total += x.load((row, 0), 4)
            print(total, total[::2], thread=0)

    assert printed(body) == [
        "[block 0, thread 0] [0.0, 1.0, 2.0, 3.0] [0.0, 2.0]",
        "[block 0, thread 0] [8.0, 10.0, 12.0, 14.0] [8.0, 12.0]",
    ]


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_a_shared_tile_is_read_through_its_layout_and_swizzle(printed, swizzle):
    def body(x):
        tile = shared(dtypes.f16, Layout((16, 64), (64, 1)), swizzle=swizzle)
        for i in loop(thread_index(), 1024, 32):
            tile[i // 64, i % 64] = i.to(dtypes.f16)
        sync_block()
        print("tile", tile, "done", thread=3, format=".0f")

    rows = ["  " + " ".join(f"{64 * row + column:4}" for column in range(64)) for row in range(16)]
    assert printed(body) == ["[block 0, thread 3] tile", *rows, " done"]


def test_global_tiles_of_any_rank(printed):
    def body(x):
        print(x.tile((2, 2), (1, 0)), thread=0)
        print(x.at(Layout(3, 9)), thread=0)
        print(x.at(Layout((1, (2, 2), 2), (0, (1, 8), 32))), thread=0)

    assert printed(body, X.astype(np.int32)) == [
        *["[block 0, thread 0]", "  16 17", "  24 25"],
        *["[block 0, thread 0]", "   0  9 18"],
        *["[block 0, thread 0]", "  [:, :, 0]", "   0  1  8  9", "  [:, :, 1]", "  32 33 40 41"],
    ]


def test_a_tile_of_a_type_that_registers_cannot_hold(printed):
    lines = printed(lambda x: print(x.tile((1, 3), (0, 0)), thread=0), (X / 4).astype(dtypes.e4m3.numpy))
    assert lines == ["[block 0, thread 0]", "   0.0 0.25  0.5"]


def test_each_launch_has_a_log_of_its_own(device, capsys):
    @ws.jit
    def kernel(x, blocks):
        launch(blocks=blocks, threads=32)
        print(blocks, thread=0, block=0)

    for blocks in (1, 0, 2):
        run(device, kernel, X, blocks)
    assert capsys.readouterr().out == "[block 0, thread 0] 1\n[block 0, thread 0] 2\n"


def test_a_full_log_drops_whole_messages_and_says_so(printed, monkeypatch):
    def body(x):
        print(lang.registers(dtypes.i64, 30, thread_index()))  # 256 bytes

    monkeypatch.setenv("WARPSMITH_LOG_MIB", "1")
    *kept, notice = printed(body, blocks=33, threads=128)
    assert len(set(kept)) == 4096
    assert set(kept) < {f"[block {block}, thread {i}] {[i] * 30}" for block in range(33) for i in range(128)}
    assert "128 message(s) were dropped" in notice and "WARPSMITH_LOG_MIB=2" in notice


@pytest.mark.parametrize("size", ["0", "-1", "1.5", "lots", "99999"])
def test_a_bad_log_size_is_refused(printed, monkeypatch, size):
    monkeypatch.setenv("WARPSMITH_LOG_MIB", size)
    with pytest.raises(ValueError, match="WARPSMITH_LOG_MIB must be a whole number from 1 to 4096"):
        printed(lambda x: print())


def test_whole_messages_outlive_a_fault_in_the_simulator(capsys):
    @ws.jit
    def kernel(x):
        launch(blocks=1, threads=32)
        print("before", thread=0)
        print("half written", x.tile((4, 4), (2, 0)), thread=0)

    with pytest.raises(ws.SimulationError, match="out-of-bounds"):
        kernel(X)
    assert capsys.readouterr().out == "[block 0, thread 0] before\n"


def test_messages_outlive_a_deadlock_in_the_simulator(capsys):
    @ws.jit
    def kernel(x):
        launch(blocks=1, threads=32)
        full = Mbarriers(1)
        with when(thread_index() == 0):
            full[0].init(1)
            print("waiting")
            full[0].wait(0)

    with pytest.raises(ws.DeadlockError):
        kernel(X)
    assert capsys.readouterr().out == "[block 0, thread 0] waiting\n"


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_side_stream_prints_and_a_graph_capture_is_refused(capsys):
    import torch

    @ws.jit
    def kernel(x):
        launch(blocks=1, threads=32)
        print(x[0], thread=0)

    with torch.cuda.stream(torch.cuda.Stream()):
        kernel(x := torch.full((4,), 7, device="cuda"))
    assert capsys.readouterr().out == "[block 0, thread 0] 7\n"
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        with pytest.raises(RuntimeError, match=r"cannot be captured in a CUDA graph.*remove its `print`"):
            kernel(x)


def test_every_kind_of_item_compiles_and_no_text_reaches_the_source():
    def body(x):
        scalars = [thread_index().to(dtype) for dtype in CUDA_TYPES]
        print('"); secret', *scalars, *(lang.join([one] * 3) for one in scalars), x.tile((2, 2), (0, 0)), sep="secret")

    program = program_of(body)
    assert "secret" not in program.source
    assert program.binary.resources.local_bytes == 0 and "warning" not in program.binary.log


def test_a_kernel_that_does_not_print_has_no_log():
    assert "log" not in program_of(lambda x: x.store((0, 0), x[0, 1])).source


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: print(x), r"shape of `x` is not known at compile time.*x\.tile"),
        (lambda x: print(x.tile((2048, 2048), (0, 0))), "4194304 elements"),
        (lambda x: print(shared(dtypes.e2m1, 8)), "4-bit elements"),
        (lambda x: print(thread="0"), "`thread` must be an index, a range or a run-time condition"),
        (lambda x: print(block=x[0, 0]), "`block` must be an index"),
        (lambda x: print(thread=32), "`thread` is 32, and threads count from 0 to 31"),
        (lambda x: print(block=-1), "blocks count from 0"),
        (lambda x: print(x[0, 0], format="x"), "`format` 'x' does not suit f32"),
        (lambda x: print(sep=None), "`sep` must be a string"),
    ],
)
def test_bad_arguments_are_refused_at_the_users_line(body, message):
    with pytest.raises(ws.TraceError, match=message) as caught:
        program_of(body)
    assert "test_print.py" in str(caught.value)
