"""What only a real card can show of attention: streams, graphs, memory, and sizes past the simulator."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch

import warpsmith as ws
from tests import attentions
from tests.integrations.tensors import assert_close, assert_same, check_gradients
from tests.support import f16
from warpsmith.functions import warm
from warpsmith.functions.attention_gradients import attention_gradients
from warpsmith.operators import attention_menu

pytestmark = pytest.mark.gpu


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def reference(q, k, v, lengths=None):
    """Causal, with one head of keys."""
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5
    queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    ends = k.shape[2] if lengths is None else lengths[:, None, None, None]
    return scores.masked_fill(keys > queries[:, None] + ends - len(queries), -torch.inf).softmax(-1) @ v.double()


class Decoding:
    """Few queries on many keys, so that those are split. All these tests share its two kernels."""

    def __init__(self):
        self.q, (self.k, self.v) = normal(2, 4, 1, 64), normal(2, 256, 1, 64, 64)
        self.table = torch.randperm(256, device="cuda", dtype=torch.int32).view(2, 128)
        self.lengths = self.table.new_tensor([8192, 3001])

    def __call__(self):
        return ws.attention(self.q, self.k, self.v, causal=True, page_table=self.table, kv_lengths=self.lengths)

    def check(self, result):
        k, v = (x[self.table].view(2, 1, -1, 64) for x in (self.k, self.v))
        assert_close(result, reference(self.q, k, v, self.lengths))


def causal(q, k, v, **options):
    return ws.attention(q, k, v, causal=True, **options)


def step(q, k, v):
    y = causal(q, k, v)
    return y.detach(), *torch.autograd.grad(y, (q, k, v), y.detach())


def training(batch=2):
    return [normal(batch, heads, 2048, 64).requires_grad_() for heads in (8, 1, 1)]


def test_training_stores_no_scores_and_gives_the_same_bits_in_a_graph():
    arrays, graph = training(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        torch.cuda.reset_peak_memory_stats()
        step(*arrays)
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 64 << 20  # half of the scores
    with torch.cuda.graph(graph, stream=side):
        captured = step(*arrays)
    arrays[0].detach().normal_()
    graph.replay()
    assert_same(captured, step(*arrays))
    check_gradients(causal, reference, *arrays)


@pytest.mark.slow
def test_offsets_past_32_bits():
    """One test, so that parallel workers do not each take 4 GB."""
    memory, usual = torch.zeros(2**31 + 2**24, device="cuda", dtype=torch.float16), attention_menu.configs

    q, k, v = arrays = training()
    wanted, starts = step(*arrays), iter(range(0, 2**24, 2**21))
    q, k, v, out, *gradients = (
        memory.as_strided(x.shape, (2**31, *x.stride()[1:]), next(starts)).copy_(x.detach())
        for x in (q, k, v, q, q, k, v)
    )
    _, lse = causal(q, k, v, return_lse=True, out=(out, None))
    attention_gradients(tuple(gradients), q=q, k=k, v=v, causal=True, out=out, lse=lse, d_out=out, d_lse=None)
    assert_same((out, *gradients), wanted)

    near, far = Decoding(), Decoding()
    far.q, far.table, pages = near.q, near.table + 2**18, memory.view(-1, 2, 1, 64, 64)
    far.k, far.v = pages.unbind(1)
    far.k[2**18 :][:256], far.v[2**18 :][:256] = near.k, near.v
    near.check(far())
    with (
        patch.dict(warm.CALLS, clear=True),
        patch.object(attention_menu, "configs", lambda x, _, *rest: usual(x, 80, *rest)),
    ):
        near.check(far())


def test_the_current_stream_is_read_on_every_call():
    (decoding := Decoding())()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        decoding.lengths.fill_(77)
        result = decoding()
    torch.cuda.synchronize()
    decoding.check(result)


def test_a_graph_captures_even_a_first_call_and_replays_on_new_lengths_and_pages():
    decoding, graph = Decoding(), torch.cuda.CUDAGraph()
    with patch.dict(warm.CALLS, clear=True), torch.cuda.graph(graph):
        result = decoding()
    for lengths in ([1, 8192], [65, 64], [5000, 2]):
        decoding.lengths.copy_(torch.tensor(lengths)), decoding.table.random_(256), decoding.q.normal_()
        graph.replay()
        decoding.check(result)


def test_streams_share_no_scratch():
    def work(decoding):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = torch.stack([decoding() for _ in range(1000)])
            torch.cuda.current_stream().synchronize()
            return results

    problems = [Decoding() for _ in range(4)]
    torch.cuda.reset_peak_memory_stats()
    serial = [decoding() for decoding in problems]
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()  # so the keys were split
    torch.cuda.synchronize()
    for decoding, alone, results in zip(problems, serial, list(ThreadPoolExecutor(4).map(work, problems)), strict=True):
        decoding.check(alone)
        assert (results == alone).all()


def test_a_chain_of_calls_that_overlap_their_launches():
    """Each takes the last one's result as its queries, so a stale read would show."""

    def chain(wait):
        results = [first]
        for _ in range(50):
            decoding.q = results[-1]
            results.append(decoding())
            wait()
        return torch.stack(results)

    first = (decoding := Decoding()).q
    decoding.v *= 100
    wanted = chain(torch.cuda.synchronize)
    torch.cuda._sleep(100_000_000)  # so that the launches queue up behind it
    assert torch.equal(chain(int), wanted)


def test_a_table_on_the_host_is_refused():
    q, k, v = training()
    with pytest.raises(ValueError, match="`q` is on GPU 0 and `kv_lengths` on the host; move"):
        causal(q, k, v, kv_lengths=torch.tensor([3, 4]))


def test_cupy_on_its_current_stream():
    cupy = pytest.importorskip("cupy")
    arrays = attentions.operands(1, 2, 5, 9, 32, 1, dtype=f16)
    with cupy.cuda.Stream(non_blocking=True):
        results = ws.attention(*map(cupy.asarray, arrays), return_lse=True)
        assert all(isinstance(x, cupy.ndarray) for x in results)
        attentions.assert_close([np.asarray(x.get()) for x in results], attentions.expected(*arrays))
