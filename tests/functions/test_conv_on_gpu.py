"""What only a real card can show of the convolutions: streams, graphs, memory, and sizes past the simulator."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import torch

import warpsmith as ws
from tests.convolutions import DIRECTIONS, Case
from tests.forcing import on_card
from tests.support import assert_exact, f16

pytestmark = pytest.mark.gpu
SMALL = Case(4, 64, 64, (14, 14), (3, 3), 2, 1)


def whole(n, c, *spatial, last=True):
    x = torch.empty(*((n, *spatial, c) if last else (n, c, *spatial)), device="cuda", dtype=torch.bfloat16)
    return (x.movedim(-1, 1) if last else x).random_(-3, 4)


def operands(case, direction, last=True):
    return [whole(*shape, last=last) for shape in case.operand_shapes(direction)]


def exact(case, direction, a, b):
    """By torch's own float64 kernels, since cuDNN may pick an algorithm that rounds."""
    (source, weight, _), rank, a, b = case.shapes, len(case.image), a.double().contiguous(), b.double().contiguous()
    with torch.backends.cudnn.flags(enabled=False):
        if direction == "fprop":
            return getattr(torch, f"conv{rank}d")(a, b, None, *case[5:]).bfloat16()
        if direction == "dgrad":
            return getattr(torch.nn.grad, f"conv{rank}d_input")(source, b, a, *case[5:]).bfloat16()
        return getattr(torch.nn.grad, f"conv{rank}d_weight")(a, weight, b, *case[5:]).bfloat16()


@pytest.mark.parametrize("last", [True, False], ids=["channels_last", "channels_first"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "case",
    [
        Case(64, 3, 64, (224, 224), (7, 7), 2, 3),
        Case(64, 128, 128, (56, 56), (3, 3), padding=1),
        Case(64, 256, 512, (55, 57), (1, 1), 2),
        Case(33, 520, 264, (15, 13), (3, 3), 2, 1),
        Case(32, 256, 256, (28, 28), (3, 3), padding=1, groups=32),
        Case(32, 96, 96, (56, 56), (7, 7), padding=3, groups=96),
        Case(16, 80, 384, (3000,), (3,), padding=2, dilation=2),
        Case(2, 64, 128, (16, 40, 40), (3, 3, 3), (1, 2, 2), 1),
    ],
    ids=str,
)
def test_whole_layers_take_little_memory_besides_a_repack(case, direction, last):
    a, b = operands(case, direction, last)
    torch.cuda.reset_peak_memory_stats()
    result = case.run(direction, a, b)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert torch.equal(result, exact(case, direction, a, b))
    may_repack = not last or case.channels % 8
    assert scratch <= (64 << 20) + may_repack * 1.5 * (a.nbytes + b.nbytes)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_offsets_past_32_bits():
    """One test, so that parallel workers do not each take 13 GB."""
    for direction, (cc, groups, last) in product(
        DIRECTIONS, [(90, 1, True), (80, 1, True), (90, 1, False), (90, 64, True)]
    ):
        with on_card(cc):
            check_the_last_images(Case(8200, 64, 64, (64, 64), (3, 3), padding=1, groups=groups), direction, last)


def check_the_last_images(case, direction, last):
    (a, b), few = operands(case, direction, last), case._replace(batch=4)
    assert a[:-4].numel() > 2**31
    if direction == "wgrad":
        a[:-4] = 0
        assert torch.equal(case.run(direction, a, b), exact(few, direction, a[-4:], b[-4:]))
    else:
        assert torch.equal(case.run(direction, a, b)[-4:], exact(few, direction, a[-4:], b))


@pytest.mark.slow
@pytest.mark.parametrize(("cc", "groups"), [(90, 1), (80, 1), (90, 64)])
def test_images_and_rows_that_lie_2_to_the_31_apart(cc, groups):
    case = SMALL._replace(batch=2, stride=1, groups=groups)
    (x, w), memory = operands(case, "fprop"), torch.zeros(2**31 + 2**20, device="cuda", dtype=torch.bfloat16)
    expected, apart = exact(case, "fprop", x, w), memory.as_strided(x.shape, (2**31, *x.stride()[1:]))
    rows, table = memory.view(-1, 64), torch.arange(392, device="cuda", dtype=torch.int32).view(2, 14, 14) + 2**25
    with on_card(cc):
        assert torch.equal(case.run("fprop", apart.copy_(x), w), expected)
        assert torch.equal(case.run("fprop", x, w, out=apart), expected)
        picked = rows[2**25 :][:392].view(2, 14, 14, 64).movedim(-1, 1).copy_(x)
        assert torch.equal(case.run("fprop", ws.Indexed(rows, table, 0), w), expected)
        case.run("fprop", x, w, out=ws.Indexed(rows, table, 0))
        assert torch.equal(picked, expected)


def test_the_current_stream_is_read_on_every_call():
    x, w = operands(SMALL, "fprop", last=False)
    SMALL.run("fprop", x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
        result = SMALL.run("fprop", x, w)
    torch.cuda.synchronize()
    assert torch.equal(result, exact(SMALL, "fprop", x, w))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("groups", [1, 72])
def test_a_graph_captures_even_a_first_call_and_replays_on_new_values(direction, groups):
    case, graph = Case(3, 72, 72, (17, 19), (3, 3), 2, 1, groups=groups), torch.cuda.CUDAGraph()
    a, b = operands(case, direction, last=False)
    with torch.cuda.graph(graph):
        result = case.run(direction, a, b)
    for _ in range(2):
        a.random_(-3, 4), b.random_(-3, 4)
        graph.replay()
        assert torch.equal(result, exact(case, direction, a, b))


@pytest.mark.parametrize("last", [True, False], ids=["channels_last", "channels_first"])
@pytest.mark.parametrize("groups", [1, 64])
def test_a_chain_of_calls_that_overlap_their_launches(groups, last):
    """Each moves the image one pixel to the left, so a stale read would show."""
    case = Case(8, 64, 64, (16, 256), (1, 3), padding=(0, 1), groups=groups)
    (x, shift), y = operands(case, "fprop", last), whole(8, 64, 16, 256, last=last)
    shift.zero_()[:, :, 0, 2] = torch.eye(64, device="cuda") if groups == 1 else 1
    expected = torch.nn.functional.pad(x[..., 200:], (0, 200))
    torch.cuda._sleep(100_000_000)  # so that the launches queue up behind it
    for _ in range(100):
        case.run("fprop", case.run("fprop", x, shift, out=y), shift, out=x)
    assert torch.equal(x, expected)


@pytest.mark.parametrize("groups", [1, 64])
def test_streams_share_no_scratch(groups):
    case = Case(16, 64, 64, (28, 28), (3, 3), padding=1, groups=groups)

    def work(pair):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = torch.stack([case.run("wgrad", *pair) for _ in range(500)])
            torch.cuda.current_stream().synchronize()
            return results

    pairs = [operands(case, "wgrad", last=i % 2 == 0) for i in range(4)]
    torch.cuda.synchronize()
    for pair, results in zip(pairs, list(ThreadPoolExecutor(4).map(work, pairs)), strict=True):
        assert (results == exact(case, "wgrad", *pair)).all()


def test_mixed_devices_are_refused():
    x, w = operands(SMALL, "fprop")
    with pytest.raises(ValueError, match="`input` is on GPU 0 and `weight` on the host; move"):
        ws.conv2d(x, w.cpu())


def test_cupy_on_its_current_stream():
    cupy = pytest.importorskip("cupy")
    x, w = SMALL.operands("fprop", f16)
    with cupy.cuda.Stream(non_blocking=True):
        result = SMALL.run("fprop", *(cupy.asarray(a.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2) for a in (x, w)))
        assert isinstance(result, cupy.ndarray) and result.strides[1] == 2
        assert_exact(result.get(), SMALL.expected("fprop", x, w))
